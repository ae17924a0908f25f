"""`bench forward`: the command beside the dense baseline, on the same simulated data and hardware."""

from statistics import median

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..comm import Comm
from ..errors import InputError, PlmError, count
from ..log import size_text
from ..options.bench import BenchForwardOptions
from ..stats.model import Model
from ..store import Store
from .dense import DenseForward, imputed
from .workbench import ForwardBench, check_same

NEAR_TIE = 1e-3  # float32 cannot be trusted to order F values that are closer than this


def run(options: BenchForwardOptions, comm: Comm, started: float) -> None:
    with ForwardBench(options, comm, options.mode) as bench:
        n_markers = options.markers or (1_000_000 if bench.device else 100_000)
        if (needed := 4 * n_markers * (options.samples + 4 * (26 + options.steps))) > bench.room:
            raise InputError(
                f"The baseline needs {size_text(needed)}, and {size_text(bench.room)} is free. Lower --markers."
            )
        bench.simulate(n_markers)
        mode = ("--mode", bench.mode)
        # The first run of each fills the caches of compiled kernels, and is not counted.
        runs = [bench.forward(*mode) for _ in range(options.repeats + 1)][1:]
        search = "plain" if runs[0].passes < len(runs[0].path) else "few-pass"
        other = bench.forward(*mode, env={"PLM_SEARCH": search})
        check_same([*runs, other])
        path, pheno = runs[0].path, pd.read_csv(bench.pheno, sep="\t")
        family, trait = pd.factorize(pheno["family"])[0], pheno["trait"].to_numpy()
        with Store(bench.store) as store, threadpool_limits(bench.threads, "blas"):
            dense = DenseForward(store, bench.device is not None, bench.threads)
            design = np.eye(family.max() + 1)[family]
            baseline = [dense.select(design, trait, path) for _ in range(options.repeats + 1)][1:]
            n_near_ties = compare(store, Model(trait, family), path, baseline[0][0])

    log, ours, theirs = bench.log, [run.compute for run in runs], [seconds for _, seconds in baseline]
    memory = "device_bytes" if bench.device else "host_bytes"
    log.table(
        ("", "compute (median)", "least to most", "passes", "device memory" if bench.device else "memory"),
        [
            ("plm forward", *_spread(ours), runs[0].passes, size_text(max(run.most(memory) for run in runs))),
            (f"with the {search} search", *_spread([other.compute]), other.passes, size_text(other.most(memory))),
            ("dense float32 baseline", *_spread(theirs), len(path) + 2, f"over {size_text(dense.n_bytes)}"),
        ],
    )
    phases = [
        f"{name} {median(run.record['seconds'][name] for run in runs):.2f}" for name in ("start", "read", "write")
    ]
    log.say(f"\nCompute is {median(theirs) / median(ours):.1f} times faster than the baseline.")
    log.say(f"The whole command takes {median(run.wall for run in runs):.2f} s ({', '.join(phases)}).")
    log.say(f"Both select the same {count(len(path), 'marker')}, but for {count(n_near_ties, 'near-tie')}.")


def compare(store: Store, model: Model, ours: list[int], theirs: list[int]) -> int:
    """Count the steps at which the baseline chose another marker, and fail unless float64 finds it just behind."""
    for step, (our, their) in enumerate(zip(ours, theirs, strict=True), 1):
        column, rival = (model.project(imputed(store, np.array([index]))) for index in (our, their))
        f, rival_f = model.f_values(column)[0], model.f_values(rival)[0]
        if not f * (1 - NEAR_TIE) <= rival_f <= f * (1 + 1e-9):
            raise PlmError(
                f"At step {step} plm selects marker {our + 1} (F = {f:.6g}) and the baseline marker {their + 1} "
                f"(F = {rival_f:.6g}), which is no near-tie."
            )
        model.add(column)
    return sum(our != their for our, their in zip(ours, theirs, strict=True))


def _spread(seconds: list[float]) -> tuple[str, str]:
    return f"{median(seconds):.4g} s", f"{min(seconds):.4g} to {max(seconds):.4g}"
