"""Stepwise selection as `forward` and `resample` ask for it: the rule of their options, and its checkpoints."""

from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import numpy as np

from ..methods.outline import Outline
from ..methods.stepwise import EarlierStep, Rule, Selection
from ..models.base import Variances
from ..models.search import Winner
from ..options import StepOptions
from ..run.ledger import Checkpoint


class StepsEntry(TypedDict):
    """What a checkpoint keeps of a selection. `forward` adds what only the first pass can show."""

    winners: list[dict[str, Any]]  # the fields of each step's `Winner`
    variances: NotRequired[list[Variances | None]]  # after each step, if the model refits them
    outline: NotRequired[Outline | None]
    left_out: NotRequired[dict[str, int]]
    left_out_keys: NotRequired[np.ndarray]


def earlier_steps(entry: StepsEntry) -> list[EarlierStep]:
    winners = [Winner(**fields) for fields in entry["winners"]]
    return list(map(EarlierStep, winners, entry.get("variances", [None] * len(winners))))


def rule_of(options: StepOptions, n_samples: int, n_candidates: int, threshold: float | None = None) -> Rule:
    return Rule(
        most_markers=options.steps,
        criterion=options.criterion,
        alpha=options.alpha,
        given_enter=options.enter,
        exit=options.exit,
        n_samples=n_samples,
        n_candidates=n_candidates,
        threshold=threshold,
    )


class StepKeeper:
    """Watches a selection: after each step it renews the checkpoint's `entry`, and moves the progress bar."""

    def __init__(
        self, selection: Selection, rule: Rule, entry: StepsEntry, checkpoint: Checkpoint, done: Callable[[int], object]
    ) -> None:
        self._most_markers = rule.most_markers
        self._entry = entry
        self._checkpoint = checkpoint
        self._done = done
        self._n_markers = len(selection.inside)
        self._winners: list[dict[str, Any]] = []  # a list that the checkpoint has is never changed

    def __call__(self, selection: Selection) -> None:
        n_markers = len(selection.inside)
        self._winners = self._winners + [vars(step.winner) for step in selection.steps[len(self._winners) :]]
        entry: StepsEntry = {**self._entry, "winners": self._winners}
        if selection.model.refits_variances:
            entry["variances"] = [step.variances for step in selection.steps]
        self._checkpoint.keep(entry, done=n_markers / self._most_markers)
        self._done(n_markers - self._n_markers)
        self._n_markers = n_markers
