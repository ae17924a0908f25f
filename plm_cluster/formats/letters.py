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

Call = tuple[str, ...]  # its alleles, in order of the alphabet; none if it is missing

IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
HETEROZYGOTE = "H"  # of whichever two alleles the marker has
INDEL_HETEROZYGOTE = "0"  # TASSEL's code for any heterozygote with an insertion or a deletion
INSERTION = "+"
DELETION = "-"  # at a marker that is no indel, it stands for a missing call
MAX_PLOIDY = 12
_BASES = re.compile(r"[ACGT]+|[DI+-]|INS|DEL")
_NOT_KNOWN = frozenset("NUZ0.?-")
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
    is_short = len(alleles) <= MAX_PLOIDY and len(set(alleles)) <= 2 and all(len(own) == 1 for own in alleles)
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
        lengths: Counter[int] = Counter()
        for alleles, times in called.items():
            lengths[len(alleles)] += times
        usual = [size for size, times in lengths.items() if times >= _RARE * lengths.total() and size <= MAX_PLOIDY]
        return cls(max([2, *usual]), _parents(called, written["N",] / max(written.total(), 1)))

    @property
    def coding(self) -> Coding:
        return CALLS if self.ploidy == 2 else dosage_coding(0, self.ploidy)

    @property
    def note(self) -> str:
        if self.parents:
            return f"the calls are letters for two parents, and {self.parents[1]} is counted."
        return "the calls are bases. Of a marker's two alleles, the later in the alphabet is counted."

    def call(self, cell: str) -> Call | None:
        """None if the cell is no call. A shorter call is repeated up to the ploidy, so A is AA and AG is AAGG."""
        alleles = _split(cell)
        if len(alleles) == 1 and alleles[0] == HETEROZYGOTE:
            return (HETEROZYGOTE,)
        if len(alleles) == 1 and not self.parents:
            if alleles[0] == INDEL_HETEROZYGOTE:
                return (INDEL_HETEROZYGOTE,)
            alleles = list(IUPAC.get(alleles[0], alleles[0]))
        others = [allele for allele in alleles if not self._is_allele(allele)]
        if not all(map(self._is_not_known, others)) or len(alleles) > MAX_PLOIDY:
            return None
        if others or not alleles:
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


def _parents(called: Mapping[Call, int], share_of_n: float) -> tuple[str, str] | None:
    """From a table's calls, and the share of its cells that are N. None if the letters are bases."""
    letters: Counter[str] = Counter()
    for alleles, times in called.items():
        if alleles != (HETEROZYGOTE,):
            letters.update(dict.fromkeys(alleles, times))
    has_h = (HETEROZYGOTE,) in called
    named = set(letters) - _NOT_KNOWN
    if named and all(map(str.isdecimal, named)):
        return ("0", "1") if letters["0"] or "2" not in named else ("1", "2")
    if (named <= {"A", "B"} and (has_h or "B" in named)) or named == {"B"}:
        # N is a parent too if it is in calls such as BN, or is too common to mark a missing call.
        has_n = letters["N"] or share_of_n > 0.2
        return ("B", "N") if named == {"B"} and has_n else ("A", "B")
    if named <= {"A", "B", *_PARTLY_KNOWN} and {"A", "B"} <= named and has_h:
        return "A", "B"
    commonest = sorted(sorted(named, key=lambda letter: (-letters[letter], letter))[:2])
    are_bases = all(_BASES.fullmatch(letter) for letter in commonest)
    are_slips = sum(letters[letter] for letter in named.difference(commonest)) < _RARE * letters.total()
    is_coded_otherwise = any(BASES.call(letter) is None for letter in commonest)
    if (
        len(commonest) == 2
        and not are_bases
        and (len(named) == 2 or (is_coded_otherwise and (are_slips or len(named) == 3)))
    ):
        return commonest[0], commonest[1]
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
        # Calls x alleles.
        self._copies = np.array([[call.count(own) * (len(call) > 1) for own in self._alleles] for call in calls], float)
        # Calls x 3: whether each is H, is 0, or has a dash beside another allele.
        self._kinds = np.array(
            [
                [call == (HETEROZYGOTE,), call == (INDEL_HETEROZYGOTE,), 0 < call.count(DELETION) < len(call)]
                for call in calls
            ],
            float,
        )

    def decode(self, calls: np.ndarray, declared: Sequence[str], are_ordered: bool = False) -> Decoded:
        """`declared` has each marker's alleles as a table lists them, such as "A/-", or nothing.

        They are often wrong, so they only tell an indel. If they `are_ordered`, the second is the one to count.
        """
        n_markers, n_calls = len(calls), len(self._copies)
        places = calls.astype(np.intp)  # in a table of markers x distinct calls
        places += n_calls * np.arange(n_markers)[:, None]
        if self._letters.parents:
            pairs = np.tile([self._alleles.index(own) for own in self._letters.parents], (n_markers, 1))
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
        distinct, of_marker = np.unique(pairs[:, 0] * len(self._alleles) + pairs[:, 1], return_inverse=True)
        other, effect = np.divmod(distinct, len(self._alleles))
        of_effect = self._copies.T[effect]
        codes = np.where(of_effect + self._copies.T[other] == ploidy, of_effect / coding.scale, coding.missing)
        is_indel = self._is_indel_allele[other] | self._is_indel_allele[effect]
        is_h, is_zero, _ = self._kinds.T > 0
        codes[is_h | (is_indel[:, None] & is_zero)] = coding.top / 2
        return np.rint(codes).astype(np.uint8 if coding.bits == CALLS.bits else np.uint16)[of_marker]

    def _commonest(self, counts: np.ndarray, declared: Sequence[str]) -> np.ndarray:
        """Markers x 2: the places of the other allele and of the counted one. A marker's only allele is counted."""
        insertion, deletion, unnamed = map(self._alleles.index, (INSERTION, DELETION, _UNNAMED))
        copies = counts @ self._copies
        has_h, has_zero, has_half_dash = (counts @ self._kinds).T > 0
        texts, of_marker = _distinct(declared)
        is_declared = np.array([bool(own.strip("-/ ")) for own in texts])[of_marker]
        is_indel = is_declared & np.array([DELETION in own or INSERTION in own for own in texts])[of_marker]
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
        """The declared pair of each marker whose calls fit it."""
        places = {allele: place for place, allele in enumerate(self._alleles)}
        unnamed = places[_UNNAMED]
        texts, of_marker = _distinct(declared)
        wanted = np.array([[places.get(allele, -1) for allele in own.partition("/")[::2]] for own in texts])[of_marker]
        is_among = (pairs == wanted) | (pairs == wanted[:, ::-1]) | (pairs == unnamed)
        fits = (is_among & (wanted >= 0)).all(axis=1)
        return np.where(fits[:, None], wanted, pairs)


def _distinct(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and the place of each text among those."""
    places = {own: place for place, own in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))


def decode_cells(
    letters: Letters, cells: Sequence[str], places: np.ndarray, declared: Sequence[str], are_ordered: bool = False
) -> Decoded:
    """Decode a matrix of markers x samples whose entries are places among some cells, all of which are calls."""
    return Decoder(letters, [letters.call(cell) or () for cell in cells]).decode(places, declared, are_ordered)
