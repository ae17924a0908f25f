"""`bench scan`: permutations and many traits beside a dense float32 product, and covariates beside PLINK 2."""

import statistics
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..comm import Comm
from ..errors import count, fault
from ..files import synced
from ..methods.permutations import orders_of
from ..options.bench import BenchScanOptions
from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import LinearFit
from ..store import Store
from .dense import DenseForward
from .plink import time_glm
from .workbench import TimedRun, Workbench

_N_COVARIATES = 25


def run(options: BenchScanOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (1_000_000 if bench.device else 100_000)
        n_columns = options.columns or (1000 if bench.device else 100)
        n_samples = options.samples
        bench.simulate_data(n_markers, n_samples, "nam", missing=options.missing)
        bench.say_data(
            f"{n_markers:,} markers x {n_samples:,} samples, nam design, calls, {options.missing:.0%} missing"
        )
        values = np.random.default_rng(0).normal(size=(n_samples, max(n_columns, _N_COVARIATES)))
        noise = pd.DataFrame(values.round(4)).add_prefix("c")

        _beside_dense(bench, noise.iloc[:, :n_columns], n_markers, options.repeats)
        if bench.device:
            _beside_plain_write(bench, options.repeats)
        else:
            covariates = noise.iloc[:, :_N_COVARIATES]
            _beside_plink(bench, covariates, n_markers, options.repeats)
            bench.simulate_data(10 * n_markers, n_samples, "nam", missing=options.missing)
            _beside_plink(bench, covariates, 10 * n_markers, options.repeats)
            _beside_plain_write(bench, options.repeats)


def _beside_plain_write(bench: Workbench, repeats: int) -> None:
    """Time the `write` phase of a scan with every row, and the writing of the same bytes from memory."""
    runs = bench.fresh_runs(
        repeats, "scan", "--pheno", bench.pheno, "--trait", "trait", "--plain", "--mode", bench.mode
    )
    our_seconds = statistics.median(run.record["seconds"]["write"] for run in runs)
    contents = (bench.out / "scan.tsv").read_bytes()
    began = time.perf_counter()
    with synced(bench.data / "copy.tsv") as file:
        file.write(contents)
    plain_seconds = time.perf_counter() - began
    n_rows = contents.count(b"\n") - 1
    bench.log.say(
        f"Writing a scan of {n_rows:,} rows takes {our_seconds:.3g} s with its p-values and figures. "
        f"Its bytes alone take {plain_seconds:.3g} s to write and flush."
    )


def _beside_dense(bench: Workbench, traits: pd.DataFrame, n_markers: int, repeats: int) -> None:
    """Time a scan of many traits, a scan with as many permutations, and the dense product for those permutations."""
    n_samples, n_columns = traits.shape
    pheno = bench.read_pheno()
    traits_path = bench.data / "traits.tsv"
    pheno[["id", "family"]].join(traits).to_csv(traits_path, sep="\t", index=False)
    common = "--factors", "family", "--max-p", 1e-6, "--mode", bench.mode
    many_traits = bench.fresh_runs(repeats, "scan", "--pheno", traits_path, "--trait", "all", *common)
    permuted = bench.fresh_runs(repeats, "scan", "--pheno", bench.pheno, "--permutations", n_columns, *common)
    bench.fresh_runs(1, "scan", "--pheno", bench.pheno, "--permutations", n_columns, "--plain", *common)
    dense_seconds = _time_dense(bench, pheno, bench.table("permutations.tsv")["neg_log10_p"].to_numpy())

    n_products = n_markers * n_samples * n_columns
    rows = [
        _row(count(n_columns, "permutation"), permuted, n_products),
        _row(count(n_columns, "trait"), many_traits, n_products),
        ["dense float32 product", _time_and_rate(dense_seconds, n_products), "", ""],
    ]
    bench.log.table(("marker x sample x column products", "compute", "with reading", "whole command"), rows)
    bench.log.say("\nWith --plain, the permutations' best p agree with the baseline's.")


def _row(name: str, runs: list[TimedRun], n_products: int) -> list[str]:
    times = np.median([(run.compute, run.compute + run.read, run.wall) for run in runs], axis=0)
    return [name, *(_time_and_rate(seconds, n_products) for seconds in times)]


def _time_and_rate(seconds: float, n_products: int) -> str:
    return f"{seconds:.3g} s, {n_products / seconds:.2g}/s"


def _time_dense(bench: Workbench, pheno: pd.DataFrame, our_neg_log10_ps: np.ndarray) -> float:
    """The baseline's seconds for the same permutations. Each one's best F = df gain / (rss - gain) must give our p."""
    families, _ = pd.factorize(pheno["family"])
    null_fit = LinearFit(pheno["trait"].to_numpy(), families)
    permutation_numbers = range(1, len(our_neg_log10_ps) + 1)
    one_stratum = np.zeros(len(pheno), int)
    residuals = null_fit.shuffled(null_fit.residual, orders_of(0, permutation_numbers, one_stratum))
    basis = np.eye(families.max() + 1)[families] / np.sqrt(null_fit.group_sizes)
    with Store(bench.store) as store, threadpool_limits(bench.threads, "blas"):
        dense = DenseForward(store, bench.device is not None, bench.threads)
        dense.best_gains(basis, residuals)  # The first run fills the caches, and is not counted.
        gains, seconds = dense.best_gains(basis, residuals)
    df = null_fit.df_resid - 1
    rss = np.vecdot(residuals, residuals)
    f_values = gains / (rss - gains) * df
    if not np.allclose(f_neg_log10_ps(f_values, 1, df), our_neg_log10_ps, rtol=5e-3):
        raise fault("The permutations' best p differ from the baseline's")
    return seconds


def _beside_plink(bench: Workbench, covariates: pd.DataFrame, n_markers: int, repeats: int) -> None:
    table = bench.read_pheno()[["id", "trait"]].join(covariates)
    path = bench.data / "covariates.tsv"
    table.rename(columns={"id": "IID"}).to_csv(path, sep="\t", index=False)
    model = "--trait", "trait", "--covariates", ",".join(covariates.columns), "--plain"
    arguments = "--pheno", path, *model, "--mode", "cpu"
    our_seconds = statistics.median(run.wall for run in bench.fresh_runs(repeats, "scan", *arguments))
    their_seconds = time_glm(bench, table, repeats)
    if their_seconds is not None:
        bench.log.say(
            f"With {n_markers:,} markers, {_N_COVARIATES} covariates and every row written, the whole command takes "
            f"{our_seconds:.3g} s, and plink2 --glm {their_seconds:.3g} s: {their_seconds / our_seconds:.1f} times as "
            "long."
        )
