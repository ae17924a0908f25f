"""`bench power`: how often each test of pairs finds a planted pair, and what population structure makes it find."""

import io
import math
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from ..api import functions as api
from ..comm import Comm
from ..engine.pairs.statistic import Adjusts, TraitKind
from ..errors import count
from ..methods.pairs.choices import TESTS
from ..options.bench import BenchPowerOptions
from ..reporting.drawing import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, style
from .workbench import Workbench, check_known

POWER = "power.tsv"
ROC = "roc.tsv"
STRUCTURE = "structure.tsv"
ROC_PLOT = "roc.png"
STRUCTURE_PLOT = "structure.png"
Rows = list[dict[str, Any]]


class _PlantedEffect(NamedTuple):
    odds_ratio: float  # for the trait "status"
    r2: float  # for the trait "number"


_EFFECTS = {"strong": _PlantedEffect(2.5, 0.6), "weak": _PlantedEffect(1.9, 0.018)}
_CASES = *_EFFECTS, "structured"
_PLANTED_FREQ = 0.3
_FST = 0.2
_POPULATION_SHARES = 0.6, 0.25, 0.15
_POPULATION_MEANS = -1.0, 0.5, 2.0  # of the number, and of the log odds of being a case
_TOP = 100  # pairs that each scan reports
_CANDIDATES = 500  # pairs that are refitted after an approximate screen
_MAX_WORKERS_ON_GPU = 12
_NAMED_TESTS = {name: test for name, test in TESTS.items() if name != "auto"}
_STATUS_SCANS = [("status", name) for name, test in _NAMED_TESTS.items() if test.takes != TraitKind.NUMBER]
_NUMBER_SCANS = [("number", name) for name, test in _NAMED_TESTS.items() if test.takes != TraitKind.STATUS]
_SCANS = _STATUS_SCANS + _NUMBER_SCANS  # each a trait and a test


def run(options: BenchPowerOptions, comm: Comm, started: float) -> None:
    check_known("cases", options.cases, _CASES)
    file_names = POWER, ROC, STRUCTURE, ROC_PLOT, STRUCTURE_PLOT
    with (
        Workbench(options, comm, options.mode) as bench,
        bench.result("power", options, file_names) as (folder, tables),
    ):
        bench.say_data(
            f"{count(options.data_sets, 'data set')} of {options.markers:,} markers x {options.samples:,} samples"
        )
        planted, structured = _scan_all(bench, options)
        if planted:
            n_other_pairs = math.comb(options.markers, 2) - 1
            tables[ROC], power = _curves(pd.DataFrame(planted), n_other_pairs)
            title = "The share of data sets in which the planted pair is the best, and passes Bonferroni's threshold."
            tables[POWER] = bench.show(title, power)
            with style():
                _plot_curves(tables[ROC]).savefig(folder.stage(ROC_PLOT), format="png", dpi=200)
        if structured:
            means = _structure_means(pd.DataFrame(structured))
            title = (
                "With no interaction: the mean inflation, the share of data sets with a hit, and their mean "
                f"hits, of up to {_TOP}."
            )
            tables[STRUCTURE] = bench.show(title, means.to_dict("records"))
            with style():
                _plot_structure(means).savefig(folder.stage(STRUCTURE_PLOT), format="png", dpi=200)


