"""`bench power`: how often each test of pairs finds a planted pair, and what population structure makes it find."""

import io
import math
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from .. import api
from ..comm import Comm
from ..engine.pairs.statistic import Adjusts, Trait
from ..errors import InputError, count, some
from ..methods.pairs.choices import TESTS
from ..options.bench import BenchPowerOptions
from ..reporting.drawing import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, style
from .workbench import Workbench

POWER, ROC, STRUCTURE, ROC_PLOT, STRUCTURE_PLOT = NAMES = (
    "power.tsv",
    "roc.tsv",
    "structure.tsv",
    "roc.png",
    "structure.png",
)
_EFFECTS = {"strong": (2.5, 0.6), "weak": (1.9, 0.018)}  # the odds ratio for a status, and r² for a number
_CASES = *_EFFECTS, "structured"
_TOP, _CANDIDATES = 100, 500  # pairs of each scan; and that are refitted after an approximate screen
_PLANTED_FREQ, _FST, _SHARES, _SHIFTS = 0.3, 0.2, (0.6, 0.25, 0.15), (-1.0, 0.5, 2.0)
_MOST_ON_GPU = 12
Rows = list[dict[str, Any]]
_RUNS = [("status", name) for name, test in TESTS.items() if test.takes != Trait.NUMBER] + [
    ("number", name) for name, test in TESTS.items() if test.takes != Trait.STATUS
]


def run(options: BenchPowerOptions, comm: Comm, started: float) -> None:
    if unknown := [case for case in options.cases if case not in _CASES]:
        raise InputError(f"--cases takes {some(_CASES)}, and not {some(unknown)}.")
    with Workbench(options, comm, options.mode) as bench, bench.result("power", options, NAMES) as (folder, tables):
        bench.say_data(
            f"{count(options.data_sets, 'data set')} of {options.markers:,} markers x {options.samples:,} samples"
        )
        bench.store.parent.mkdir()
        planted, structured = Rows(), Rows()
        # Much of a small scan is work on the host, so several data sets share a GPU.
        n_workers = min(bench.threads, options.data_sets, _MOST_ON_GPU if bench.device else bench.threads)
        work = partial(_data_set, bench.store.parent, options, bench.threads // n_workers)
        with (
            multiprocessing.get_context("spawn").Pool(
                n_workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)
            ) as pool,
            bench.log.progress("Simulating and scanning", options.data_sets, "data sets") as done,
        ):
            for of_planted, of_structured in pool.imap(work, range(options.data_sets)):
                planted, structured = planted + of_planted, structured + of_structured
                done(1)
            pool.close()
            pool.join()
        with style():
            if planted:
                tables[ROC], power = _curves(pd.DataFrame(planted), math.comb(options.markers, 2) - 1)
                title = (
                    "The share of data sets in which the planted pair is the best, and passes Bonferroni's threshold."
                )
                tables[POWER] = bench.show(title, power)
                _plot_curves(tables[ROC]).savefig(folder.stage(ROC_PLOT), format="png", dpi=200)
            if structured:
                groups = pd.DataFrame(structured).groupby(["trait", "test", "covariates"], sort=False, as_index=False)
                means = groups.agg(
                    inflation=("inflation", "mean"), any_false=("any", "mean"), false_pairs=("n", "mean")
                )
                title = (
                    "With no interaction: the mean inflation, the share of data sets with a hit, and their mean "
                    f"hits, of up to {_TOP}."
                )
                tables[STRUCTURE] = bench.show(title, means.to_dict("records"))
                _plot_structure(means).savefig(folder.stage(STRUCTURE_PLOT), format="png", dpi=200)


