"""`bench epistasis`: each kind of pair scan, beside cuBLAS on a GPU or PLINK 1.9 on the CPU."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..comm import Comm
from ..engine.pairs.statistic import Trait
from ..engine.reader import read_codes
from ..errors import InputError, count, fault
from ..methods.pairs.choices import TESTS
from ..options.bench import BenchEpistasisOptions
from ..stats.model import Model
from ..stats.pair_fits import fit_products
from ..store import Store
from .dense import imputed
from .plink import PLINK_FLAGS, time_plink
from .workbench import Run, Workbench

_TILE = 4096
_COVARIATES = [f"c{number}" for number in range(10)]


class Case(NamedTuple):
    test: str = "linear"
    missing: float = 0.0
    dosages: bool = False
    model: str = ""

    @property
    def is_status(self) -> bool:
        return TESTS[self.test].takes != Trait.NUMBER

    @property
    def is_of_tables(self) -> bool:
        return self.is_status and self.test not in ("logistic", "hsic")


_MODELS = {
    "": (),
    "10 covariates": ("--covariates", ",".join(_COVARIATES)),
    "26 families": ("--factors", "family"),
    "no folds": ("--folds", 1),
    "10 folds": ("--folds", 10),
}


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
    "logistic": Case("logistic"),
    "logistic-covariates": Case("logistic", model="10 covariates"),
    "hsic": Case("hsic"),
    "boost": Case("boost"),
    "boost-covariates": Case("boost", model="10 covariates"),
    "mdr": Case("mdr", model="no folds"),
    "mdr-folds": Case("mdr", model="10 folds"),
    "odds-ratio": Case("odds-ratio"),
    "correlation": Case("correlation"),
    "boost-missing": Case("boost", 0.02),
    "mdr-missing": Case("mdr", 0.02, model="no folds"),
    "mdr-folds-missing": Case("mdr", 0.02, model="10 folds"),
}


def run(options: BenchEpistasisOptions, comm: Comm, started: float) -> None:
    if unknown := [name for name in options.cases if name not in CASES]:
        raise InputError(f"There is no case {unknown[0]}. The cases are {', '.join(CASES)}.")
    with Workbench(options, comm, options.mode) as bench:
        log, data, rows = bench.log, None, []
        log.say(
            f"{options.samples:,} samples, {options.design} design (nam for families); "
            f"{bench.device or 'no GPU'}, {count(bench.threads, 'core')}. Times include refits and output."
        )
        for name, case in CASES.items():
            if options.cases and name not in options.cases:
                continue
            n_markers = options.markers or (10_000 if not bench.device else 1_000_000 if case.is_of_tables else 500_000)
            design = "nam" if name == "families" else options.design
            wanted = n_markers, options.samples, design, case.missing, case.dosages
            if data != (data := (wanted, case.is_status)):
                bench.simulate_data(*wanted, "--pairs", 5, *["--binary"] * case.is_status)
                _add_covariates(bench)
            arguments = "--test", case.test, *_MODELS[case.model], "--mode", bench.mode
            runs = [bench.epistasis(*arguments) for _ in range(options.repeats)]
            ours = sorted(runs, key=_seconds)[len(runs) // 2]
            rate = sum(rank["pairs"] for rank in ours.record["ranks"]) / _seconds(ours)
            theirs = _baseline(bench, name, n_markers)
            beside = [f"{theirs:.3g}", f"{rate / theirs:.2f}"] if theirs else ["", ""]
            genotypes = "dosages" if case.dosages else f"calls, {case.missing:.0%} missing"
            figures = f"{_seconds(ours):.3g} s", f"{ours.wall:.3g} s", f"{rate * options.samples:.3g}", f"{rate:.3g}"
            rows.append([case.test, f"{n_markers:,}", genotypes, case.model, *figures, *beside])
    rates = "pairs x samples a second", "pairs a second", "cuBLAS" if bench.device else "PLINK 1.9"
    log.table(("test", "markers", "genotypes", "model", "scan", "command", *rates, "ratio"), rows)


def _seconds(run: Run) -> float:
    return sum(run.record["seconds"][phase] for phase in ("compute", "communicate", "write"))


def _add_covariates(bench: Workbench) -> None:
    pheno = pd.read_csv(bench.pheno, sep="\t")
    pheno[_COVARIATES] = np.random.default_rng(1).standard_normal((len(pheno), len(_COVARIATES)))
    pheno.to_csv(bench.pheno, sep="\t", index=False)


def _baseline(bench: Workbench, name: str, n_markers: int) -> float | None:
    """Its pairs a second, once it has been seen to compute the same test."""
    case, pheno = CASES[name], pd.read_csv(bench.pheno, sep="\t")
    if not bench.device:
        is_alike = case.test in PLINK_FLAGS and not case.model and (case.is_status or name == "calls")
        return time_plink(bench, pheno, case.test) if is_alike else None
    if (m := min(_TILE, n_markers // 512 * 256)) == 0 or not (case.test == "linear" or case.is_of_tables):
        return None
    from .dense_pairs import time_counts, time_tile

    if case.is_of_tables:
        with Store(bench.store) as store:
            codes = read_codes(store, np.arange(min(m, (1 << 29) // store.n_samples // 256 * 256)))
        return time_counts(codes, 3 if case.missing else 2, 20 if case.model == "10 folds" else 2)
    model = Model(pheno["trait"].to_numpy(), pd.factorize(pheno["family"])[0] * (name == "families"))
    for column in _COVARIATES * (name == "covariates"):
        model.add(model.project(pheno[column].to_numpy()[None]))
    with Store(bench.store) as store:
        a, b = imputed(store, np.arange(m)), imputed(store, np.arange(n_markers - m, n_markers))
    rate, rough = time_tile(a, b, model)
    exact = fit_products(model, model.residual, a[[0] * 256], b[:256])
    if not np.median(np.abs(rough[:256] - exact.stat)[exact.df > 0]) < 0.01:
        raise fault("The baseline's F differs from plm's")
    return rate
