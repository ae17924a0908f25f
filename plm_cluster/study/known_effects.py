"""The marker effects of an earlier prediction, matched to other genotypes by the markers' names and alleles."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, count, some
from ..results import finished_record, finished_table, named_traits
from ..store import Store
from ..tsv import as_name
from .named import places_of

EFFECTS = "effects.tsv"
SAME, SWAPPED, NOT_FOUND, NOT_UNIQUE, NOT_CHOSEN, OTHER_ALLELES, STRAND_UNKNOWN = range(7)
WHY_UNUSED = {
    NOT_FOUND: "not in these genotypes",
    NOT_UNIQUE: "with a name that is not unique",
    NOT_CHOSEN: "left out by the filters",
    OTHER_ALLELES: "with other alleles",
    STRAND_UNKNOWN: "A/T or C/G, whose strand cannot be told",
}
_COLUMNS = "trait", "marker", "effect_allele", "other_allele", "mean", "effect"
_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A", "": ""}
_MOST_FLIPPED = 0.01  # the share of the markers that may be on the other strand, before A/T and C/G are in doubt
_Alleles = tuple[str, str]  # the counted one and the other. One that is not known is empty.


class MatchedEffects(NamedTuple):
    """`indices` rise, and have an effect and a centre each, for the dosages as these genotypes count them."""

    indices: np.ndarray
    effects: np.ndarray
    centres: np.ndarray
    outcomes: np.ndarray  # of all the known markers: SAME, SWAPPED, or why it is not used
    n_flipped: int  # that are written for the other strand
    share: float  # of the effects' weight, Σ effect² p (1 - p), in the markers that are used
    has_alleles: bool


class KnownEffects:
    """The folder of a finished `plm predict`."""

    def __init__(self, folder: Path, named: tuple[str, ...]) -> None:
        self.folder = folder
        self.record = finished_record(folder, "predict")
        known = list(self.record["traits"])
        self.traits = named_traits(named, known, folder) or known
        table = finished_table(folder, "predict", EFFECTS, _COLUMNS)
        self._by_trait = {as_name(str(trait)): rows for trait, rows in table.groupby("trait")}

    def matched(self, trait: str, store: Store, chosen: np.ndarray) -> MatchedEffects:
        """`chosen` has the indices of the markers that may be used."""
        low, high = self._common_range(store)
        rows = self._by_trait[trait]
        names = list(map(as_name, rows["marker"]))
        indices, outcomes = _places(names, store, chosen)
        found = np.flatnonzero(outcomes == SAME)
        known_alleles = _alleles_of(rows.iloc[found])
        distinct, places = np.unique(indices[found], return_inverse=True)
        markers = store.markers(distinct).take(places)
        new_alleles = [(a.upper(), b.upper()) for a, b in zip(markers.effect_allele, markers.other_allele, strict=True)]
        has_alleles = any(map(any, known_alleles))
        if len(found) and has_alleles != any(map(any, new_alleles)):
            unnamed = "these genotypes" if has_alleles else f"the genotypes of {self.folder}"
            raise InputError(
                f"The alleles of {unnamed} have no names, so it cannot be told which allele each effect belongs to. "
                "Use files that name them, such as VCF or HapMap, or predict from one file with all the samples."
            )
        outcomes[found], n_flipped = _orientations(known_alleles, new_alleles)

        effects = rows["effect"].to_numpy(float)
        means = rows["mean"].to_numpy(float)
        weights = effects**2 * (means - low) * (high - means)
        is_used = outcomes <= SWAPPED
        share = float(weights[is_used].sum() / weights.sum()) if weights.sum() > 0 else float(is_used.mean())
        is_swapped = outcomes == SWAPPED
        used = np.flatnonzero(is_used)[np.argsort(indices[is_used])]
        effects = np.where(is_swapped, -effects, effects)[used]
        centres = np.where(is_swapped, low + high - means, means)[used]
        matched = MatchedEffects(indices[used], effects, centres, outcomes, n_flipped, share, has_alleles)
        if share < 0.5:
            raise InputError(
                f"The markers that match have only {share:.0%} of the effects of {trait}. {unused_text(matched)} "
                f"{self.folder} has {some(names, 3)}; these genotypes have {some(store.texts('name', 0), 3)}. "
                "Train on the markers that both have, with --extract."
            )
        return matched

    def _common_range(self, store: Store) -> tuple[int, int]:
        low, high = map(round, self.record["dosage_range"])
        new_low = round(store.coding.low)
        new_high = round(store.coding.high)
        if (low, high) != (new_low, new_high):
            raise InputError(
                f"The effects in {self.folder} are for dosages from {low} to {high}, and these genotypes run from "
                f"{new_low} to {new_high}. Code them alike."
            )
        return low, high


def no_effects(folder: Path) -> InputError:
    return InputError(f"{folder} has no {EFFECTS}. Give the folder of a run with --pheno, and with no --kinship.")


def unused_text(matched: MatchedEffects) -> str:
    """A sentence on the known markers that are not used, or nothing."""
    counts = np.bincount(matched.outcomes, minlength=STRAND_UNKNOWN + 1)
    reasons = [
        f"{count(int(counts[outcome]), 'marker')} {why}" for outcome, why in WHY_UNUSED.items() if counts[outcome]
    ]
    return f"Not used: {'; '.join(reasons)}." if reasons else ""


def _places(names: list[str], store: Store, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each known marker's index in the store; and SAME if it has one that may be used, or else why not."""
    places = places_of(names, store)
    repeats = Counter(names)
    indices = np.array([places[name][0] if places[name] else -1 for name in names])
    outcomes = np.where(np.isin(indices, chosen), SAME, NOT_CHOSEN)
    outcomes[[repeats[name] > 1 or len(places[name]) > 1 for name in names]] = NOT_UNIQUE
    outcomes[indices < 0] = NOT_FOUND
    return indices, outcomes


def _alleles_of(rows: pd.DataFrame) -> list[_Alleles]:
    counted, other = (rows[column].replace("NA", "").map(as_name) for column in ("effect_allele", "other_allele"))
    return [(first.upper(), second.upper()) for first, second in zip(counted, other, strict=True)]


def _orientations(known: list[_Alleles], new: list[_Alleles]) -> tuple[np.ndarray, int]:
    """Each marker's outcome, and the number of those that match only on the other strand."""
    outcomes = np.array(list(map(_orientation, known, new)), int)
    flipped = np.array(
        [_orientation(first, _on_other_strand(second)) for first, second in zip(known, new, strict=True)], int
    )
    is_flipped = (outcomes == OTHER_ALLELES) & (flipped != OTHER_ALLELES)
    if is_flipped.sum() <= _MOST_FLIPPED * len(known):  # so few are likelier to be other variants
        return outcomes, 0
    outcomes[is_flipped] = flipped[is_flipped]
    outcomes[[set(alleles) in ({"A", "T"}, {"C", "G"}) for alleles in known]] = STRAND_UNKNOWN
    return outcomes, int(is_flipped.sum())


def _orientation(known: _Alleles, new: _Alleles) -> int:
    """A marker that does not vary in a file may have only one of its alleles named there."""
    if known == new:
        return SAME
    for outcome, order in (SAME, new), (SWAPPED, new[::-1]):
        named = [(first, second) for first, second in zip(known, order, strict=True) if first and second]
        if named and all(first == second for first, second in named):
            return outcome
    return OTHER_ALLELES


def _on_other_strand(alleles: _Alleles) -> _Alleles:
    return _COMPLEMENTS.get(alleles[0], "?"), _COMPLEMENTS.get(alleles[1], "?")
