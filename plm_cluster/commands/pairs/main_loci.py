"""`--condition auto`: the markers that forward selection finds for a trait, before its pairs are tested."""

from functools import partial
from typing import TypedDict

from ...engine.rehearsal import rehearse_selection
from ...engine.sweep import Sweeper
from ...engine.teams import Task
from ...errors import InputError
from ...methods.left_out import n_filtered, tallied
from ...methods.pairs.search import LEAST_DF_RESID, LEVEL
from ...methods.stepwise import Rule, Selection
from ...models.base import TraitModel
from ...run.job import Job
from ...run.ledger import Checkpoint
from ...study.passes import Passes
from ...study.study import Study
from ...study.traits import Traits

MOST_LOCI = 50


class MainLoci(TypedDict):
    """What the selection found. Checkpoints store these fields."""

    markers: list[int]  # their places in the store, in the order of entry
    enter: float  # the largest p with which a marker entered
    explain_all: bool  # whether they fit the trait perfectly


def main_loci(study: Study[Traits], model: TraitModel, checkpoint: Checkpoint) -> MainLoci:
    """Collective. They are selected once: a restart, a later part and the merge take those that were saved."""
    job = study.job
    loci = job.comm.on_root(lambda: _saved_loci(job, model.design.trait, checkpoint))
    if loci is None:
        loci = _selected_loci(study, model)
        job.machine.release()
    checkpoint.keep(loci, done=0)
    return loci


def _saved_loci(job: Job, trait: str, checkpoint: Checkpoint) -> MainLoci | None:
    of_parts: list[MainLoci] = list(checkpoint.pieces())
    if any(loci["markers"] != of_parts[0]["markers"] for loci in of_parts):
        raise InputError(
            f"In {job.out}, the parts chose different main loci for {trait}, as two releases of plm-cluster may. "
            "Delete the parts of one release, and run them again with the other."
        )
    return of_parts[0] if of_parts else next(checkpoint.neighbours(), None)


def _selected_loci(study: Study[Traits], model: TraitModel) -> MainLoci:
    """The markers of `plm forward` with the same options."""
    passes = Passes(study, rehearse_selection, says_plan=False)
    passes.size_batches(model, wanted=1, n_steps=MOST_LOCI)
    passes.load(n_models=1)
    with passes.teams() as teams:
        return teams.run([partial(_select, study, model)])[0]


def _select(study: Study[Traits], model: TraitModel, sweeper: Sweeper) -> Task[MainLoci]:
    comm = study.job.comm
    selection = Selection(model.estimated(), sweeper, comm)
    yield
    left_out = tallied(comm, *selection.scores.left_out())["left_out"]
    rule = Rule(
        most_markers=min(MOST_LOCI, (selection.fit.df_resid - LEAST_DF_RESID) // 2),
        criterion="p",
        alpha=LEVEL,
        given_enter=None,
        exit=None,
        n_samples=selection.fit.n,
        n_candidates=study.chosen.total - n_filtered(left_out),
    )
    yield from selection.run(rule, lambda _: None)
    markers = [int(winner.index) for winner in selection.inside]
    return MainLoci(markers=markers, enter=rule.enter, explain_all=bool(comm.max(selection.fit.is_perfect)))
