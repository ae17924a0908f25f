"""`bench forward`: the command beside the dense baseline, on the same simulated data and hardware."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .. import api
from ..comm import Comm
from ..engine.machine import Machine
from ..errors import InputError, PlmError, count
from ..files import writing
from ..log import Log, size_text
from ..options import BenchForwardOptions
from ..stats.model import Model
from ..store import Store
from .commands import timed_run
from .dense import DenseForward, imputed

NEAR_TIE = 1e-3  # float32 cannot be trusted to order F values that are closer than this


def run(options: BenchForwardOptions, comm: Comm, started: float) -> None:
    if comm.size > 1:
        raise InputError("`plm bench forward` times one rank. Start it without a launcher.")
    log = Log()
    with Machine(comm, options.mode) as machine:
        mode, threads, device = machine.backend.mode, machine.threads, machine.backend.device
        room = machine.device_room or machine.host_room
    n_markers = options.markers or (1_000_000 if device else 100_000)
    if (needed := 4 * n_markers * (options.samples + 4 * (26 + options.steps))) > room:
        raise InputError(f"The baseline needs {size_text(needed)}, and {size_text(room)} is free. Lower --markers.")
    with writing(options.scratch or Path(tempfile.gettempdir())):
        scratch = tempfile.TemporaryDirectory(prefix="plm-bench-", dir=options.scratch)
    with scratch as name:
        folder = Path(name)
        shape = {"markers": n_markers, "samples": options.samples, "dosages": options.dosages}
        data = api.simulate(design="nam", missing=0.01, seed=1, quiet=True, out=folder / "data", **shape)
        log.say(
            f"{n_markers:,} markers x {options.samples:,} lines in 26 families, "
            f"{'dosages' if options.dosages else 'calls'}, 1% missing, "
            f"{options.steps} steps, on {device or 'the CPU'} with {count(threads, 'thread')}."
        )
        arguments = ["forward", data / "genotypes.h5", "--pheno", data / "pheno.tsv", "--factors", "family"]
        arguments += ["--steps", options.steps, "--enter", 1, "--mode", mode]
        # The first run of each fills the caches of compiled kernels, and is not counted.
        runs = [timed_run(arguments, folder / "run") for _ in range(options.repeats + 1)][1:]
        path = (pd.read_csv(folder / "run" / "steps.tsv", sep="\t")["index"] - 1).tolist()
        pheno = pd.read_csv(data / "pheno.tsv", sep="\t")
        family, trait = pd.factorize(pheno["family"])[0], pheno["trait"].to_numpy()
        with Store(data / "genotypes.h5") as store, threadpool_limits(threads, "blas"):
            dense = DenseForward(store, device is not None, threads)
            design = np.eye(family.max() + 1)[family]
            baseline = [dense.select(design, trait, path) for _ in range(options.repeats + 1)][1:]
            n_near_ties = compare(store, Model(trait, family), path, baseline[0][0])

    ours, theirs = [run["seconds"]["compute"] for run in runs], [seconds for _, seconds in baseline]
    memory = max(run["ranks"][0]["device_bytes" if device else "host_bytes"] for run in runs)
    log.table(
        ("", "compute (median)", "least to most", "device memory" if device else "memory"),
        [
            ("plm forward", *_spread(ours), size_text(memory)),
            ("dense float32 baseline", *_spread(theirs), f"over {size_text(dense.n_bytes)}"),
        ],
    )
    phases = ", ".join(
        f"{name} {median(run['seconds'][name] for run in runs):.2f}" for name in ("start", "read", "write")
    )
    log.say(f"\nCompute is {median(theirs) / median(ours):.1f} times faster, in {count(runs[0]['passes'], 'pass')}.")
    log.say(f"The whole command takes {median(run['wall'] for run in runs):.2f} s ({phases}).")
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
