"""How long a run's mixed models should take, for the log to say before that work begins.

Work is counted in the operations of a float64 matrix product that would take as long. A short product gives their rate.
"""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..backends.base import Backend
from ..log import Log
from ..models.base import TraitModel
from ..models.mixed import LEADING, MixedModel, is_screened
from ..models.relatedness import KINSHIP_MARKERS, Relatedness
from ..options import EpistasisOptions, ResampleOptions, ScanOptions
from ..options.analyses import TermOptions
from ..run.job import Job
from .choice import ModelChoice
from .designs import Designs
from .study import Study
from .traits import Traits

LEAST_SECONDS = 10  # that are worth saying
_SLOWEST_RATE = 5e9  # operations a second. Work that is short even at this rate needs no trial.
_SLOWEST_GPU_RATE = 1e11
_TRIAL_SIDE = 1024  # of the trial's matrices; a GPU's are four times as wide
_DECOMPOSING = 8  # times samples³, on one thread of a CPU. Its threads help by about the root of their number.
_DECOMPOSING_ON_GPU = 35
_TWO_COMPONENTS = 10  # times samples³, for all the steps of their REML
_ENVIRONMENTS_REML = 20  # times values³, for all the steps of their REML
_USUAL_STEPS = 5
_QUASI_REML = 25  # times samples³, for the inverses and solves of a status's variance
_QUASI_FIT = 4  # and for one fit at that variance
_NARROW_PASS = 16  # for each genotype; a wide pass takes 1 for each of its columns
_OF_REFIT = 7  # times samples², for a pair: two products for each row that it shares with no other
_OF_CELLS_REFIT = 32  # likewise in a genotype test, which has a row for each filled cell
_EXACT_IN_SCAN = 0.1  # the share of the markers that the screen leaves to be made exact
_EXACT_IN_STEP = 0.001
# With no matrix, for each genotype of the kinship's markers. How many steps the solvers take depends on the data.
_SOLVING = 45_000  # one model's variances, probes and hits
_SOLVING_IN_STEP = 8000
_SOLVING_ON_GPU = 7  # times those: its narrow passes are so much further from the rate of its matrix products


@dataclass
class _Work:
    """Operations that one rank waits for."""

    kinship: float = 0.0  # making and decomposing its matrices, or else iterating on its markers
    tests: float = 0.0


def say_expected_time(study: Study[Traits], n_refits: float = 0, n_sections: int = 1) -> None:
    """The root alone estimates it. It is of the whole run, whatever a part or a restart has to do.

    `n_refits` are the pairs that the root refits for each trait. `resample` fits its draws again for each of its
    `n_sections` of the markers.
    """
    job = study.job
    traits = study.samples
    if job.is_merge or not job.comm.is_root:
        return
    groups = defaultdict(list)
    for trait in filter(traits.choice.relatedness, traits.names):
        groups[traits.choice.group(trait)].append(trait)
    work = _Work()
    backend = None
    for names in groups.values():
        model = traits.model(names[0])
        relatives = traits.choice.relatives(names[0])
        if isinstance(relatives, Relatedness):
            backend = relatives.backend
            _add_matrices(work, study, backend, len(model.design.values))
            statuses = list(filter(traits.choice.is_logistic, names))
            _add_statuses(work, study, len(model.design.values), len(statuses), n_refits)
            if others := [name for name in names if name not in statuses]:
                linear = traits.model(others[0])
                if isinstance(options := job.options, TermOptions) and options.term_flag:
                    _add_terms(work, study, linear, backend, len(others))
                else:
                    assert isinstance(linear, MixedModel)
                    _add_group(work, study, linear, len(others), n_refits)
        else:
            backend = job.machine.backend
            _add_without_matrix(work, study, len(model.design.values), len(names))
    work.kinship *= n_sections
    if backend:
        _say(work, backend, job.log)


def say_time_of_fit(job: Job, choice: ModelChoice, designs: Designs, n_markers: int) -> None:
    """For `fit`, which tests no markers. `n_markers` are those of its store."""
    n_in_kinship = 0 if job.options.given_kinship is not None else min(n_markers, KINSHIP_MARKERS)
    work = _Work()
    matrices = {}  # the samples of each
    for trait, n in designs.sizes.items():
        if choice.resident_kinship(trait):
            work.kinship += _solving(_SOLVING_IN_STEP, n_in_kinship * n, job)
        elif choice.relatedness(trait):
            matrices[choice.group(trait)] = n
    backend = job.machine.backend
    for n in matrices.values():
        work.kinship += _decomposing(n, backend) + n_in_kinship * n**2 / job.comm.size
    if job.comm.is_root:
        _say(work, backend, job.log)


def _say(work: _Work, backend: Backend, log: Log) -> None:
    total = work.kinship + work.tests
    if total < LEAST_SECONDS * (_SLOWEST_GPU_RATE if backend.device else _SLOWEST_RATE):
        return
    rate = _rate(backend)
    if total >= LEAST_SECONDS * rate:
        log.say(
            f"The mixed model should take about {_time_text(total / rate)} for the whole run: "
            f"{_time_text(work.kinship / rate)} for its kinship, and {_time_text(work.tests / rate)} for its tests."
        )


def _add_matrices(work: _Work, study: Study[Traits], backend: Backend, n: int) -> None:
    """Add the making and decomposing of the kinships of one set of samples."""
    n_matrices = _n_kinships(study)
    work.kinship += n_matrices * _decomposing(n, backend)
    if study.job.options.given_kinship is None:
        n_sums = min(n_matrices, 2)  # that of all the markers, and those of the chromosomes
        work.kinship += n_sums * min(study.store.n_markers, KINSHIP_MARKERS) * n**2 / study.job.comm.size


