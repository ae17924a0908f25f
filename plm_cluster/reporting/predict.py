"""The chapter of `predict`."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ..errors import count
from ..genotypes import MAX_SAMPLES
from ..run.validations import accuracy_sentences, epistatic_sentence
from .chapter import Chapter, OverviewColumn
from .drawing import DOTS, GREY, ORANGE, RED, chromosome_colours, draw_histogram, one_plot, panels
from .genome_axis import GenomeAxis
from .method_text import marker_filter_sentence, terms_sentence, trait_sentences
from .page import ReportPage
from .words import extremes, number_cells, sample_names, short_label

_DRAWN_EFFECTS = 50_000  # the largest
_SHOWN_ROWS = 10
_SHOWN_FOLDS = 30
_EFFECT_COLUMNS = ["trait", "index", "chrom", "pos", "effect", "fixed"]


class PredictChapter(Chapter):
    title = "Genomic prediction"
    overview = (
        OverviewColumn("Heritability", "heritability", ".2f"),
        OverviewColumn("Reliability with the trait", "reliability", ".2f"),
        OverviewColumn("Without it", "reliability_without_trait", ".2f"),
    )

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        if self.options["effects"]:
            markers = f"{record['markers_used']:,} of {count(record['markers_known'], 'marker')}"
            return f"{count(record['n'], 'sample')} got a prediction, from the known effects of {markers}."
        text = f"the model was trained on {count(record['n'], 'sample')}"
        text += f", and predicts {record['n_predicted']:,} more." if record["n_predicted"] else "."
        if validation := record.get("cross_validation"):
            text = " ".join([text, *accuracy_sentences(validation), epistatic_sentence(validation)]).rstrip()
        return text

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        samples = self.run.rows("predictions.tsv", trait, MAX_SAMPLES)
        _show_samples(page, prefix, trait, samples)
        _show_extremes(page, samples)
        if self.run.has("folds.tsv"):
            _show_folds(page, self.run.rows("folds.tsv", trait, _SHOWN_FOLDS + 1))
        if self.run.has("effects.tsv"):
            _show_effects(page, prefix, self.run.chunks("effects.tsv", trait, _EFFECT_COLUMNS))

    def method(self) -> str:
        options = self.options
        if options["effects"]:
            return (
                "The marker effects of an earlier GBLUP were applied. Markers were matched by name, and their alleles "
                "too. A missing marker or call counted as the mean of the earlier genotypes."
            )
        matrix = "a given kinship matrix"
        if options["kinship"] == "auto":
            matrix = "the kinship XX′/m of the markers X, centred over all the samples"
        text = (
            f"Genetic values were predicted by GBLUP, with {matrix}, and with the variances fitted by REML. "
            f"{terms_sentence(self.run)}{trait_sentences(self.run)}{marker_filter_sentence(options)} "
            "A reliability was 1 less the prediction error's share of the sample's genetic variance."
        )
        if options["kinship"] == "auto" and not options["plain"]:
            text += " Both included the variance of the markers at which the sample had no call."
        if self.run.record.get("choices", {}).get("no_matrix"):
            text += " The equations were solved by iteration, and the errors were estimated from simulated traits."
        if options["folds"] or options["fold_by"]:
            folds = f"each of {options['folds']} random folds"
            if options["fold_by"]:
                folds = f"each level of {options['fold_by']}"
            text += f" In cross-validation {folds} was held out, and the variances and effects were fitted again."
        if any("epistatic" in record.get("cross_validation", {}) for record in self.run.traits.values()):
            text += (
                " The epistatic kinship was the kinship's elementwise square, and was tested by its likelihood ratio."
            )
        return text


def _show_samples(page: ReportPage, prefix: str, trait: str, samples: pd.DataFrame) -> None:
    is_trained = samples["observed"].notna().any()
    figure, axes = panels(3 if is_trained else 1)
    draw_histogram(axes[0], samples["predicted"])
    axes[0].set(xlabel=f"Predicted {short_label(trait)}", ylabel="Samples")
    caption = "The predictions."
    if is_trained:
        is_validated = "held_out" in samples
        x = samples["held_out" if is_validated else "predicted"]
        axes[1].plot(x, samples["observed"], **DOTS)
        axes[1].axline((x.mean(), x.mean()), slope=1, color=GREY, lw=0.8)
        axes[1].set(xlabel="Predicted from the other folds" if is_validated else "Fitted", ylabel="Observed")
        _draw_reliabilities(axes[2], samples)
        if not is_validated:
            caption += (
                " A fitted value has seen the sample's own trait, so the middle panel does not show the accuracy."
            )
        caption += " Reliabilities are blue for the samples that have the trait, and orange for the others."
    page.figure(figure, f"{prefix} predictions", caption)


def _draw_reliabilities(axes: Axes, samples: pd.DataFrame) -> None:
    has_trait = samples["observed"].notna()
    axes.plot(samples["gebv"][has_trait], samples["reliability"][has_trait], **DOTS)
    axes.plot(samples["gebv"][~has_trait], samples["reliability"][~has_trait], **DOTS | {"color": ORANGE, "alpha": 0.9})
    axes.set(xlabel="Genetic value", ylabel="Reliability", ylim=(-0.02, 1.02))


def _show_extremes(page: ReportPage, samples: pd.DataFrame) -> None:
    ranked = extremes(samples, ["gebv"], _SHOWN_ROWS)
    note = "The highest values and the lowest. predictions.tsv has them all." if len(ranked) < len(samples) else ""
    columns = {
        "Sample": sample_names(ranked),
        "Observed": number_cells(ranked["observed"], ".5g"),
        "Predicted": number_cells(ranked["predicted"], ".5g"),
        "Genetic value": number_cells(ranked["gebv"], ".4g"),
        "se": number_cells(ranked["se"]),
        "Reliability": number_cells(ranked["reliability"], ".2f"),
    }
    page.table(columns, note)


def _show_folds(page: ReportPage, folds: pd.DataFrame) -> None:
    shown = folds[:_SHOWN_FOLDS]
    columns = {
        "Fold": list(shown["fold"]),
        "Samples": number_cells(shown["n"], ",.0f"),
        "r": number_cells(shown["r"], ".3f"),
        "Slope": number_cells(shown["slope"], ".2f"),
        "r with the epistatic kinship": number_cells(shown["r_epistatic"], ".3f"),
        "Heritability without the fold": number_cells(shown["heritability"], ".2f"),
    }
    page.table(columns, f"The first {_SHOWN_FOLDS} folds." if len(folds) > _SHOWN_FOLDS else "")


def _show_effects(page: ReportPage, prefix: str, chunks: Iterator[pd.DataFrame]) -> None:
    """Fixed loci would dwarf the others, and are only marked."""
    markers = next(chunks)
    for chunk in chunks:
        markers = _largest_effects(pd.concat([markers, chunk]))
    genome = GenomeAxis(markers)
    places, chromosome_numbers = genome.locate(markers)
    is_fixed = markers["fixed"].to_numpy() > 0
    effects = markers["effect"].mask(is_fixed, 0)
    figure, axes = one_plot(height=2.0)
    axes.scatter(places, effects, s=4, lw=0, c=chromosome_colours(chromosome_numbers), rasterized=True)
    for place in places[is_fixed]:
        axes.axvline(place, color=RED, lw=0.6)
    axes.set_ylabel("Effect of one copy")
    genome.label(axes)
    caption = "The markers' effects. Linked markers share a locus's effect between them."
    if len(markers) >= _DRAWN_EFFECTS:
        caption += f" Only the {_DRAWN_EFFECTS:,} largest are drawn."
    if is_fixed.any():
        caption += " Red lines mark the loci of --condition."
    page.figure(figure, f"{prefix} effects", caption)


def _largest_effects(markers: pd.DataFrame) -> pd.DataFrame:
    """The fixed loci count as the largest."""
    return markers.assign(size=markers["effect"].abs()).nlargest(_DRAWN_EFFECTS, ["fixed", "size"])
