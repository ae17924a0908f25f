"""`bench epistasis`: each kind of pair scan, beside half-precision cuBLAS on a GPU or PLINK 1.9 on the CPU."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..comm import Comm
from ..errors import InputError, PlmError, count
from ..options.bench import BenchEpistasisOptions
from ..stats.model import Model
from ..stats.pair_fits import fit_products
from ..store import Store
from .dense import imputed
from .plink import time_plink
from .workbench import Run, Workbench

_TILE = 4096
_COVARIATES = [f"c{number}" for number in range(10)]


class Case(NamedTuple):
    test: str = "linear"
    missing: float = 0.0
    dosages: bool = False
    model: str = ""


# In this order, cases that share their data follow each other.
CASES = {
    "calls": Case(),
    "full": Case("genotype-full"),
    "interaction": Case("genotype-interaction"),
    "missing": Case(missing=0.02),
    "covariates": Case(missing=0.02, model="10 covariates"),
    "interaction-missing": Case("genotype-interaction", 0.02),
    "families": Case(missing=0.02, model="26 families"),
    "dosages": Case(dosages=True),
}


def run(options: BenchEpistasisOptions, comm: Comm, started: float) -> None:
    if unknown := [name for name in options.cases if name not in CASES]:
        raise InputError(f"There is no case {unknown[0]}. The cases are {', '.join(CASES)}.")
    with Workbench(options, comm, options.mode) as bench:
        n_markers, log, data, rows = options.markers or (500_000 if bench.device else 10_000), bench.log, None, []
        log.say(
            f"{n_markers:,} markers x {options.samples:,} samples, {options.design} design (nam for families); "
            f"{bench.device or 'no GPU'}, {count(bench.threads, 'core')}. Times include refits and output."
        )
        for name, case in CASES.items():
            if options.cases and name not in options.cases:
                continue
            wanted = "nam" if name == "families" else options.design, case.missing, case.dosages
            if data != (data := wanted):
                bench.simulate_data(n_markers, options.samples, *wanted, "--pairs", 5)
                _add_covariates(bench)
            terms = {"families": ("--factors", "family"), "covariates": ("--covariates", ",".join(_COVARIATES))}
            mode = "--mode", "gpu" if bench.device else "cpu"
            runs = [bench.epistasis("--test", case.test, *terms.get(name, ()), *mode) for _ in range(options.repeats)]
            ours = sorted(runs, key=_seconds)[len(runs) // 2]
            rate = sum(rank["pairs"] for rank in ours.record["ranks"]) / _seconds(ours)
            theirs = _baseline(bench, name, n_markers) if case.test == "linear" else None
            beside = [f"{theirs:.3g}", f"{rate / theirs:.2f}"] if theirs else ["", ""]
            genotypes = "dosages" if case.dosages else f"calls, {case.missing:.0%} missing"
            times = f"{_seconds(ours):.3g} s", f"{ours.wall:.3g} s"
            rows.append([case.test, genotypes, case.model, *times, f"{rate:.3g}", *beside])
    baseline = "cuBLAS" if bench.device else "PLINK 1.9"
    log.table(("test", "genotypes", "model", "scan", "command", "pairs a second", baseline, "ratio"), rows)


def _seconds(run: Run) -> float:
    return sum(run.record["seconds"][phase] for phase in ("compute", "communicate", "write"))


def _add_covariates(bench: Workbench) -> None:
    pheno = pd.read_csv(bench.pheno, sep="\t")
    pheno[_COVARIATES] = np.random.default_rng(1).standard_normal((len(pheno), len(_COVARIATES)))
    pheno.to_csv(bench.pheno, sep="\t", index=False)


def _baseline(bench: Workbench, name: str, n_markers: int) -> float | None:
    """Its pairs a second, once it has been seen to compute the same test."""
    pheno = pd.read_csv(bench.pheno, sep="\t")
    if not bench.device:
        return time_plink(bench, pheno) if name == "calls" else None
    if (m := min(_TILE, n_markers // 512 * 256)) == 0:
        return None
    from .dense_pairs import time_tile

    model = Model(pheno["trait"].to_numpy(), pd.factorize(pheno["family"])[0] * (name == "families"))
    for column in _COVARIATES * (name == "covariates"):
        model.add(model.project(pheno[column].to_numpy()[None]))
    with Store(bench.store) as store:
        a, b = imputed(store, np.arange(m)), imputed(store, np.arange(n_markers - m, n_markers))
    rate, rough = time_tile(a, b, model)
    exact = fit_products(model, model.residual, a[[0] * 256], b[:256])
    if not np.median(np.abs(rough[:256] - exact.stat)[exact.df > 0]) < 0.01:
        raise PlmError("The baseline's F differs from plm's, which is a fault in plm. Please report it.")
    return rate
