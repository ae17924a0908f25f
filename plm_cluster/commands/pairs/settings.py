"""What the options of `epistasis` mean for the search, for the engine, and for the run's units and memory."""

from dataclasses import replace

import numpy as np

from ...backends.base import Backend
from ...backends.tiles import Chances, Limits, Screen
from ...comm import Comm
from ...engine.pairs.memory import TileMemory
from ...engine.pairs.setting import PairSetting
from ...engine.reader import RowSource
from ...methods.pairs.choices import statistic_type
from ...methods.pairs.leaders import Quota
from ...methods.pairs.settings import SearchSettings
from ...models.base import TraitModel
from ...models.design import Design
from ...options import EpistasisOptions
from ...run.command import Units
from ...stats.least_squares import LinearFit
from ...study.designs import Designs
from ...study.markers import Chosen
from ...study.pairs import PairMarkers
from ...study.traits import Traits

_DEFAULT_FOLDS = 10
_ROW_BYTES = 1600  # of a pair in the tables
_CANDIDATE_BYTES = 200  # of a pair in the lists that come before the tables
_TERMS_PER_STEP = 3  # two markers and their product


def n_folds(options: EpistasisOptions) -> int | None:
    """The folds of the cross-validation, or None for a test that has none."""
    if options.test != "mdr":
        return None
    return options.folds or _DEFAULT_FOLDS


def takes_local_steps(options: EpistasisOptions) -> bool:
    """Whether a pair that may be a hit is tested given the markers near it too.

    genotype-full tests the main effects as well, and so must not lose them.
    """
    takes_loci = options.test not in ("genotype-full", "mdr")
    return options.condition != "none" and takes_loci and not options.plain


def finds_main_loci(options: EpistasisOptions) -> bool:
    """Whether the run selects them itself."""
    return options.condition == "auto" and takes_local_steps(options)


def model_for_pairs(traits: Traits, trait: str) -> TraitModel:
    """It is not yet estimated."""
    if trait not in traits.designs.statuses:
        return traits.model(trait)
    from ...models.status_for_pairs import StatusForPairs  # which most runs never need

    return StatusForPairs.of(traits.logistic_model(trait))


def search_settings(options: EpistasisOptions, is_status: bool = False, is_mixed: bool = False) -> SearchSettings:
    """The test of independent samples is enough to plan with."""
    return SearchSettings(
        test=statistic_type(options.test, options.plain, is_status, is_mixed),
        top=options.top,
        max_p=options.max_p,
        given_candidates=options.candidates,
        n_permutations=options.permutations,
        n_steps=options.pair_steps,
        n_folds=n_folds(options),
        seed=options.seed,
    )


def setting_of(
    options: EpistasisOptions, source: RowSource, backend: Backend, design: Design, has_missing: bool
) -> PairSetting:
    limits = Limits(options.min_distance, options.min_cell, options.max_ld)
    return PairSetting(
        source,
        backend,
        design.analysed,
        design.values,
        bool(design.classes),
        has_missing,
        limits,
        calibrates=not options.plain,
        is_stratified=bool(options.permute_within),
        factors=tuple(factor.codes for factor in design.factors.values()),
        covariates=tuple(design.covariates.values()),
    )


def aspect_of(markers: PairMarkers, chosen: Chosen, comm: Comm) -> float:
    """Collective. The size of the larger set of markers over that of the smaller."""
    my_sizes = [len(in_set) for in_set in markers.sets_among(chosen.mine)]
    sizes = np.sum(comm.allgather(my_sizes), axis=0)
    return int(sizes.max()) / max(int(sizes.min()), 1)


def units_of(options: EpistasisOptions, designs: Designs, aspect: float) -> Units:
    """A unit is the scan of some replicates. It can be cut into pieces, unless a step needs all of it."""
    statuses = set(designs.statuses)
    counts = {trait: len(search_settings(options, trait in statuses).units(n)) for trait, n in designs.sizes.items()}
    if options.pair_steps > 1:
        return Units(counts, "With --pair-steps a run splits only by trait and batch of permutations")
    return Units(counts, None, aspect=aspect)


def tile_memory(
    settings: SearchSettings,
    setting: PairSetting,
    fit: LinearFit,
    n_mine: int,
    n_owned: int,
    held_bytes: int,
) -> TileMemory:
    """What the scans of one trait need on a rank that has `n_mine` of the `n_owned` markers that the ranks divide."""
    statistic = settings.statistic(setting, fit, [None] * settings.replicates_per_scan(fit.n))
    recipe = statistic.recipe
    extra_planes = 0
    if recipe.screen == Screen.LINEAR:
        extra_planes = _TERMS_PER_STEP * max(settings.n_steps - 1, 0)
    elif recipe.screen.is_of_tables and settings.n_steps > 1:  # with a pair in the model, the samples' chances differ
        recipe = replace(recipe, chances=Chances(grades=np.zeros(len(recipe.slots.samples), np.uint8)))

    n_at_first = settings.n_candidates(statistic) if statistic.keeps_candidates else 0
    quota = Quota.of(settings.top, 0.0, n_at_first, settings.may_rescan)
    n_rows, n_first, n_last = (min(n, n_owned**2) for n in (quota.top, quota.n_candidates, quota.most_candidates))
    result_bytes = _ROW_BYTES * n_rows + _CANDIDATE_BYTES * n_first
    later_bytes = _CANDIDATE_BYTES * (n_last - n_first)

    n_samples = setting.source.n_samples
    threads = setting.backend.threads
    return TileMemory(recipe, extra_planes, n_samples, n_mine, n_owned, threads, held_bytes, result_bytes, later_bytes)