def _data_set(folder: Path, options: BenchPowerOptions, threads: int, number: int) -> tuple[Rows, Rows]:
    """The scans' own warnings are expected, and not shown."""
    store, common = folder / f"{number}.h5", {"mode": options.mode, "threads": threads, "quiet": True}
    with redirect_stderr(io.StringIO()):
        planted = list(_planted(store, options, number, common)) if _EFFECTS.keys() & options.cases else []
        structured = list(_structured(store, options, number, common)) if "structured" in options.cases else []
    store.unlink()
    return planted, structured


def _scan(store: Path, pheno: pd.DataFrame, trait: str, test: str, **more: Any) -> Any:
    more |= {"folds": 1} if test == "mdr" else {"candidates": _CANDIDATES}
    return api.epistasis(store, pheno=pheno, trait=trait, test=test, top=_TOP, **more)


def _planted(store: Path, options: BenchPowerOptions, number: int, common: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Markers are independent, and the first and the last interact with no marginal effect."""
    random, n = np.random.default_rng([options.seed, number, 0]), options.samples
    freqs = random.uniform(0.1, 0.5, options.markers)
    freqs[[0, -1]] = _PLANTED_FREQ
    calls = random.binomial(2, freqs, (n, options.markers)).astype(np.int8)
    api.convert(calls, out=store, overwrite=True, quiet=True)
    product = (calls[:, [0, -1]] - 2 * _PLANTED_FREQ).prod(axis=1)
    chances, noise = random.random(n), random.standard_normal(n)
    for case in (own for own in _EFFECTS if own in options.cases):
        odds_ratio, r2 = _EFFECTS[case]
        status = chances < special.expit(math.log(odds_ratio) * product)
        pheno = pd.DataFrame(
            {"status": status, "number": math.sqrt(r2) * product / product.std() + math.sqrt(1 - r2) * noise}
        )
        for trait, test in _RUNS:
            result = _scan(store, pheno, trait, test, **common)
            scores = result.pairs["neg_log10_p" if TESTS[test].has_p else "stat"].to_numpy(float)
            is_planted = ((result.pairs["index1"] == 1) & (result.pairs["index2"] == options.markers)).to_numpy(bool)
            cut = -math.log10(result.run["traits"][trait]["bonferroni_p"]) if TESTS[test].has_p else math.nan
            found = {"score": scores[is_planted].max(initial=-np.inf), "others": scores[~is_planted], "cut": cut}
            yield {"case": case, "trait": trait, "test": test, **found}


def _structured(
    store: Path, options: BenchPowerOptions, number: int, common: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Three populations by Balding and Nichols's model, which differ in the trait. No marker has an effect."""
    random, n = np.random.default_rng([options.seed, number, 1]), options.samples
    old, groups = random.uniform(0.1, 0.5, options.markers), random.choice(len(_SHARES), n, p=_SHARES)
    freqs = random.beta(old * (1 / _FST - 1), (1 - old) * (1 / _FST - 1), (len(_SHARES), options.markers))
    api.convert(random.binomial(2, freqs[groups]).astype(np.int8), out=store, overwrite=True, quiet=True)
    pheno, shifts = api.kinship(store, components=2, **common).components, np.take(_SHIFTS, groups)
    pheno = pheno.assign(status=random.random(n) < special.expit(shifts), number=shifts + random.standard_normal(n))
    for trait, test in (own for own in _RUNS if TESTS[own[1]].has_p):
        for covariates in ("none", "PC1,PC2")[: 1 + (TESTS[test].adjusts not in (Adjusts.NOTHING, Adjusts.REGRESSION))]:
            result = _scan(store, pheno, trait, test, covariates=None if covariates == "none" else covariates, **common)
            record = result.run["traits"][trait]
            n_false = int((result.pairs["p"] <= record["bonferroni_p"]).sum())
            found = {"inflation": record["inflation"], "any": n_false > 0, "n": n_false}
            yield {"trait": trait, "test": test, "covariates": covariates, **found}


def _curves(found: pd.DataFrame, n_others: int) -> tuple[pd.DataFrame, Rows]:
    """A curve pools the data sets under one threshold, and ends where the list of any would be too short for it."""
    curves, power = [], []
    for key, own in found.groupby(["case", "trait", "test"], sort=False):
        names, scores = dict(zip(("case", "trait", "test"), key, strict=True)), own["score"].to_numpy()
        others, last = np.sort(np.concatenate(list(own["others"]))), max(map(min, own["others"]))
        cuts = np.unique([others[-1], last, *scores[(last < scores) & (scores < others[-1])]])[::-1]
        rates = {
            "false_positive_rate": (len(others) - np.searchsorted(others, cuts)) / n_others / len(own),
            "true_positive_rate": (scores >= cuts[:, None]).mean(axis=1),
        }
        curves.append(pd.DataFrame(names | {"threshold": cuts} | rates))
        passes = (scores >= own["cut"]).mean() if own["cut"].notna().all() else math.nan
        power.append(names | {"best": float((scores > own["others"].map(max)).mean()), "bonferroni": float(passes)})
    return pd.concat(curves, ignore_index=True), power


def _log_ticks(axes: Axes, form: str) -> None:
    """The usual ones are TeX, which the style turns off."""
    axes.xaxis.set_major_formatter(form)
    axes.xaxis.set_minor_formatter("")


def _plot_curves(curves: pd.DataFrame) -> Figure:
    colours = dict(zip(TESTS, (BLUE, RED, GREEN, BLUE, RED, GREEN, ORANGE, SKY, PINK), strict=True))
    figure = Figure((7.2, 2.7 * curves["case"].nunique()))
    every = figure.subplots(curves["case"].nunique(), 2, sharey=True, squeeze=False).flat
    for axes, ((case, trait), panel) in zip(every, curves.groupby(["case", "trait"], sort=False), strict=True):
        for place, (test, own) in enumerate(panel.groupby("test", sort=False)):
            line = {"color": colours[test], "ls": ("-", "--", ":")[place % 3], "where": "post"}
            axes.step(own["false_positive_rate"], own["true_positive_rate"], label=test, **line)
        odds_ratio, r2 = _EFFECTS[case]
        title = f"Cases and controls, odds ratio {odds_ratio}" if trait == "status" else f"Quantitative, r² {r2}"
        axes.set(title=title, xscale="log", xlabel="False positive rate", ylabel="True positive rate", ylim=(0, 1.03))
        _log_ticks(axes, "{x:.0e}")
        if case == curves["case"].iloc[0]:
            axes.legend(loc="lower right")
    return figure


def _plot_structure(means: pd.DataFrame) -> Figure:
    figure, runs = Figure((7.2, 3.2)), list(dict.fromkeys(zip(means["trait"], means["test"], strict=True)))
    inflation, false = every = figure.subplots(1, 2, sharey=True)
    for (covariates, own), shift, colour in zip(
        means.groupby("covariates", sort=False), (-0.2, 0.2), (RED, BLUE), strict=True
    ):
        places = [runs.index(key) + shift for key in zip(own["trait"], own["test"], strict=True)]
        for axes, column in zip(every, ("inflation", "false_pairs"), strict=True):
            bars = axes.barh(
                places, own[column], 0.4, color=colour, label=f"Covariates: {covariates}" * (axes is false)
            )
            axes.bar_label(bars, fmt="%.3g", padding=2, size=7)
    inflation.axvline(1, color=GREY, lw=0.8, zorder=0)
    inflation.set_yticks(range(len(runs)), [f"{test} ({trait})" for trait, test in runs])
    inflation.set(xlabel="Inflation factor", xscale="log", ylim=(len(runs) - 0.5, -0.5))
    inflation.set_xlim(0.5, 3 * means["inflation"].max())
    _log_ticks(inflation, "{x:g}")
    false.set(xlabel=f"False pairs, of up to {_TOP}", xmargin=0.12)
    figure.legend(loc="outside upper right", ncols=2)
    return figure
