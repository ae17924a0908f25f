"""The chapter of `forward`."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import count
from .chapter import Chapter
from .drawing import BLUE, GREY, RED, SCORE, panels
from .effects import show_effects
from .manhattan import show_tests
from .page import Page
from .words import cells, named, p_of, permutation_words, places, score_of

_SHOWN = 50


class Forward(Chapter):
    title = "Forward regression"
    overview = ("Markers tested", "markers_tested", ","), ("Steps", "steps", ",")

    def finding(self, trait: str, record: dict[str, Any]) -> str:
        among = f"among {record['markers_tested']:,}, in {count(record['n'], 'sample')}"
        steps = self.run.rows("steps.tsv", trait)
        if not len(inside := _inside(steps)):
            return f"no marker was selected {among}: {record['stop']}."
        n, base = len(inside), _base_r2(record, steps)
        left = " that kinship leaves" * bool(self.options.get("kinship"))
        alone = f", and {base:.1%} without those markers" if base >= 0.0005 else ""
        return (
            f"{count(n, 'marker')} {'was' if n == 1 else 'were'} selected {among}. The model explains "
            f"{steps['r2'].iloc[-1]:.1%} of the variance{left}{alone}. The first of them was {named(inside)}, which "
            f"entered with p = {p_of(inside['neg_log10_p'].iloc[0])}."
        )

    def show_trait(self, page: Page, name: str, trait: str, record: dict[str, Any]) -> None:
        steps, model = self.run.rows("steps.tsv", trait), self.run.rows("model.tsv", trait, 200_000)
        model, inside = model[model["index"].isin(steps["index"])].rename(columns={"term": "marker"}), _inside(steps)
        enter = record["enter"] if record["enter"] < 1 else None
        show_tests(page, name, self.run.plots(trait), record, {"Entry threshold": enter}, inside)
        if len(steps):
            self._show_path(page, name, steps, _base_r2(record, steps), enter)
        if len(inside):
            self._show_table(page, inside, model)
        page.text(f"The selection stopped because {record['stop']}.")
        slopes, first = None, inside[:_SHOWN]
        if self.options.get("nest") and len(model):
            slopes = model.pivot(index="index", columns="level", values="beta")
            slopes = slopes.loc[first["index"], model["level"].unique()].set_axis(first["marker"])
        show_effects(page, name, self.run, trait, model, slopes)

    def _show_path(self, page: Page, name: str, steps: pd.DataFrame, base: float, enter: float | None) -> None:
        figure, (explained, tests) = panels(2)
        figure.set_size_inches(7.2, 2.4)
        is_drop = steps["action"] == "drop"
        explained.plot(100 * np.append(base, steps["r2"]), "o-", ms=3, lw=1, color=BLUE)
        explained.axhspan(0, 100 * base, color=GREY, alpha=0.25, lw=0)
        explained.set(ylabel="Variance explained (%)", ylim=(0, None))
        tests.bar(steps["step"], steps["neg_log10_p"], color=np.where(is_drop, RED, BLUE))
        if enter:
            tests.axhline(score_of(enter), color=RED, ls="--", lw=1)
        tests.set(ylabel=f"{SCORE} at that step", xlim=(0, len(steps) + 1))
        for axes in explained, tests:
            axes.set_xlabel("Step")
            axes.locator_params(axis="x", integer=True)
        caption = "The selection path." + " Grey is what the model explains before the first step." * (base >= 0.0005)
        caption += " The line is the entry threshold." * bool(enter) + " Red bars are drops." * bool(is_drop.any())
        page.figure(figure, f"{name} path", caption)

    def _show_table(self, page: Page, inside: pd.DataFrame, model: pd.DataFrame) -> None:
        rows = inside[:_SHOWN]
        final = model.drop_duplicates("index").set_index("index").loc[rows["index"]]
        columns = {"Step": cells(rows["step"], ".0f"), "Marker": list(rows["marker"]), "Place": places(rows)}
        if not self.options.get("nest"):
            columns |= {
                "Allele": list(final["effect_allele"].replace("NA", "")),
                "Frequency": cells(rows["freq"], ".3f"),
            }
            columns |= {"Effect": cells(final["beta"]), "SE": cells(final["se"], ".2g")}
        columns |= {
            "p on entry": list(map(p_of, rows["neg_log10_p"])),
            "Variance": cells(final["variance_explained"], ".1%"),
        }
        if "support_start" in final:
            ends = (cells(final[f"support_{end}"], ",.0f") for end in ("start", "end"))
            columns["Support interval"] = [
                f"{start} to {end}" if start else "" for start, end in zip(*ends, strict=True)
            ]
        columns["Twins"] = cells(rows["n_twins"].replace(0, np.nan), ",.0f")
        first = f"The first {_SHOWN} of {len(inside):,}. " * (len(inside) > _SHOWN)
        note = (
            f"{first}Variance is the share that the final model would lose without the marker, and twins are other "
            "markers that fit as well. Each was the best of many, so its p and effect are optimistic."
        )
        page.table(columns, note)

    def method(self) -> str:
        nested = f", with a slope in each level of {self.options['nest']}" if self.options.get("nest") else ""
        return (
            f"Markers were selected by forward regression{nested}: each step added the one with the smallest p in an F "
            f"test, given all the terms before it. {rule_words(self.options)}{permutation_words(self.options)} "
            f"{self.shared_method()} A missing call was the marker's mean."
        )


def rule_words(options: dict[str, Any]) -> str:
    rules = [f"at {count(options['steps'], 'marker')}"]
    if (criterion := options.get("criterion", "p")) != "p":
        rules.append(f"when the {'extended ' * (criterion == 'ebic')}BIC would have risen")
    if options.get("permutations"):
        rules.append("when the best p exceeded the permutation threshold")
    elif options["enter"] is None and criterion == "p":
        rules.append(f"when the best p exceeded {options.get('alpha', 0.05):g} over the number of markers")
    elif (options["enter"] or 1) < 1:
        rules.append(f"when the best p exceeded {options['enter']:.3g}")
    drops = (
        f" After each entry, markers whose p had risen above {options['exit']:g} were dropped."
        if options.get("exit")
        else ""
    )
    return f"Selection stopped {' or '.join(rules)}.{drops}"


def _inside(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps at which the final model's markers entered."""
    return steps.drop_duplicates("index", keep="last").query("action == 'add'")


def _base_r2(record: dict[str, Any], steps: pd.DataFrame) -> float:
    """Of the model before any step. Where the record lacks it, the first step's test gives it."""
    first = steps.iloc[0]
    worked_back = 1 - (1 - first["r2"]) * (1 + first["F"] * first["df"] / first["df_resid"])
    return record.get("base_r2", max(float(worked_back), 0.0))
