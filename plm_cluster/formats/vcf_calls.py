"""From the calls and dosages of VCF and BCF records to a marker for each ALT allele."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count
from ..genotypes import CALLS, Samples
from .map_cells import Site
from .spool import MAX_PLOIDY, Piece, ploidy_facts
from .vcf_dosages import DOSAGE_FIELDS, chosen_field, dosages_of

_PADDING = -1  # these three are codes of BCF
_DOT = 0
_REF = 2
_OVERSHOOT = 0.02  # a rounded dosage may lie this far outside its range, and is then clipped


class VcfRecord(NamedTuple):
    """The genotypes of one line of a VCF, or of one record of a BCF."""

    where: str  # the file and the line, for messages
    site: Site
    alleles: np.ndarray | None  # samples x ploidy, as BCF has them: 2 (allele + 1) + phase, and negative for padding
    dosages: np.ndarray | None  # samples x ALT alleles, if they are to be used
    fact: str  # what the log should count the record as: a key of `spool.FACTS`, or empty


def record_of(where: str, site: Site, variant: Any, wanted: str) -> VcfRecord:
    """Take the calls or dosages from cyvcf2's `variant`. `wanted` is the field to use if there are several."""
    keys = variant.FORMAT
    field = chosen_field(keys, wanted)
    alleles = variant.format("GT", "Integer") if "GT" in keys else None  # six times as fast as `genotype.array()`
    if alleles is not None and alleles.shape[1] > MAX_PLOIDY:
        raise InputError(f"{where}: a call has {alleles.shape[1]:,} alleles, and the limit is {MAX_PLOIDY}.")
    if field is None:
        return VcfRecord(where, site, None, None, "no_field")
    if field == "GT":
        if wanted != "GT":
            fact = "no_ds"
        elif any(dosage_field in keys for dosage_field in DOSAGE_FIELDS):
            fact = "unread"
        else:
            fact = ""
        return VcfRecord(where, site, alleles, None, fact)
    dosages = dosages_of(where, site, variant, field)
    if alleles is None and dosages.ploidy is not None:
        alleles = _calls_of_ploidy(dosages.ploidy)
    return VcfRecord(where, site, alleles, dosages.values, "" if field == wanted else f"by_{field}")


def _calls_of_ploidy(ploidy: np.ndarray) -> np.ndarray:
    """Calls that say nothing but each sample's ploidy: as many REF alleles, or a dot where the ploidy is 0."""
    is_allele = np.arange(max(ploidy.max(), 1)) < ploidy[:, None]
    alleles = np.where(is_allele, _REF, _PADDING).astype(np.int32)
    alleles[ploidy == 0, 0] = _DOT
    return alleles


def pieces(records: Sequence[VcfRecord], samples: Samples) -> list[Piece]:
    """Encode records. Only a call shows the ploidy, so dosages with no call beside them get pieces of their own.

    Such pieces are never scaled to the ploidy of the others.
    """
    runs = itertools.groupby(records, _has_only_dosages)
    return [_piece(list(run), samples, has_ploidy=not only_dosages) for only_dosages, run in runs]


def _has_only_dosages(record: VcfRecord) -> bool:
    return record.dosages is not None and (record.alleles is None or record.alleles.max() < _REF)


class _AlleleCounts(NamedTuple):
    """What the calls of some records hold. Each array is markers x samples, in bytes."""

    copies: np.ndarray  # how many of the call's alleles are the marker's ALT allele
    ploidy: np.ndarray  # how many alleles the call has, or 0 if any of them is missing
    written: np.ndarray  # how many alleles the call has, counting the missing ones


def _piece(records: list[VcfRecord], samples: Samples, has_ploidy: bool) -> Piece:
    facts = Counter(record.fact for record in records)
    counts = _count_alleles(records, samples, facts)
    if counts.ploidy.max() <= 2 and all(record.dosages is None for record in records):
        piece = _piece_of_calls(records, counts)
    else:
        piece = _piece_of_shares(records, counts, samples, has_ploidy)
    piece.facts.update(facts)
    return piece


def _piece_of_calls(records: list[VcfRecord], counts: _AlleleCounts) -> Piece:
    """Encode haploid and diploid calls. The copies are turned into codes in place."""
    highest_ploidy = int(counts.ploidy.max())
    is_haploid = counts.ploidy == 1
    codes = counts.copies
    codes += codes * is_haploid  # a haploid call counts as a homozygote
    codes |= (counts.ploidy == 0) * np.uint8(CALLS.missing)
    piece = Piece.of_calls([record.site for record in records], codes, max(highest_ploidy, 1))
    piece.facts.update(ploidy_facts([highest_ploidy, 1] if is_haploid.any() else [highest_ploidy]))
    return piece


def _piece_of_shares(records: list[VcfRecord], counts: _AlleleCounts, samples: Samples, has_ploidy: bool) -> Piece:
    """Encode dosages or polyploid calls, as the share of a sample's alleles that are the marker's ALT allele."""
    ploidy = counts.ploidy
    with np.errstate(invalid="ignore"):
        shares = np.where(ploidy > 0, counts.copies, np.float32(np.nan)) / ploidy
    if any(record.dosages is not None for record in records):
        dosages = _dosages(records, len(samples))
        ploidy = _ploidy_from_calls(dosages, counts) if has_ploidy else _ploidy_from_range(dosages)
        _check_dosages(records, dosages, ploidy, samples)
        # Where the dosage is missing the call stands, because PLINK 2 leaves DS out where it equals the call.
        np.divide(dosages, ploidy, out=shares, where=~np.isnan(dosages))
        ploidy = ploidy * ~np.isnan(shares)  # 0 where the genotype is missing
    ploidies = np.flatnonzero(np.bincount(ploidy.ravel())).tolist()
    piece = Piece.of_shares([record.site for record in records], shares, max(1, *ploidies), has_ploidy)
    if has_ploidy:
        piece.facts.update(ploidy_facts(ploidies))
    return piece


