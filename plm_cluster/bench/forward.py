"""`bench forward`: the command beside the dense baseline, on the same simulated data and hardware."""

from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..comm import Comm
from ..errors import InputError, PlmError, count
from ..log import size_text
from ..options.bench import BenchForwardOptions
from ..stats.least_squares import LinearFit
from ..store import Store
from .dense import DenseForward, imputed
from .workbench import ForwardBench, TimedRun, check_same

NEAR_TIE = 1e-3  # Float32 cannot be trusted to order F values whose ratio is closer to 1 than this.
_N_FAMILIES = 26  # in the simulated data


class _Baseline(NamedTuple):
    seconds: list[float]  # of each repeat
    n_bytes: int
    n_near_ties: int


def run(options: BenchForwardOptions, comm: Comm, started: float) -> None:
    with ForwardBench(options, comm, options.mode) as bench:
        n_markers = options.markers or (1_000_000 if bench.device else 100_000)
        _check_room(options, n_markers, bench.room)
        bench.simulate(n_markers)
        bench.forward("--mode", bench.mode)  # This fills the caches of compiled kernels, and is not counted.
        runs = [bench.forward("--mode", bench.mode) for _ in range(options.repeats)]
        selected = runs[0].selected
        # One more run is forced to use the search that plm did not choose.
        other_search = "plain" if runs[0].passes < len(selected) else "few-pass"
        other_run = bench.forward("--mode", bench.mode, env={"PLM_SEARCH": other_search})
        check_same([*runs, other_run])
        baseline = _time_baseline(bench, selected, options.repeats)

    log = bench.log
    header = "", "compute (median)", "least to most", "passes", "device memory" if bench.device else "memory"
    memory_key = "device_bytes" if bench.device else "host_bytes"
    baseline_memory = f"over {size_text(baseline.n_bytes)}"
    rows = [
        _row("plm forward", runs, memory_key),
        _row(f"with the {other_search} search", [other_run], memory_key),
        ["dense float32 baseline", *_median_and_range(baseline.seconds), len(selected) + 2, baseline_memory],
    ]
    log.table(header, rows)
    speed_up = median(baseline.seconds) / median(timed.compute for timed in runs)
    log.say(f"\nCompute is {speed_up:.1f} times faster than the baseline.")
    log.say(f"The whole command takes {median(timed.wall for timed in runs):.2f} s ({_other_phases(runs)}).")
    near_ties = count(baseline.n_near_ties, "near-tie")
    log.say(f"Both select the same {count(len(selected), 'marker')}, but for {near_ties}.")


def _check_room(options: BenchForwardOptions, n_markers: int, room: int) -> None:
    """The baseline holds each marker in float32, with up to four rows of its products with the design."""
    n_terms = _N_FAMILIES + options.steps
    needed = 4 * n_markers * (options.samples + 4 * n_terms)
    if needed > room:
        raise InputError(f"The baseline needs {size_text(needed)}, and {size_text(room)} is free. Lower --markers.")


def _time_baseline(bench: ForwardBench, selected: list[int], repeats: int) -> _Baseline:
    pheno = bench.read_pheno()
    families, _ = pd.factorize(pheno["family"])
    trait = pheno["trait"].to_numpy()
    design = np.eye(families.max() + 1)[families]
    with Store(bench.store) as store, threadpool_limits(bench.threads, "blas"):
        dense = DenseForward(store, bench.device is not None, bench.threads)
        dense.select(design, trait, selected)  # The baseline's first run is not counted either.
        results = [dense.select(design, trait, selected) for _ in range(repeats)]
        their_choices, _ = results[0]
        n_near_ties = compare(store, LinearFit(trait, families), selected, their_choices)
    return _Baseline([seconds for _, seconds in results], dense.n_bytes, n_near_ties)


def compare(store: Store, null_fit: LinearFit, ours: list[int], theirs: list[int]) -> int:
    """Count the steps at which the baseline chose another marker, and fail unless float64 finds it just behind ours."""
    n_near_ties = 0
    for step, (our_index, their_index) in enumerate(zip(ours, theirs, strict=True), 1):
        our_column = null_fit.project(imputed(store, np.array([our_index])))
        their_column = null_fit.project(imputed(store, np.array([their_index])))
        our_f = null_fit.f_values(our_column)[0]
        their_f = null_fit.f_values(their_column)[0]
        if not our_f * (1 - NEAR_TIE) <= their_f <= our_f * (1 + 1e-9):
            raise PlmError(
                f"At step {step} plm selects marker {our_index + 1} (F = {our_f:.6g}) and the baseline marker "
                f"{their_index + 1} (F = {their_f:.6g}), which is no near-tie."
            )
        if our_index != their_index:
            n_near_ties += 1
        null_fit.add(our_column)
    return n_near_ties


def _row(name: str, runs: list[TimedRun], memory_key: str) -> list[object]:
    seconds = [timed.compute for timed in runs]
    memory = max(timed.max_over_ranks(memory_key) for timed in runs)
    return [name, *_median_and_range(seconds), runs[0].passes, size_text(memory)]


def _median_and_range(seconds: list[float]) -> tuple[str, str]:
    return f"{median(seconds):.4g} s", f"{min(seconds):.4g} to {max(seconds):.4g}"


def _other_phases(runs: list[TimedRun]) -> str:
    texts = []
    for phase in "start", "read", "write":
        seconds = median(timed.record["seconds"][phase] for timed in runs)
        texts.append(f"{phase} {seconds:.2f}")
    return ", ".join(texts)
