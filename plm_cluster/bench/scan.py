"""`bench scan`: permutations and many traits beside a dense float32 product, and covariates beside PLINK 2."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..comm import Comm
from ..errors import count, fault
from ..methods.permutations import orders_of
from ..options.bench import BenchScanOptions
from ..stats.distributions import f_neg_log10_ps
from ..stats.model import Model
from ..store import Store
from .dense import DenseForward
from .plink import time_glm
from .workbench import Run, Workbench

_COVARIATES = 25


def run(options: BenchScanOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        m, n = options.markers or (1_000_000 if bench.device else 100_000), options.samples
        bench.simulate_data(m, n, "nam", options.missing, False)
        bench.say_data(f"{m:,} markers x {options.samples:,} samples, nam design, calls, {options.missing:.0%} missing")
        k, pheno = options.columns or (1000 if bench.device else 100), pd.read_csv(bench.pheno, sep="\t")
        noise = pd.DataFrame(np.random.default_rng(0).normal(size=(n, max(k, _COVARIATES))).round(4)).add_prefix("c")
        pheno[["id", "family"]].join(noise.iloc[:, :k]).to_csv(
            traits := bench.pheno.with_name("traits.tsv"), sep="\t", index=False
        )
        common = "--factors", "family", "--max-p", 1e-6, "--mode", bench.mode

        many = bench.median_of(options.repeats, "scan", "--pheno", traits, "--trait", "all", *common)
        permuted = bench.median_of(options.repeats, "scan", "--pheno", bench.pheno, "--permutations", k, *common)
        seconds = _time_dense(bench, pheno, bench.table("permutations.tsv")["neg_log10_p"].to_numpy())

        def row(name: str, own: Run) -> list[str]:
            times = own.compute, own.compute + own.record["seconds"]["read"], own.wall
            return [name, *(f"{value:.3g} s, {m * n * k / value:.2g}/s" for value in times)]

        baseline = ["dense float32 product", f"{seconds:.3g} s, {m * n * k / seconds:.2g}/s", "", ""]
        rows = row(count(k, "permutation"), permuted), row(count(k, "trait"), many), baseline
        bench.log.table(("marker x sample x column products", "compute", "with reading", "whole command"), rows)
        bench.log.say("\nThe permutations' best p agree with the baseline's.")
        if not bench.device:
            _beside_plink(bench, noise.iloc[:, :_COVARIATES], m, options.repeats)
            bench.simulate_data(10 * m, n, "nam", options.missing, False)
            _beside_plink(bench, noise.iloc[:, :_COVARIATES], 10 * m, options.repeats)


def _time_dense(bench: Workbench, pheno: pd.DataFrame, ours: np.ndarray) -> float:
    family, strata = pd.factorize(pheno["family"])[0], np.zeros(len(pheno), int)
    model, numbers = Model(pheno["trait"].to_numpy(), family), range(1, len(ours) + 1)
    residuals = model.shuffled(model.residual, orders_of(0, numbers, strata))
    basis = np.eye(family.max() + 1)[family] / np.sqrt(model.group_sizes)
    with Store(bench.store) as store, threadpool_limits(bench.threads, "blas"):
        dense = DenseForward(store, bench.device is not None, bench.threads)
        gains, seconds = [dense.best_gains(basis, residuals) for _ in range(2)][1]
    df = model.df_resid - 1
    if not np.allclose(f_neg_log10_ps(gains / (np.vecdot(residuals, residuals) - gains) * df, 1, df), ours, rtol=5e-3):
        raise fault("The permutations' best p differ from the baseline's")
    return seconds


def _beside_plink(bench: Workbench, covariates: pd.DataFrame, n_markers: int, repeats: int) -> None:
    table = pd.read_csv(bench.pheno, sep="\t")[["id", "trait"]].join(covariates)
    table.rename(columns={"id": "IID"}).to_csv(path := bench.pheno.with_name("covariates.tsv"), sep="\t", index=False)
    given = "--pheno", path, "--trait", "trait", "--covariates", ",".join(table.columns[2:])
    ours = bench.median_of(repeats, "scan", *given, "--mode", "cpu").wall
    if (theirs := time_glm(bench, table)) is not None:
        bench.log.say(
            f"With {n_markers:,} markers, {_COVARIATES} covariates and every row written, the whole command takes "
            f"{ours:.3g} s, and "
            f"plink2 --glm {theirs:.3g} s: {theirs / ours:.1f} times as long."
        )
