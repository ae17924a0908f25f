"""Calls in letters, as HapMap and every other table has them: A/H/B, AG, A/G, AAGG, IUPAC and TASSEL's indel codes.

A table's letters are either bases or parents. Among bases, a marker's alleles are the two commonest in its calls, and
the later of them in the alphabet is counted. Parents, as in A/H/B, are the same two at every marker, and the later is
counted too. A call with a third allele, or with one that is not known, is missing.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..genotypes import CALLS, Coding, dosage_coding
from . import text

Call = tuple[str, ...]  # a call's alleles, in order of the alphabet; a missing call has none

IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
HETEROZYGOTE = "H"  # the heterozygote of whichever two alleles the marker has
INDEL_HETEROZYGOTE = "0"  # TASSEL's code for any heterozygote with an insertion or a deletion
INSERTION = "+"
DELETION = "-"  # at a marker that is no indel, it stands for a missing call
MAX_PLOIDY = 12
_BASES = re.compile(r"[ACGT]+|[DI+-]|INS|DEL")
_NOT_KNOWN = frozenset("NUZ0.?-")  # each stands for an allele that is not known
_NO_CALL = (text.MISSING - {"-", "--"}) | {
    *("nc", "nocall", "no call", "failed", "missing", "-9"),
    *("uncallable", "bad", "dupe", "ntc", "over", "short", "undetermined", "invalid"),  # of KASP and TaqMan
}
_RARE = 0.02  # calls of a length that is rarer than this are slips, and do not set the ploidy
_SEPARATOR = re.compile(r"\s*[/|: ]\s*")
_PARTLY_KNOWN = ("C", "D")  # R/qtl's "not AA" and "not BB"
_UNNAMED = ""  # the allele that only heterozygotes show


def _split(cell: str) -> list[str]:
    """The alleles as they are written, in capitals."""
    cell = cell.strip()
    if cell.lower() in _NO_CALL:
        return []
    parts = _SEPARATOR.split(cell.upper())
    return parts if len(parts) > 1 else list(parts[0])


def looks_like_call(cell: str) -> bool:
    """Whether a word could be a call of some table."""
    alleles = _split(cell)
    if BASES.call(cell) is not None:
        return True
    is_short = len(alleles) <= MAX_PLOIDY and len(set(alleles)) <= 2 and all(len(allele) == 1 for allele in alleles)
    are_numbered = bool(_SEPARATOR.search(cell.strip())) or (len(alleles) == 2 and set(alleles) <= {"1", "2"})
    return is_short and ("".join(alleles).isalpha() or are_numbered)


@dataclass(frozen=True)
class Letters:
    """What a table's letters mean: bases or, if there are `parents`, the other and the counted parent of a cross."""

    ploidy: int = 2
    parents: tuple[str, str] | None = None

    @classmethod
    def of(cls, cells: Mapping[str, int]) -> "Letters":
        """The reading that fits a table's cells, given how often each occurs. `call` finds any that it does not fit."""
        written: Counter[Call] = Counter()
        for cell, times in cells.items():
            written[tuple(_split(cell))] += times
        called = {alleles: times for alleles, times in written.items() if not _NOT_KNOWN.issuperset(alleles)}
        share_of_n = written[("N",)] / max(written.total(), 1)
        return cls(_ploidy(called), _parents(called, share_of_n))

    @property
    def coding(self) -> Coding:
        return CALLS if self.ploidy == 2 else dosage_coding(0, self.ploidy)

    @property
    def note(self) -> str:
        if self.parents:
            return f"the calls are letters for two parents, and {self.parents[1]} is counted."
        return "the calls are bases. Of a marker's two alleles, the later in the alphabet is counted."

    def call(self, cell: str) -> Call | None:
        """The call in a cell, or None if it is no call.

        A call that is shorter than the ploidy is repeated, so among tetraploids A is AAAA and AG is AAGG.
        """
        alleles = _split(cell)
        if len(alleles) == 1 and alleles[0] == HETEROZYGOTE:
            return (HETEROZYGOTE,)
        if len(alleles) == 1 and not self.parents:
            if alleles[0] == INDEL_HETEROZYGOTE:
                return (INDEL_HETEROZYGOTE,)
            alleles = list(IUPAC.get(alleles[0], alleles[0]))
        non_alleles = [allele for allele in alleles if not self._is_allele(allele)]
        if not all(map(self._is_not_known, non_alleles)) or len(alleles) > MAX_PLOIDY:
            return None
        if non_alleles or not alleles:
            return ()
        if self.ploidy % len(alleles):
            return () if set(alleles) == {DELETION} else None
        return tuple(sorted(alleles * (self.ploidy // len(alleles))))

    def _is_allele(self, allele: str) -> bool:
        return allele in self.parents if self.parents else bool(_BASES.fullmatch(allele))

    def _is_not_known(self, allele: str) -> bool:
        """Among parents, X is a heterozygote to some programs and missing to others, so it is no call."""
        if not self.parents:
            return allele in _NOT_KNOWN or allele == "X"
        is_third_allele = allele.isdecimal() and self.parents[0].isdecimal()
        return allele in _NOT_KNOWN or is_third_allele or (self.parents == ("A", "B") and allele in _PARTLY_KNOWN)


def _ploidy(called: Mapping[Call, int]) -> int:
    """The length of the longest calls that are not rare, and at least 2. `called` says how often each call occurs."""
    n_by_length: Counter[int] = Counter()
    for alleles, times in called.items():
        n_by_length[len(alleles)] += times
    least = _RARE * n_by_length.total()
    usual_lengths = [length for length, times in n_by_length.items() if times >= least and length <= MAX_PLOIDY]
    return max([2, *usual_lengths])


def _parents(called: Mapping[Call, int], share_of_n: float) -> tuple[str, str] | None:
    """The letters of a cross's two parents, or None if the letters are bases.

    `called` says how often each call occurs, and `share_of_n` is the share of the table's cells that are N.
    """
    n_calls_with: Counter[str] = Counter()
    for alleles, times in called.items():
        if alleles != (HETEROZYGOTE,):
            n_calls_with.update(dict.fromkeys(alleles, times))
    has_h = (HETEROZYGOTE,) in called
    letters = set(n_calls_with) - _NOT_KNOWN

    if letters and all(map(str.isdecimal, letters)):
        return ("0", "1") if n_calls_with["0"] or "2" not in letters else ("1", "2")
    # N is a parent too if it is in calls such as BN, or is too common to mark a missing call.
    if letters == {"B"} and (n_calls_with["N"] or share_of_n > 0.2):
        return "B", "N"
    if letters <= {"A", "B"} and (has_h or "B" in letters):
        return "A", "B"
    if {"A", "B"} <= letters <= {"A", "B", *_PARTLY_KNOWN} and has_h:
        return "A", "B"
    return _commonest_as_parents(letters, n_calls_with)


def _commonest_as_parents(letters: set[str], n_calls_with: Counter[str]) -> tuple[str, str] | None:
    """The two commonest letters, if they are not both bases and any other letters look like slips."""
    by_frequency = sorted(letters, key=lambda letter: (-n_calls_with[letter], letter))
    commonest = sorted(by_frequency[:2])
    if len(commonest) < 2 or all(_BASES.fullmatch(letter) for letter in commonest):
        return None
    parents = (commonest[0], commonest[1])
    if len(letters) == 2:
        return parents
    are_not_iupac = any(BASES.call(letter) is None for letter in commonest)
    others_are_rare = sum(n_calls_with[letter] for letter in by_frequency[2:]) < _RARE * n_calls_with.total()
    if are_not_iupac and (others_are_rare or len(letters) == 3):
        return parents
    return None


BASES = Letters()


class Decoded(NamedTuple):
    rows: np.ndarray  # packed in the letters' coding
    effect_alleles: list[str]
    other_alleles: list[str]


class Decoder:
    """Counts alleles in a matrix of markers x samples whose entries are places in a list of distinct calls."""

    def __init__(self, letters: Letters, calls: Sequence[Call]) -> None:
        self._letters = letters
        named = {allele for call in calls if len(call) > 1 for allele in call}
        self._alleles = sorted({*named, *(letters.parents or (INSERTION, DELETION))})
        self._alleles.append(_UNNAMED)
        self._names = np.array(self._alleles, object)
        self._is_indel_allele = np.isin(self._alleles, (INSERTION, DELETION))
        # Calls x alleles: the copies of each allele in each call. The codes H and 0 name no allele.
        copies = [[call.count(allele) if len(call) > 1 else 0 for allele in self._alleles] for call in calls]
        self._copies = np.array(copies, float)
        # Calls x 3: whether each is H, is 0, or has a dash beside another allele.
        self._kinds = np.array(
            [
                [call == (HETEROZYGOTE,), call == (INDEL_HETEROZYGOTE,), 0 < call.count(DELETION) < len(call)]
                for call in calls
            ],
            float,
        )

    def decode(self, calls: np.ndarray, declared: Sequence[str], are_ordered: bool = False) -> Decoded:
        """Pack `calls`, which is markers x samples, and name each marker's two alleles.

        `declared` has each marker's alleles as a table lists them, such as "A/-", or an empty text. Such lists are
        often wrong, so they serve only to tell an indel. But if they `are_ordered`, the second allele is counted.
        """
        n_markers = len(calls)
        n_calls = len(self._copies)
        places = calls.astype(np.intp)  # these become flat places in a table of markers x distinct calls
        places += n_calls * np.arange(n_markers)[:, None]
        if self._letters.parents:
            pairs = np.tile([self._alleles.index(parent) for parent in self._letters.parents], (n_markers, 1))
        else:
            counts = np.bincount(places.ravel(), minlength=n_markers * n_calls).reshape(n_markers, n_calls)
            pairs = self._commonest(counts.astype(float), declared)
        if are_ordered:
            pairs = self._as_declared(pairs, declared)
        names = self._names[pairs]
        rows = self._letters.coding.pack(self._codes(pairs).take(places))
        return Decoded(rows, names[:, 1].tolist(), names[:, 0].tolist())

    def _codes(self, pairs: np.ndarray) -> np.ndarray:
        """Markers x calls: the code of each call, given each marker's other allele and its counted one."""
        coding = self._letters.coding
        ploidy = self._letters.ploidy
        # The codes are worked out once for each distinct pair of alleles.
        distinct, pair_of_marker = np.unique(pairs[:, 0] * len(self._alleles) + pairs[:, 1], return_inverse=True)
        other, effect = np.divmod(distinct, len(self._alleles))
        effect_copies = self._copies.T[effect]
        has_no_third_allele = effect_copies + self._copies.T[other] == ploidy
        codes = np.where(has_no_third_allele, effect_copies / coding.scale, coding.missing)
        is_indel = self._is_indel_allele[other] | self._is_indel_allele[effect]
        is_h, is_zero, _ = self._kinds.T > 0
        codes[is_h | (is_indel[:, None] & is_zero)] = coding.top / 2
        return np.rint(codes).astype(np.uint8 if coding.bits == CALLS.bits else np.uint16)[pair_of_marker]

    def _commonest(self, counts: np.ndarray, declared: Sequence[str]) -> np.ndarray:
        """Markers x 2: the places of the other allele and of the counted one. A marker's only allele is counted.

        `counts`, which is markers x distinct calls, says how many samples have each call.
        """
        insertion, deletion, unnamed = map(self._alleles.index, (INSERTION, DELETION, _UNNAMED))
        copies = counts @ self._copies  # markers x alleles
        has_h, has_zero, has_half_dash = (counts @ self._kinds).T > 0
        texts, text_of_marker = _distinct(declared)
        is_declared = np.array([bool(listed.strip("-/ ")) for listed in texts])[text_of_marker]
        is_indel = (
            is_declared & np.array([DELETION in listed or INSERTION in listed for listed in texts])[text_of_marker]
        )
        is_indel |= copies[:, insertion] > 0
        # One base, with dashes and heterozygotes of the two, is an indel even if nothing says so.
        shows_indel = has_zero | (~is_declared & has_half_dash)
        is_indel |= shows_indel & (copies[:, deletion] > 0) & (np.count_nonzero(copies, axis=1) <= 2)
        copies[~is_indel, deletion] = 0
        # A heterozygote's code names no allele. These fractions supply one only where the calls show too few.
        copies[is_indel & has_zero, deletion] += 0.5
        copies[is_indel & has_zero, insertion] += 0.25
        commonest = np.argsort(-copies, axis=1, kind="stable")[:, :2]
        is_seen = np.take_along_axis(copies, commonest, axis=1) > 0
        pairs = np.sort(np.where(is_seen, commonest, unnamed), axis=1)
        has_one_allele = ~is_seen[:, 1] & ~has_h
        pairs[has_one_allele] = pairs[has_one_allele, ::-1]
        return pairs

    def _as_declared(self, pairs: np.ndarray, declared: Sequence[str]) -> np.ndarray:
        """Markers x 2: the declared alleles where a marker's calls fit them, and its entry in `pairs` elsewhere."""
        places = {allele: place for place, allele in enumerate(self._alleles)}
        unnamed = places[_UNNAMED]
        texts, text_of_marker = _distinct(declared)
        declared_pairs = []
        for listed in texts:
            other, _, effect = listed.partition("/")
            declared_pairs.append([places.get(other, -1), places.get(effect, -1)])
        wanted = np.array(declared_pairs)[text_of_marker]
        is_among = (pairs == wanted) | (pairs == wanted[:, ::-1]) | (pairs == unnamed)
        fits = (is_among & (wanted >= 0)).all(axis=1)
        return np.where(fits[:, None], wanted, pairs)


def _distinct(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and the place of each text among those."""
    places = {entry: place for place, entry in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))


def decode_cells(
    letters: Letters, cells: Sequence[str], places: np.ndarray, declared: Sequence[str], are_ordered: bool = False
) -> Decoded:
    """Decode a matrix of markers x samples whose entries are places among some cells, all of which are calls."""
    return Decoder(letters, [letters.call(cell) or () for cell in cells]).decode(places, declared, are_ordered)