def _add_statuses(work: _Work, study: Study[Traits], n: int, n_traits: int, n_refits: float) -> None:
    """Add the work of some logistic models with a matrix. The root alone makes their tests exact."""
    options: Any = study.job.options
    n_markers = study.chosen.total
    n_steps = getattr(options, "steps", 0)
    n_draws = getattr(options, "replicates", 0)
    n_estimates = _n_kinships(study) if n_draws else _n_kinships(study) + n_steps
    n_passes = 1 + max(n_draws, 1) * n_steps
    work.kinship += n_traits * (n_estimates * _QUASI_REML + n_passes * _QUASI_FIT) * n**3
    n_columns = n_passes * min(LEADING, n) + getattr(options, "permutations", 0)
    work.tests += n_traits * n_columns * n_markers * n / study.job.comm.size
    exact_share = _EXACT_IN_SCAN if is_screened(n_markers, n, n) else 1
    work.tests += n_traits * (exact_share * n_markers + n_refits * _OF_REFIT) * 2 * n**2


def _add_group(work: _Work, study: Study[Traits], model: MixedModel, n_traits: int, n_refits: float) -> None:
    """Add the work of some quantitative traits that have the samples of `model`."""
    options: Any = study.job.options
    n_ranks = study.job.comm.size
    backend = model.relatedness.backend
    n = len(model.design.values)
    n_markers = study.chosen.total
    n_matrices = _n_kinships(study)
    decomposing = _decomposing(n, backend)
    if isinstance(options, EpistasisOptions):
        if model.may_fit_square:
            work.kinship += n_traits * (_TWO_COMPONENTS * n**3 + decomposing)
        of_refit = _OF_REFIT if options.test == "linear" else _OF_CELLS_REFIT
        work.tests += n_traits * n_refits * of_refit * n**2
        return
    has_screen = is_screened(n_markers // n_matrices, n, n)
    if isinstance(options, ResampleOptions):
        drawn_share = options.drawn_share
        n_draws = n_traits * options.replicates
        work.kinship += n_draws * (decomposing * drawn_share**3 + 2 * drawn_share**2 * n**3)
        per_genotype = n_draws * (min(LEADING, n) + options.steps * _of_step(n))
    elif isinstance(options, ScanOptions):
        exact_share = min(n_traits * _EXACT_IN_SCAN, 1)
        has_screen = has_screen and not (options.plain or options.permutations)
        per_genotype = LEADING + exact_share * 2 * n if has_screen else n
        per_genotype += n_traits * options.permutations
    else:
        per_genotype = LEADING if has_screen and not options.permutations else n
        per_genotype += n_traits * (options.permutations + options.steps * _of_step(n))
    work.tests += per_genotype * n_markers * n / n_ranks


def _add_terms(work: _Work, study: Study[Traits], model: TraitModel, backend: Backend, n_traits: int) -> None:
    """Likewise for markers of several columns, whose products with the eigenvectors are made anew at each step."""
    options: Any = study.job.options
    n_lines = model.design.n_samples
    n_values = len(model.design.values)
    n_fits = n_traits * (1 + min(getattr(options, "steps", 0), _USUAL_STEPS))
    if n_values > n_lines:
        work.kinship += n_fits * (_ENVIRONMENTS_REML * n_values**3 + _decomposing(n_values, backend))
    elif options.interact and not options.plain:
        work.kinship += n_traits * (_TWO_COMPONENTS * n_values**3 + _decomposing(n_values, backend))
    n_columns = study.chosen.total * len(model.levels)
    per_column: float = n_lines * n_values
    if is_screened(n_columns // _n_kinships(study), n_lines, n_values):
        per_column = n_lines * LEADING + _EXACT_IN_SCAN * 4 * n_values**2
    work.tests += n_fits * n_columns * per_column / study.job.comm.size


def _add_without_matrix(work: _Work, study: Study[Traits], n_samples: int, n_traits: int) -> None:
    options = study.job.options
    n_steps = getattr(options, "steps", 0)
    n_models = n_traits * (1 + getattr(options, "replicates", 0))
    n_ranks = study.job.comm.size
    n_in_kinship = min(study.store.n_markers, KINSHIP_MARKERS) * n_samples
    of_model = _solving(_SOLVING + n_steps * _SOLVING_IN_STEP, n_in_kinship, study.job)
    work.kinship += n_models * _n_kinships(study) * of_model
    per_genotype = LEADING + n_steps * _NARROW_PASS + getattr(options, "permutations", 0)
    work.tests += n_models * per_genotype * study.chosen.total * n_samples / n_ranks


def _solving(per_genotype: float, n_genotypes: int, job: Job) -> float:
    slowness = _SOLVING_ON_GPU if job.machine.backend.device else 1
    return slowness * per_genotype * n_genotypes / job.comm.size


def _decomposing(n_samples: int, backend: Backend) -> float:
    return (_DECOMPOSING_ON_GPU if backend.device else _DECOMPOSING * backend.threads**0.5) * n_samples**3


def _n_kinships(study: Study[Traits]) -> int:
    """Of one set of samples."""
    return max(len(study.samples.choice.loco), 1) if getattr(study.job.options, "loco", False) else 1


def _of_step(n_samples: int) -> float:
    return _NARROW_PASS + _EXACT_IN_STEP * 2 * n_samples


def _rate(backend: Backend) -> float:
    """Operations a second. The first product is not timed, since it may load a library."""
    side = 4 * _TRIAL_SIDE if backend.device else _TRIAL_SIDE
    matrix = backend.zeros(side, side)
    for _ in range(2):
        began = time.perf_counter()
        backend.matrix_product(matrix, matrix)
        backend.synchronise()
    return 2 * side**3 / (time.perf_counter() - began)


def _time_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
