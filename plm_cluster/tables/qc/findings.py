"""What the log and run.json say of a review."""

import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import count
from ...log import Log
from ...methods.closest import MOST_ALL_PAIRS
from ...options.base import flag
from ...study.chromosomes import Inheritance
from ...study.samples import ChosenSamples
from ...study.study import Study
from ..labels import marker_columns
from .review import FEW_COPIES, OF_WHOLE_GENOME, Review

_NAMED = 5


class Findings:
    """Each finding is a sentence or two. `labels` name the analysed samples."""

    def __init__(self, study: Study[ChosenSamples], review: Review, labels: Sequence[str]) -> None:
        self._study = study
        self._review = review
        self._labels = labels
        self._population = self._population_text()
        self._of_samples = [*self._missing_samples(), *self._unusual_het(), *self._duplicates()]
        self._of_samples += [*self._small_part(), *self._sexes()]
        self._of_markers = list(self._doubtful_markers())

    def report(self, remove_path: Path | None, log: Log) -> None:
        review = self._review
        log.say(f"\n{self._population}")
        for noun, findings in ("sample", self._of_samples), ("marker", self._of_markers):
            log.say(f"\n{noun.title()}s:" if findings else f"\nNo {noun} stands out.")
            for finding in findings:
                log.say(f"- {finding}")
        if notes := list(self._notes()):
            log.say("\n".join(["", *notes]))
        words = [word for option, limit in review.filters.items() for word in (flag(option), f"{limit:g}")]
        if review.is_listed.any() and remove_path:
            words += ["--remove", str(remove_path)]
        if words:
            log.say(f"\nTo leave out what stands out, give any analysis or `plm convert`:\n  {shlex.join(words)}")

    def record(self) -> dict[str, Any]:
        review = self._review
        population = review.population
        limits = {
            "max_sample_missing": review.max_sample_missing,
            "least_inbreeding": review.least_inbreeding,
            "most_inbreeding": review.most_inbreeding,
            "duplicate_ibs": review.least_ibs,
            "max_missing": review.max_missing,
            "max_het": population.max_het,
            "hwe": population.hwe,
        }
        return {
            "population": population.kind,
            "inbreeding": _known(population.inbreeding),
            "hwe_inflation": _known(population.inflation),
            "sex_chrom": review.sexes.chromosome if review.sexes else None,
            "markers_compared": review.census.n_compared,
            "typical_ibs": review.census.typical_ibs,
            "limits": {name: _known(limit) for name, limit in limits.items()},
            "samples_flagged": {word: int(flags.sum()) for word, flags in review.sample_flags.items()},
            "markers_flagged": {word: int(flags.sum()) for word, flags in review.marker_flags.items()},
            "samples_to_remove": int(review.is_listed.sum()),
            "filters": review.filters,
            "findings": [self._population, *self._of_samples, *self._of_markers],
        }

    def _population_text(self) -> str:
        population = self._review.population
        median = f"the markers' median inbreeding is F = {round(population.inbreeding, 2) + 0:.2f}"
        if population.kind == "inbred":
            return f"The samples are inbred: {median}. So heterozygotes are suspect, and --hwe does not apply."
        if population.kind == "outbred":
            return f"The samples are outbred, in the proportions of random mating: {median}."
        if population.kind == "subdivided":
            return (
                f"The samples are from subpopulations, or partly inbred: {median}. So a good marker may have few "
                "heterozygotes, and --hwe does not apply."
            )
        if population.kind == "uneven":
            so = "So only a far smaller p than usual is suspect." if population.hwe else "So --hwe does not apply."
            return (
                f"The samples are outbred, but from families, subpopulations or a cross: {median}, and their "
                f"Hardy-Weinberg χ² are inflated {population.inflation:.1f} times. {so}"
            )
        if self._study.store.coding.ploidy > 2:
            return "The samples are polyploid, so their heterozygotes are counted and not judged."
        return "The samples or the common autosomal markers are too few for the heterozygotes to be judged."

    def _missing_samples(self) -> Iterator[str]:
        review = self._review
        missing = review.census.samples.missing
        if len(worst := _worst(review.sample_flags["missing"], missing)):
            yield (
                f"Over {review.max_sample_missing:.0%} of the calls are missing in {count(len(worst), 'sample')}, "
                f"against a median of {np.median(missing):.1%}: {self._samples_with(worst, missing)}."
            )

    def _unusual_het(self) -> Iterator[str]:
        review = self._review
        het = review.census.samples.het
        high_cause = "an outcross or mixed seed" if review.population.kind == "inbred" else "a mixture of DNA"
        kinds = ("high_het", het, "high", high_cause), ("low_het", -het, "low", "inbreeding or poor DNA")
        for word, badness, how, cause in kinds:
            if len(worst := _worst(review.sample_flags[word], badness)):
                yield (
                    f"Heterozygosity is {how} in {count(len(worst), 'sample')}, as from {cause}, against a median of "
                    f"{np.nanmedian(het):.1%}: {self._samples_with(worst, het)}."
                )

    def _duplicates(self) -> Iterator[str]:
        review = self._review
        census = review.census
        if not review.can_tell_apart:
            yield (
                f"Of {review.n_samples:,} samples, {review.n_duplicated:,} are nearly the same as another. They are "
                "clones or repeats, or these markers are too few to tell them apart, so none is flagged for it."
            )
        elif len(review.pairs):
            ibs = census.closest.ibs[review.pairs].min(axis=1)
            named = [
                f"{' and '.join(self._labels[sample] for sample in review.pairs[pair])} ({ibs[pair]:.1%})"
                for pair in np.argsort(-ibs, kind="stable")[:_NAMED]
            ]
            yield (
                f"There {'is' if len(ibs) == 1 else 'are'} {count(len(ibs), 'pair')} of near duplicates, where two "
                f"samples typically share {census.typical_ibs:.0%} of their alleles: {_listed(named, len(ibs))}."
            )

    def _small_part(self) -> Iterator[str]:
        review = self._review
        if not review.spans_genome and any(review.sample_flags[word].any() for word in OF_WHOLE_GENOME):
            yield (
                "These markers are few, or on one chromosome, so descent may explain a sample's heterozygosity or "
                "its likeness to another. None is listed for --remove on those grounds."
            )

    def _sexes(self) -> Iterator[str]:
        review = self._review
        sex_linked_het = review.census.samples.sex_linked_het
        if review.sexes and len(worst := _worst(review.sample_flags["sex"], sex_linked_het)):
            yield (
                f"The recorded sex of {count(len(worst), 'sample')} does not fit the heterozygosity on chromosome "
                f"{review.sexes.chromosome}, as when samples are swapped: {self._samples_with(worst, sex_linked_het)}."
            )

    def _doubtful_markers(self) -> Iterator[str]:
        review = self._review
        population = review.population
        markers = review.census.markers
        if len(worst := _worst(review.marker_flags["missing"], review.marker_missing)):
            yield (
                f"Over {review.max_missing:.0%} of the calls are missing at {count(len(worst), 'marker')}: "
                f"{self._markers_with(worst, review.marker_missing)}."
            )
        if len(worst := _worst(review.marker_flags["het"], markers.het)):
            yield (
                f"Over {population.max_het:.0%} of the calls are heterozygous at {count(len(worst), 'marker')}, as "
                f"when two loci are read as one: {self._markers_with(worst, markers.het)}."
            )
        if len(worst := _worst(review.marker_flags["hwe"], markers.hwe_scores)):
            yield (
                f"The Hardy-Weinberg p is under {population.hwe:g} at {count(len(worst), 'marker')}, here with their "
                f"heterozygosity: {self._markers_with(worst, markers.het)}."
            )

    def _notes(self) -> Iterator[str]:
        review = self._review
        markers = review.census.markers
        n_constant = int(review.is_constant.sum())
        if n_few := int((review.minor_copies < FEW_COPIES).sum()):
            constant = f", and none at {n_constant:,} of those" if n_constant and n_few > 1 else ""
            yield (
                f"The minor allele has fewer than {FEW_COPIES} copies at {count(n_few, 'marker')}{constant}. "
                f"Such markers can show little, and --min-mac {FEW_COPIES} leaves them out."
            )
        if review.sexes and review.sexes.is_inferred:
            yield f"No recorded sexes fit chromosome {review.sexes.chromosome}. x_sex has the sexes that it gives."
        elif review.sexes and not review.sample_flags["sex"].any():
            yield f"No sample's recorded sex conflicts with chromosome {review.sexes.chromosome}."
        if "max_missing" in review.filters and (markers.inheritance == Inheritance.ONE_SEX).any():
            yield "--max-missing would also leave out the markers that only one sex has."
        if review.census.n_compared < len(markers.index):
            yield f"The samples were compared at {review.census.n_compared:,} common markers, evenly spread."
        if review.n_samples > MOST_ALL_PAIRS:
            yield (
                f"With over {MOST_ALL_PAIRS:,} samples, each was compared only with those that are most likely to be "
                "its duplicates. So `closest` may miss a relative."
            )

    def _samples_with(self, places: np.ndarray, shares: np.ndarray) -> str:
        return _listed([f"{self._labels[place]} ({shares[place]:.1%})" for place in places[:_NAMED]], len(places))

    def _markers_with(self, places: np.ndarray, shares: np.ndarray) -> str:
        first = places[:_NAMED]
        names = marker_columns(self._study.store, None, self._review.census.markers.index[first])["marker"]
        return _listed([f"{name} ({share:.0%})" for name, share in zip(names, shares[first], strict=True)], len(places))


def _worst(is_flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    """The places of the flagged, with the worst first."""
    places = np.flatnonzero(is_flagged)
    return places[np.argsort(-badness[places], kind="stable")]


def _listed(first_few: list[str], total: int) -> str:
    others = f" and {total - len(first_few):,} more" if total > len(first_few) else ""
    return ", ".join(first_few) + others


def _known(value: float) -> float | None:
    return value if math.isfinite(value) else None
