"""The chapter of `epistasis`."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from ..errors import count, quoted
from .chapter import Chapter
from .drawing import BLUE, GREEN, GREY, RED, SCORE, Genome, one_plot, panels
from .page import Page
from .words import cells, filter_words, label, listed, named, p_of, permutation_words, places, score_of

_GROUPED, _MAPPED, _LISTED, _DRAWN = 2000, 500, 20, 6  # the best rows; and of the loci, those in each view
_COLOURS = ListedColormap(colormaps["plasma"](np.linspace(0.8, 0, 64)))  # without the yellow, which is faint
_PERMUTED = "permutation_p", "permutation_stat"
_TESTS = {
    "linear": "an F test of their product, given both markers",
    "genotype-full": "an F test of a mean for each two-locus genotype, main effects included",
    "genotype-interaction": "an F test of a mean for each two-locus genotype, given both markers as factors",
    "boost": "BOOST's likelihood ratio test of the interaction in their table of cases and controls",
    "logistic": "a Wald test of their product in a logistic regression, among the pairs that a score test kept",
    "mdr": "the balanced accuracy of multifactor dimensionality reduction",
    "odds-ratio": "the difference between their allelic log odds ratios in cases and in controls",
    "correlation": "the difference between their correlations in cases and in controls",
    "hsic": "the HSIC statistic of their product with the trait",
}


class Epistasis(Chapter):
    title = "Pairs of markers"
    overview = ("Pairs tested", "pairs_tested", ","), ("Inflation", "inflation", ".2f")

    def _leaders(self, trait: str, record: dict[str, Any]) -> tuple[pd.DataFrame, str]:
        """The leading pair of each pair of loci, with its `score` and whether it `passes`; and the threshold."""
        pairs = self.run.rows("pairs.tsv", trait, _GROUPED).dropna(subset="locus").drop_duplicates("locus")
        loci = self.run.rows("loci.tsv", trait).set_index("locus")[["n_pairs", "neg_log10_p_given"]]
        is_mdr, pairs = self.options["test"] == "mdr", pairs.join(loci, "locus").reset_index(drop=True)
        pairs["score"] = pairs["stat" if is_mdr else "neg_log10_p"]
        if cut := record.get("permutation_stat" if is_mdr else "permutation_p"):
            threshold = f"an accuracy of {cut:.3f}" if is_mdr else f"p = {p_of(score_of(cut))}"
            return pairs.assign(passes=pairs["p_adjusted"] <= 0.05), f"the permutation threshold of {threshold}"
        if is_mdr:
            return pairs.assign(passes=False), ""
        cut = score_of(record["bonferroni_p"] or 1)
        return pairs.assign(passes=pairs["score"] >= cut), f"the Bonferroni threshold of p = {p_of(cut)}"

    def _is_cut_short(self, pairs: pd.DataFrame, record: dict[str, Any]) -> bool:
        """Whether --top, --max-p or the grouping may have stopped before the threshold."""
        cut = record.get("permutation_p") or record["bonferroni_p"] or 0
        return int(pairs["n_pairs"].sum()) >= min(self.options["top"], _GROUPED) or self.options["max_p"] < cut

    def finding(self, trait: str, record: dict[str, Any]) -> str:
        pairs, threshold = self._leaders(trait, record)
        cases = f", with {count(record['n_cases'], 'case')} ({quoted(record['case'])})" if "case" in record else ""
        text = (
            f"{count(record['pairs_tested'], 'pair')} of markers {'was' if record['pairs_tested'] == 1 else 'were'} "
            f"tested in {count(record['n'], 'sample')}{cases}."
        )
        if not len(pairs):
            most = self.options["max_p"]
            return f"{text} None was reported{f' under --max-p {most:g}' * (most < 1)}."
        if not threshold:
            lack = "With so few permutations" if self.options["permutations"] else "Without --permutations"
            text += f" {lack} there is no threshold to judge them by."
        elif n := int(pairs["passes"].sum()):
            least = "At least " * (n == len(pairs) and self._is_cut_short(pairs, record))
            text += f" {least}{count(n, 'pair')} of loci {'passes' if n == 1 else 'pass'} {threshold}."
            joined = pairs.query("passes and chrom1 != '' and chrom2 != ''")[["chrom1", "chrom2"]]
            if len(joined) == n > (n_joined := len(joined.drop_duplicates())):
                text += f" They lie on {count(n_joined, 'pair')} of chromosomes, so under long linkage many may be one."
        else:
            text += f" None passes {threshold}, so those that are shown may be chance."
        best = pairs.iloc[0]
        how = f"an accuracy of {best['stat']:.3f}" if self.options["test"] == "mdr" else f"p = {p_of(best['score'])}"
        text += f" The best is {named(pairs, '1')} with {named(pairs, '2')}, at {how}."
        if self.options["test"] in ("genotype-full", "mdr"):
            text += " This test includes main effects, so a hit need not be an interaction."
        if best["passes"] and best["neg_log10_p_given"] < best["score"] / 2:
            text += (
                f" Given the best single markers nearby its p is {p_of(best['neg_log10_p_given'])}, so it may be no "
                "interaction."
            )
        return text

    def show_trait(self, page: Page, name: str, trait: str, record: dict[str, Any]) -> None:
        pairs, threshold = self._leaders(trait, record)
        if not len(pairs):
            page.text("No pair was reported.")
            return
        self._show_map(page, name, pairs[:_MAPPED], threshold)
        rows = pairs[:_LISTED]
        columns = {"Locus": cells(rows["locus"], ".0f"), **_sides(rows)}
        columns |= {"Statistic": cells(rows["stat"], ".4g"), "p": list(map(p_of, rows["neg_log10_p"]))}
        columns |= {
            "Adjusted p": cells(rows["p_adjusted"], ".2g"),
            "Retest p": list(map(p_of, rows["neg_log10_p_given"])),
        }
        columns |= {"r²": cells(rows["ld_r2"], ".2f"), "Least cell": cells(rows["min_cell"], ",.0f")}
        note = "The leading pair of each pair of loci. Distrust one with a high r² or a small cell"
        note += (
            ", or with a much larger p in its retest beside the best single markers nearby."
            if any(columns["Retest p"])
            else "."
        )
        page.table(columns, note)
        self._show_cells(page, name, "Share of cases" if "case" in record else label(trait, 30), pairs[:_DRAWN])
        if self.run.has("pair_steps.tsv") and len(steps := self.run.rows("pair_steps.tsv", trait, _MAPPED)):
            columns = {"Step": cells(steps["step"], ".0f"), **_sides(steps), "p": list(map(p_of, steps["neg_log10_p"]))}
            page.table(
                columns | {"Variance explained": cells(steps["r2"], ".1%")}, "The pairs that were selected in turn."
            )

    def _show_map(self, page: Page, name: str, pairs: pd.DataFrame, threshold: str) -> None:
        sides = [
            pairs[[f"{own}{side}" for own in ("index", "chrom", "pos")]].set_axis(["index", "chrom", "pos"], axis=1)
            for side in "12"
        ]
        genome, (figure, axes) = Genome(self.run.genome, *sides), one_plot(4.5, 5.4)
        x, y = np.sort([genome.locate(own)[0] for own in sides], axis=0)
        for start, end in genome.edges()[1:100:2]:
            axes.fill_between([start, end], [start, end], genome.end, color=GREY, alpha=0.1, lw=0)
            axes.fill_betweenx([start, end], 0, [start, end], color=GREY, alpha=0.1, lw=0)
        axes.plot([0, genome.end], [0, genome.end], color=GREY, lw=0.6)
        passes, scores = pairs["passes"].to_numpy(bool)[::-1], pairs["score"].to_numpy()[::-1]
        rings = {"edgecolors": "black", "lw": 0.7 * passes, "clip_on": False}
        dots = axes.scatter(x[::-1], y[::-1], np.where(passes, 34, 9), scores, cmap=_COLOURS, **rings)
        spots = np.column_stack([x, y])[:_DRAWN]
        firsts = (np.abs(spots[:, None] - spots).max(axis=2) < 0.05 * genome.end).argmax(axis=1)  # share a label
        for first in np.unique(firsts):
            text = ",".join(cells(pairs["locus"][:_DRAWN][firsts == first], ".0f"))
            side = "left" if spots[first, 0] < genome.end / 2 else "right"
            axes.annotate(text, spots[first], (0, 6), textcoords="offset points", ha=side, color="black")
        for which in "xy":
            genome.mark(axes, which)
        figure.colorbar(dots, label="Balanced accuracy" if self.options["test"] == "mdr" else SCORE, shrink=0.6)
        ringed = f" Ringed ones pass {threshold}." * bool(passes.any())
        caption = (
            f"The best {count(len(pairs), 'pair')} of loci, with the first numbered.{ringed} Those on the diagonal "
            f"are close together.{' Markers with no position go by file order.' * genome.has_unplaced}"
        )
        page.figure(figure, f"{name} map", caption)

    def _show_cells(self, page: Page, name: str, what: str, pairs: pd.DataFrame) -> None:
        (low, high), (figure, every) = self.run.record.get("dosage_range", (0, 2)), panels(len(pairs))
        dosages = [f"{own:.3g}" for own in np.linspace(low, high, 3)]
        for axes, (_, pair) in zip(every, pairs.iterrows(), strict=True):
            n, means = (
                pair[[f"{kind}_{a}{b}" for a, b in itertools.product("012", "012")]].to_numpy(float).reshape(3, 3)
                for kind in ("n", "mean")
            )
            for second, colour in enumerate((BLUE, GREEN, RED)):
                if len(first := np.flatnonzero(n[:, second])):
                    axes.plot(first, means[first, second], color=colour, lw=1, label=dosages[second])
                    axes.scatter(
                        first, means[first, second], 4 + 70 * n[first, second] / n.max(), colour, lw=0, zorder=3
                    )
            axes.set(
                xticks=range(3), xticklabels=dosages, xlim=(-0.25, 2.25), ymargin=0.12, xlabel=label(pair["marker1"])
            )
            axes.set_title(f"{pair['locus']:.0f}", loc="left", y=1.02)
            legend = {"ncols": 3, "handlelength": 1, "columnspacing": 0.8, "borderaxespad": 0, "borderpad": 0.1}
            axes.legend(title=label(pair["marker2"]), loc="lower center", bbox_to_anchor=(0.5, 1), **legend)
        figure.set_figheight(1.15 * figure.get_figheight())
        figure.supylabel(what, size=8)
        caption = (
            "The unadjusted means of the leading pairs, by the nearest of three dosages of each marker's effect "
            "allele. Lines that are not parallel show an interaction. A dot's area grows with its samples."
        )
        page.figure(figure, f"{name} cells", caption)

    def shared_method(self) -> str:
        if (options := self.options)["test"] != "mdr":
            return super().shared_method()
        folds = f"{options['folds']}-fold" if options["folds"] > 1 else "no"
        return f"There was {folds} cross-validation.{filter_words(options)}"

    def method(self) -> str:
        options = self.options
        rules = [f"under {options['min_distance']:,} bp apart"] * bool(options["min_distance"])
        rules += [f"with r² above {options['max_ld']:g}"] * (options["max_ld"] < 1)
        rules += [f"with a genotype of fewer than {options['min_cell']} samples"] * (options["min_cell"] > 1)
        filters = f" Pairs {listed(rules).replace(' and ', ' or ')} were not tested." if rules else ""
        which = (
            "Pairs from the given sets of markers were"
            if options["set1"] or options["set2"]
            else "All pairs of markers were"
        )
        steps = f" Up to {count(options['pair_steps'], 'pair')} were then selected in turn." * bool(
            options["pair_steps"]
        )
        are_enough = any(own.get(key) is not None for own in self.run.traits.values() for key in _PERMUTED)
        return (
            f"{which} ranked by {_TESTS[options['test']]}. {self.shared_method()}{filters}"
            f"{permutation_words(options, are_enough)} Pairs within {options['window']:,} bp of a better one on both "
            f"sides, or in LD with it, were grouped into pairs of loci.{steps}"
        )


def _sides(pairs: pd.DataFrame) -> dict[str, list[str]]:
    columns = dict[str, list[str]]()
    for side in "12":
        columns |= {f"Marker {side}": list(pairs[f"marker{side}"]), f"Place {side}": places(pairs, side)}
    return columns