def _scan_all(bench: Workbench, options: BenchPowerOptions) -> tuple[Rows, Rows]:
    """Scan the data sets in several processes. Return the rows of the planted scans, and of the structured ones."""
    bench.data.mkdir()
    n_workers = min(bench.threads, options.data_sets)
    if bench.device:  # Much of a small scan is work on the host, so several data sets share a GPU.
        n_workers = min(n_workers, _MAX_WORKERS_ON_GPU)
    work = partial(_scan_data_set, bench.data, options, bench.threads // n_workers)
    context = multiprocessing.get_context("spawn")
    planted: Rows = []
    structured: Rows = []
    with (
        # The workers ignore Ctrl-C, and this process ends them.
        context.Pool(n_workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool,
        bench.log.progress("Simulating and scanning", options.data_sets, "data sets") as done,
    ):
        for planted_rows, structured_rows in pool.imap(work, range(options.data_sets)):
            planted += planted_rows
            structured += structured_rows
            done(1)
        pool.close()
        pool.join()
    return planted, structured


def _scan_data_set(folder: Path, options: BenchPowerOptions, threads: int, number: int) -> tuple[Rows, Rows]:
    store = folder / f"{number}.h5"
    common = {"mode": options.mode, "threads": threads, "quiet": True}
    planted: Rows = []
    structured: Rows = []
    with redirect_stderr(io.StringIO()):  # The scans' warnings are expected, and are not shown.
        if any(case in options.cases for case in _EFFECTS):
            planted = list(_planted_scans(store, options, number, common))
        if "structured" in options.cases:
            structured = list(_structured_scans(store, options, number, common))
    store.unlink()
    return planted, structured


def _scan(store: Path, pheno: pd.DataFrame, trait: str, test: str, **options: Any) -> Any:
    if test == "mdr":
        options["folds"] = 1
    else:
        options["candidates"] = _CANDIDATES
    return api.epistasis(store, pheno=pheno, trait=trait, test=test, top=_TOP, plain=True, **options)


def _planted_scans(
    store: Path, options: BenchPowerOptions, number: int, common: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Scan independent markers, of which the first and the last interact with no marginal effect.

    With z the product of those two markers, each less its expected value, and e standard normal:

        logit P(status) = log(odds ratio) z
        number = √r² z / sd(z) + √(1 - r²) e
    """
    random = np.random.default_rng([options.seed, number, 0])
    freqs = random.uniform(0.1, 0.5, options.markers)
    freqs[[0, -1]] = _PLANTED_FREQ
    calls = random.binomial(2, freqs, (options.samples, options.markers)).astype(np.int8)
    api.convert(calls, out=store, overwrite=True, quiet=True)
    product = (calls[:, [0, -1]] - 2 * _PLANTED_FREQ).prod(axis=1)
    uniform = random.random(options.samples)
    noise = random.standard_normal(options.samples)
    for case, (odds_ratio, r2) in _EFFECTS.items():
        if case not in options.cases:
            continue
        status = uniform < special.expit(math.log(odds_ratio) * product)
        quantity = math.sqrt(r2) * product / product.std() + math.sqrt(1 - r2) * noise
        pheno = pd.DataFrame({"status": status, "number": quantity})
        for trait, test in _SCANS:
            result = _scan(store, pheno, trait, test, **common)
            yield {"case": case, "trait": trait, "test": test} | _scores(result, trait, test, options.markers)


def _scores(result: Any, trait: str, test: str, n_markers: int) -> dict[str, Any]:
    """The planted pair's `score`, the scores of the `others` that were reported, and Bonferroni's `cut`.

    A score is −log₁₀ p, or the statistic of a test that has no p. The planted pair has -inf if it was not reported.
    """
    pairs = result.pairs
    has_p = TESTS[test].has_p
    scores = pairs["neg_log10_p" if has_p else "stat"].to_numpy(float)
    is_planted = ((pairs["index1"] == 1) & (pairs["index2"] == n_markers)).to_numpy(bool)
    cut = -math.log10(result.run["traits"][trait]["bonferroni_p"]) if has_p else math.nan
    return {"score": scores[is_planted].max(initial=-np.inf), "others": scores[~is_planted], "cut": cut}


def _structured_scans(
    store: Path, options: BenchPowerOptions, number: int, common: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Scan populations that differ in the trait, with and without principal components. No marker has an effect."""
    random = np.random.default_rng([options.seed, number, 1])
    calls, populations = _structured_calls(options.samples, options.markers, random)
    api.convert(calls, out=store, overwrite=True, quiet=True)
    components = api.kinship(store, components=2, **common).components
    means = np.take(_POPULATION_MEANS, populations)
    status = random.random(options.samples) < special.expit(means)
    quantity = means + random.standard_normal(options.samples)
    pheno = components.assign(status=status, number=quantity)
    for trait, test in _SCANS:
        if not TESTS[test].has_p:
            continue
        covariate_sets: list[str | None] = [None]
        if TESTS[test].adjusts not in (Adjusts.NOTHING, Adjusts.REGRESSION):
            covariate_sets.append("PC1,PC2")
        for covariates in covariate_sets:
            result = _scan(store, pheno, trait, test, covariates=covariates, **common)
            record = result.run["traits"][trait]
            n_false = int((result.pairs["p"] <= record["bonferroni_p"]).sum())
            yield {
                "trait": trait,
                "test": test,
                "covariates": covariates or "none",
                "inflation": record["inflation"],
                "any_false": n_false > 0,
                "false_pairs": n_false,
            }


def _structured_calls(n_samples: int, n_markers: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Calls as samples x markers, and each sample's population, by Balding and Nichols's model.

    Where the ancestral frequency is p, a population's is Beta(c p, c (1 - p)), with c = 1 / Fst - 1.
    """
    n_populations = len(_POPULATION_SHARES)
    ancestral = random.uniform(0.1, 0.5, n_markers)
    populations = random.choice(n_populations, n_samples, p=_POPULATION_SHARES)
    concentration = 1 / _FST - 1
    freqs = random.beta(ancestral * concentration, (1 - ancestral) * concentration, (n_populations, n_markers))
    return random.binomial(2, freqs[populations]).astype(np.int8), populations


def _structure_means(scans: pd.DataFrame) -> pd.DataFrame:
    groups = scans.groupby(["trait", "test", "covariates"], sort=False, as_index=False)
    return groups.agg({"inflation": "mean", "any_false": "mean", "false_pairs": "mean"})


def _curves(scans: pd.DataFrame, n_other_pairs: int) -> tuple[pd.DataFrame, Rows]:
    """The ROC curves and the power of each case, trait and test. `scans` has a row of `_scores` for each scan."""
    curves = []
    power = []
    for (case, trait, test), data_sets in scans.groupby(["case", "trait", "test"], sort=False):
        names = {"case": case, "trait": trait, "test": test}
        curves.append(pd.DataFrame(names | _roc_columns(data_sets, n_other_pairs)))
        is_best = data_sets["score"] > data_sets["others"].map(max)
        share_passing = math.nan
        if data_sets["cut"].notna().all():
            share_passing = float((data_sets["score"] >= data_sets["cut"]).mean())
        power.append(names | {"best": float(is_best.mean()), "bonferroni": share_passing})
    return pd.concat(curves, ignore_index=True), power


def _roc_columns(data_sets: pd.DataFrame, n_other_pairs: int) -> dict[str, np.ndarray]:
    """One curve, which pools the data sets under each threshold.

    It runs from the best score of any other pair, down to where some data set's list of pairs ends.
    """
    planted = data_sets["score"].to_numpy()
    others = np.sort(np.concatenate(list(data_sets["others"])))
    highest = others[-1]
    lowest = max(min(scores) for scores in data_sets["others"])
    between = planted[(lowest < planted) & (planted < highest)]
    thresholds = np.unique([highest, lowest, *between])[::-1]
    n_false = len(others) - np.searchsorted(others, thresholds)
    return {
        "threshold": thresholds,
        "false_positive_rate": n_false / n_other_pairs / len(data_sets),
        "true_positive_rate": (planted >= thresholds[:, None]).mean(axis=1),
    }


def _plain_log_ticks(axes: Axes, template: str) -> None:
    """The usual ticks of a log axis are TeX, which the style turns off."""
    axes.xaxis.set_major_formatter(template)
    axes.xaxis.set_minor_formatter("")


def _plot_curves(curves: pd.DataFrame) -> Figure:
    """A row of panels for each case, and a column for each trait."""
    colours = dict(zip(_NAMED_TESTS, (BLUE, RED, GREEN, BLUE, RED, GREEN, ORANGE, SKY, PINK), strict=True))
    n_cases = curves["case"].nunique()
    figure = Figure((7.2, 2.7 * n_cases))
    all_axes = figure.subplots(n_cases, 2, sharey=True, squeeze=False).flat
    for axes, ((case, trait), panel) in zip(all_axes, curves.groupby(["case", "trait"], sort=False), strict=True):
        for number, (test, curve) in enumerate(panel.groupby("test", sort=False)):
            line = {"color": colours[test], "ls": ("-", "--", ":")[number % 3], "where": "post"}
            axes.step(curve["false_positive_rate"], curve["true_positive_rate"], label=test, **line)
        odds_ratio, r2 = _EFFECTS[case]
        title = f"Cases and controls, odds ratio {odds_ratio}" if trait == "status" else f"Quantitative, r² {r2}"
        axes.set(title=title, xscale="log", xlabel="False positive rate", ylabel="True positive rate", ylim=(0, 1.03))
        _plain_log_ticks(axes, "{x:.0e}")
        if case == curves["case"].iloc[0]:
            axes.legend(loc="lower right")
    return figure


def _plot_structure(means: pd.DataFrame) -> Figure:
    """Bars of each scan's inflation and false pairs, without covariates and with them."""
    scans = list(dict.fromkeys(zip(means["trait"], means["test"], strict=True)))
    figure = Figure((7.2, 3.2))
    inflation_axes, false_axes = figure.subplots(1, 2, sharey=True)
    by_covariates = means.groupby("covariates", sort=False)
    for (covariates, rows), shift, colour in zip(by_covariates, (-0.2, 0.2), (RED, BLUE), strict=True):
        places = [scans.index(scan) + shift for scan in zip(rows["trait"], rows["test"], strict=True)]
        _draw_bars(inflation_axes, places, rows["inflation"], colour)
        _draw_bars(false_axes, places, rows["false_pairs"], colour, label=f"Covariates: {covariates}")
    inflation_axes.axvline(1, color=GREY, lw=0.8, zorder=0)
    inflation_axes.set_yticks(range(len(scans)), [f"{test} ({trait})" for trait, test in scans])
    inflation_axes.set(xlabel="Inflation factor", xscale="log", ylim=(len(scans) - 0.5, -0.5))
    inflation_axes.set_xlim(0.5, 3 * means["inflation"].max())
    _plain_log_ticks(inflation_axes, "{x:g}")
    false_axes.set(xlabel=f"False pairs, of up to {_TOP}", xmargin=0.12)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _draw_bars(axes: Axes, places: list[float], values: pd.Series, colour: str, label: str = "") -> None:
    bars = axes.barh(places, values, 0.4, color=colour, label=label)
    axes.bar_label(bars, fmt="%.3g", padding=2, size=7)
