"""The chapter of `means`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..errors import count
from .chapter import LISTED_TRAITS, Chapter
from .drawing import DOTS, GREY, RED, SKY, WIDTH, draw_histogram, one_plot, panels
from .page import ReportPage
from .words import extremes, join_with_and, number_cells, sample_names, short_label

_DRAWN_ROWS = 10**6
_DRAWN_ENVIRONMENTS = 40
_SHOWN_ROWS = 10


class MeansChapter(Chapter):
    title = "Line means"

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        text = f"{count(record['n'], 'line')} have {count(record['n_plots'], 'plot')}."
        if (heritability := record["variances"]["heritability"]) is not None:
            text += f" The heritability of a line's mean is {heritability:.2f}."
        if record["n_outliers"]:
            text += f" Outliers: {count(record['n_outliers'], 'plot')}."
        return text

    def show_overview(self, page: ReportPage) -> None:
        variances = self.run.rows("variances.tsv", max_rows=LISTED_TRAITS)
        columns = {
            "Trait": list(variances["trait"]),
            "Lines": number_cells(variances["n_lines"], ",.0f"),
            "Plots": number_cells(variances["n_plots"], ",.0f"),
            "Mean": number_cells(variances["mean"], ".5g"),
            "Line variance": number_cells(variances["v_line"], ".4g"),
            "Line x environment": number_cells(variances["v_line_env"], ".4g"),
            "Residual": number_cells(variances["v_resid"], ".4g"),
            "Heritability": number_cells(variances["heritability"], ".3f"),
            "Of one plot": number_cells(variances["heritability_plot"], ".3f"),
        }
        page.table(columns, f"The first {LISTED_TRAITS} traits." if len(self.run.traits) > LISTED_TRAITS else "")

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        lines = self.run.rows("lines.tsv", trait, _DRAWN_ROWS)
        plots = self.run.rows("plots.tsv", trait, _DRAWN_ROWS)
        outliers = self.run.rows("outliers.tsv", trait, _DRAWN_ROWS)
        has_variances = record["variances"]["v_resid"] is not None
        figure, axes = panels(3 if has_variances else 1)
        draw_histogram(axes[0], lines["blue"])
        axes[0].set(xlabel=f"BLUE of {short_label(trait)}", ylabel="Lines")
        caption = "The lines' values."
        if has_variances:
            _draw_shrinkage(axes[1], lines)
            _draw_residuals(axes[2], plots, outliers)
            caption += (
                " A BLUP is drawn toward the mean, and more so with fewer plots; the line shows no shrinkage. "
                "Each plot's t is its distance from what the other plots predict, and outliers are red."
            )
        page.figure(figure, f"{prefix} lines", caption)
        if record["environment"]:
            _show_environments(page, prefix, trait, record["environment"], plots)
        _show_extremes(page, lines)
        if len(outliers):
            _show_outliers(page, outliers)

    def method(self) -> str:
        terms = ""
        for noun, names in ("factor", self.options["factors"]), ("covariate", self.options["covariates"]):
            if names:
                terms += f" The fixed {noun}{'s were' if len(names) > 1 else ' was'} {join_with_and(names)}."
        records = self.run.traits.values()
        environments = {one["environment"] for one in records if one["variances"]["v_line_env"] is not None}
        interaction = ""
        if environments:
            interaction = f" Where there were replicates, line x {join_with_and(sorted(environments))} was random."
        return (
            "BLUEs were the lines' fixed effects, with equal weight on the levels of each factor. With the lines "
            f"random, the variances were fitted by REML, and gave the BLUPs.{terms}{interaction} The heritability was "
            "the lines' variance over that of a line's mean, averaged over the lines. A plot was an outlier if its "
            "studentised deleted residual passed Bonferroni's threshold at 0.05, and outliers were kept."
        )


def _draw_shrinkage(axes: Axes, lines: pd.DataFrame) -> None:
    axes.plot(lines["blue"], lines["blup"], **DOTS)
    axes.axline((lines["blue"].mean(), lines["blup"].mean()), slope=1, color=GREY, lw=0.8)
    axes.set(xlabel="BLUE", ylabel="BLUP")


def _draw_residuals(axes: Axes, plots: pd.DataFrame, outliers: pd.DataFrame) -> None:
    axes.axhline(0, color=GREY, lw=0.8)
    axes.plot(plots["expected"], plots["t"], **DOTS)
    axes.plot(outliers["expected"], outliers["t"], "o", ms=4, mew=0, color=RED)
    axes.set(xlabel="Expected from the other plots", ylabel="t")


def _show_environments(page: ReportPage, prefix: str, trait: str, factor: str, plots: pd.DataFrame) -> None:
    by_level = plots.groupby("environment", sort=False)["observed"]
    levels = list(by_level.groups)[:_DRAWN_ENVIRONMENTS]
    figure, axes = one_plot(height=2.4, width=min(WIDTH, 2.2 + 0.3 * len(levels)))
    axes.boxplot(
        [by_level.get_group(level).to_numpy() for level in levels],
        patch_artist=True,
        boxprops={"facecolor": SKY, "lw": 0.6},
        medianprops={"color": "black"},
        flierprops={"ms": 2, "mew": 0, "mfc": GREY},
    )
    axes.set_xticks(np.arange(len(levels)) + 1, [short_label(level, 16) for level in levels])
    axes.tick_params(axis="x", labelrotation=90 if len(levels) > 4 else 0)
    axes.set(xlabel=short_label(factor), ylabel=short_label(trait))
    first = f", for the first {_DRAWN_ENVIRONMENTS}" if by_level.ngroups > len(levels) else ""
    page.figure(figure, f"{prefix} environments", f"The plots of each environment{first}.")


def _show_extremes(page: ReportPage, lines: pd.DataFrame) -> None:
    ranked = extremes(lines, ["blup", "blue"], _SHOWN_ROWS // 2)
    note = "The highest lines and the lowest. lines.tsv has them all." if len(ranked) < len(lines) else ""
    columns = {
        "Line": sample_names(ranked),
        "Plots": number_cells(ranked["n"], ",.0f"),
        "BLUE": number_cells(ranked["blue"], ".5g"),
        "se": number_cells(ranked["se"]),
        "BLUP": number_cells(ranked["blup"], ".4g"),
    }
    page.table(columns, note)


def _show_outliers(page: ReportPage, outliers: pd.DataFrame) -> None:
    shown = outliers[:_SHOWN_ROWS]
    columns = {
        "Row": number_cells(shown["row"], ",.0f"),
        "Line": sample_names(shown),
        "Observed": number_cells(shown["observed"], ".5g"),
        "Expected": number_cells(shown["expected"], ".5g"),
        "t": number_cells(shown["t"]),
    }
    page.table(columns, f"The worst of {count(len(outliers), 'outlying plot')}, which outliers.tsv lists.")