def _count_alleles(records: list[VcfRecord], samples: Samples, facts: Counter[str]) -> _AlleleCounts:
    """Count the alleles of every call, with a marker for each ALT allele. Half-missing calls are added to `facts`."""
    first_markers = np.cumsum([0, *(record.site.n_markers for record in records)])
    counts = _AlleleCounts(*np.zeros((3, first_markers[-1], len(samples)), np.uint8))
    # Records whose calls are padded to the same width are counted together, as one array.
    places_by_width = defaultdict(list)
    for place, record in enumerate(records):
        if record.alleles is not None:
            places_by_width[record.alleles.shape[1]].append(place)
    for places in places_by_width.values():
        n_alts = np.array([len(records[place].site.alts) for place in places])
        alleles = _allele_planes([records[place] for place in places], n_alts, samples)
        n_written = _count_true(alleles >= 0)
        n_dots = _count_true(alleles == 0)
        facts["half"] += int(np.count_nonzero((n_dots > 0) & (n_dots < n_written)))
        ploidy = n_written * (n_dots == 0)
        for alt in range(1, max(n_alts.max(), 1) + 1):
            has_alt = slice(None) if alt == 1 else n_alts >= alt  # a record with no ALT allele still gives a marker
            markers = first_markers[places][has_alt] + alt - 1
            counts.copies[markers] = _count_true(alleles[:, has_alt] == alt + 1)
            counts.ploidy[markers] = ploidy[has_alt]
            counts.written[markers] = n_written[has_alt]
    return counts


def _allele_planes(records: list[VcfRecord], n_alts: np.ndarray, samples: Samples) -> np.ndarray:
    """The alleles of records whose calls have one width, with the shape (width, records, samples).

    The phase is dropped, so that -1 is padding, 0 is a dot, 1 is REF, and 2 is the first ALT allele.
    """
    codes = np.array([record.alleles for record in records])
    highest_alleles = (codes.max(axis=(1, 2)) >> 1) - 1
    is_wrong = highest_alleles > n_alts
    if is_wrong.any():
        row = int(is_wrong.argmax())
        sample = codes[row].max(axis=1).argmax()
        raise InputError(
            f"{records[row].where}: the call of {samples.ids[sample]} has allele {highest_alleles[row]}, "
            f"but the record has {count(n_alts[row], 'ALT allele')}. Correct ALT or the call."
        )
    np.maximum(codes, _PADDING, out=codes)
    codes = codes.astype(np.int8 if n_alts.max() < 62 else np.int32, copy=False)
    return np.right_shift(np.moveaxis(codes, 2, 0), 1, order="C")


def _count_true(flags: np.ndarray) -> np.ndarray:
    """The number of true flags along the first axis, in bytes."""
    return flags.view(np.uint8).sum(axis=0, dtype=np.uint8)


def _dosages(records: list[VcfRecord], n_samples: int) -> np.ndarray:
    """The records' dosages, as markers x samples. They are NaN for a record that has none."""
    blocks = []
    for record in records:
        dosages = np.float32(np.nan) if record.dosages is None else record.dosages.T
        blocks.append(np.broadcast_to(dosages, (record.site.n_markers, n_samples)))
    return np.concatenate(blocks)


def _ploidy_from_calls(dosages: np.ndarray, counts: _AlleleCounts) -> np.ndarray:
    """The ploidy that goes with each dosage, as markers x samples.

    Many programs write a missing GT as . or ./. at any ploidy, so such a call takes the ploidy of the record's other
    calls. Where those are of mixed ploidy, a lone dot is haploid if its dosage fits.
    """
    highest = counts.ploidy.max(axis=1, keepdims=True)
    has_haploids = (counts.ploidy == 1).any(axis=1, keepdims=True)
    fits_haploid = has_haploids & ~(dosages > 1 + _OVERSHOOT)
    is_haploid = fits_haploid & ((counts.written <= 1) | (highest == 1))
    guess = np.where(is_haploid, np.uint8(1), np.maximum(highest, 2))
    is_unknown = (counts.ploidy == 0) & (counts.written <= 2)
    return np.where(is_unknown, guess, counts.written)


def _ploidy_from_range(dosages: np.ndarray) -> np.ndarray:
    """The ploidy of dosages that have no calls, as markers x samples. It is 2, unless the values go higher.

    A 9 or 99 far above the other values marks a missing dosage, and shows nothing of the ploidy.
    """
    highest = np.fmax.reduce(dosages, axis=None, initial=0)
    if highest in (9, 99):
        next_highest = np.fmax.reduce(dosages[dosages < highest], initial=0)
        if next_highest < highest - 2:
            highest = next_highest
    ploidy = np.clip(np.ceil(highest - _OVERSHOOT), 2, MAX_PLOIDY)
    return np.full(dosages.shape, ploidy, np.uint8)


def _check_dosages(records: list[VcfRecord], dosages: np.ndarray, ploidy: np.ndarray, samples: Samples) -> None:
    is_wrong = (dosages < -_OVERSHOOT) | (dosages > ploidy + np.float32(_OVERSHOOT))
    if is_wrong.any():
        marker, sample = np.argwhere(is_wrong)[0]
        where_of_marker = [record.where for record in records for _ in range(record.site.n_markers)]
        where = where_of_marker[marker]
        raise InputError(
            f"{where}: DS of {samples.ids[sample]} is {dosages[marker, sample]:g}, but a dosage lies between 0 and the "
            f"ploidy, which is {ploidy[marker, sample]}. Write a dot for a missing one."
        )
