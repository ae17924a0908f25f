"""Warnings for hits that `qc` would flag, or that rest on few samples.

They read the hits and a few hundred other markers, and make no pass.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..engine.rounded import classes_of_codes
from ..errors import some
from ..log import Log
from ..methods.genotype_counts import COMMON, Proportions, expected_heterozygosity, heterozygosity, minor_frequency
from ..methods.population import PopulationKind, most_missing
from ..models.design import Design
from ..remembering import last_remembered
from ..study.chromosomes import Inheritance, inheritance_of
from ..study.sex_survey import Sexes, SexSurvey
from ..study.structure import even_candidates, scattered_codes
from ..study.study import Study
from ..tsv import p_text
from .labels import marker_columns

MOST_HITS = 100  # that are looked at
_NAMED = 3
_FEW_IN_CLASS = 5
_ENOUGH_COMMON = 200
_ROUND = 128  # candidates that are looked at together
_WORTH_TESTING = 10  # a smaller χ² cannot fail any limit of --hwe


class _Usual(NamedTuple):
    population: PopulationKind
    max_missing: float


class Suspect(NamedTuple):
    marker: str
    why: str
    filter: str  # the option that leaves it out


class Suspects:
    """Both the hits and the population are judged among a trait's samples. Nothing here is collective."""

    def __init__(self, study: Study[Any]) -> None:
        self._store = study.store
        self._map = study.map
        self._tests_dominance = getattr(study.job.options, "coding", "additive") != "additive"
        self._usual = last_remembered(self._survey)

    def warn(self, design: Design, hits: Sequence[int], log: Log) -> None:
        """`hits` are the markers' indices, with the best first."""
        analysed = design.analysed > 0  # with environments, those are counts
        if self._tests_dominance and (rare := self._with_few_in_a_class(analysed, hits)):
            log.warn(
                f"{design.trait}: one of the three genotypes has fewer than {_FEW_IN_CLASS} samples at {some(rare)}, "
                "so the dominance there rests on those. `plm qc` shows any sample with too many heterozygous calls."
            )
        suspects = list(self.among(analysed, hits))
        if not suspects:
            return
        named = [f"{suspect.marker} may be badly genotyped: {suspect.why}." for suspect in suspects[:_NAMED]]
        if len(suspects) > _NAMED:
            named.append(f"So may {some(suspect.marker for suspect in suspects[_NAMED:])}.")
        filters = " ".join(dict.fromkeys(suspect.filter for suspect in suspects))
        log.warn(f"{design.trait}: {' '.join(named)} `plm qc` shows all such markers, and {filters} leaves them out.")

    def among(self, analysed: np.ndarray, hits: Sequence[int]) -> Iterator[Suspect]:
        indices = np.array(list(dict.fromkeys(hits))[:MOST_HITS], np.int64)
        if self._store.is_projected or not len(indices):
            return
        population, max_missing = self._usual(analysed.tobytes())
        classes = self._classes(indices, analysed)
        n_samples = int(analysed.sum())
        n_missing = n_samples - classes.sum(axis=0)
        proportions = Proportions.of(classes, tests_hwe=bool(population.hwe) and _may_fail_hwe(classes))
        fails_het = proportions.fail_het(population.max_het)
        fails_hwe = proportions.fail_hwe(population.hwe)
        for place in np.flatnonzero(fails_het | fails_hwe | (n_missing / n_samples > max_missing)):
            name, chromosome = marker_columns(self._store, self._map, indices[[place]]).loc[0, ["marker", "chrom"]]
            inheritance = inheritance_of(str(chromosome), self._sexes)
            heterozygotes = f"{classes[1, place]:,} of its {n_samples - n_missing[place]:,} calls are heterozygous"
            if fails_het[place]:
                how = "in inbred samples" if population.kind == "inbred" else "which is more than random mating gives"
                yield Suspect(name, f"{heterozygotes}, {how}", f"--max-het {population.max_het:g}")
            elif fails_hwe[place] and inheritance == Inheritance.AUTOSOMAL:
                p = p_text(proportions.hwe_scores[place], 2)
                yield Suspect(name, f"{heterozygotes}, with a Hardy-Weinberg p of {p}", f"--hwe {population.hwe:g}")
            elif n_missing[place] / n_samples > max_missing and inheritance != Inheritance.ONE_SEX:
                why = f"{n_missing[place]:,} of its {n_samples:,} calls are missing"
                yield Suspect(name, why, f"--max-missing {max_missing:g}")

    def _with_few_in_a_class(self, analysed: np.ndarray, hits: Sequence[int]) -> list[str]:
        """Their names. A marker that lacks a class has no dominance to test."""
        indices = np.array(hits[:MOST_HITS], np.int64)
        if not len(indices):
            return []
        smallest = self._classes(indices, analysed).min(axis=0)
        is_few = (smallest > 0) & (smallest < _FEW_IN_CLASS)
        return marker_columns(self._store, self._map, indices)["marker"][is_few].tolist()

    def _survey(self, is_analysed: bytes) -> _Usual:
        """Each round of candidates spans the store. The few that are not autosomal hardly move a median."""
        analysed = np.frombuffer(is_analysed, bool)
        candidates = even_candidates(self._store.n_markers)
        n_rounds = max(len(candidates) // _ROUND, 1)
        classes = np.empty((3, 0), np.int64)
        for start in range(n_rounds):
            classes = np.hstack([classes, self._classes(candidates[start::n_rounds], analysed)])
            if (minor_frequency(classes) >= COMMON).sum() >= _ENOUGH_COMMON:
                break
        population = PopulationKind.of(classes, is_diploid=self._store.coding.ploidy == 2)
        return _Usual(population, most_missing(1 - classes.sum(axis=0) / analysed.sum()))

    def _classes(self, indices: np.ndarray, analysed: np.ndarray) -> np.ndarray:
        """3 x markers."""
        counts = []
        for _, codes in scattered_codes(self._store, indices, np.flatnonzero(analysed)):
            calls = self._class_of_code.take(codes)
            counts.append([np.count_nonzero(calls == number, axis=1) for number in range(3)])
        return np.hstack(counts)

    @cached_property
    def _class_of_code(self) -> np.ndarray:
        return classes_of_codes(self._store.coding)

    @cached_property
    def _sexes(self) -> Sexes | None:
        return SexSurvey(self._store, self._map).any_sexes()


def _may_fail_hwe(classes: np.ndarray) -> bool:
    """By the χ², which spares most runs the loading of the exact test."""
    expected = expected_heterozygosity(classes)
    departures = classes.sum(axis=0) * (heterozygosity(classes) - expected) ** 2
    return bool((departures > _WORTH_TESTING * expected**2).any())
