"""From the calls and dosages of VCF and BCF records to a marker for each ALT allele."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count
from ..genotypes import CALLS, Samples
from .maps import Site
from .spool import MAX_PLOIDY, Piece, ploidy_facts
from .vcf_dosages import FIELDS, chosen_field, dosages_of

_OVERSHOOT = 0.02  # of a dosage that was rounded, which is then cut off


class Record(NamedTuple):
    where: str
    site: Site
    alleles: np.ndarray | None  # samples x ploidy, as BCF has them: 2 (allele + 1) + phase, and negative for padding
    dosages: np.ndarray | None  # samples x ALT alleles, if they are to be used
    fact: str  # a key of `spool.FACTS`, or empty


def record_of(where: str, site: Site, variant: Any, wanted: str) -> Record:
    """`wanted` is the field to use if there are several."""
    keys = variant.FORMAT
    field = chosen_field(keys, wanted)
    alleles = variant.format("GT", "Integer") if "GT" in keys else None  # six times as fast as `genotype.array()`
    if alleles is not None and alleles.shape[1] > MAX_PLOIDY:
        raise InputError(f"{where}: a call has {alleles.shape[1]:,} alleles, and the limit is {MAX_PLOIDY}.")
    if field is None:
        return Record(where, site, None, None, "no_field")
    if field == "GT":
        has_dosages = any(own in keys for own in FIELDS[1:])
        return Record(where, site, alleles, None, "no_ds" if wanted != "GT" else "unread" if has_dosages else "")
    dosages = dosages_of(where, site, variant, field)
    if alleles is None and dosages.ploidy is not None:
        alleles = _calls_of_ploidy(dosages.ploidy)
    return Record(where, site, alleles, dosages.values, "" if field == wanted else f"by_{field}")


def _calls_of_ploidy(ploidy: np.ndarray) -> np.ndarray:
    """Calls that say nothing but each sample's ploidy: as many REF alleles, or a dot where that is 0."""
    padding, dot, ref = -1, 0, 2
    alleles = np.where(np.arange(max(ploidy.max(), 1)) < ploidy[:, None], ref, padding).astype(np.int32)
    alleles[ploidy == 0, 0] = dot
    return alleles


def pieces(records: Sequence[Record], samples: Samples) -> list[Piece]:
    """Only a call shows the ploidy, so dosages that have none beside them are pieces apart, and are never scaled."""
    runs = itertools.groupby(
        records, lambda own: own.dosages is not None and (own.alleles is None or own.alleles.max() < 2)
    )
    return [_piece(list(run), samples, not is_bare) for is_bare, run in runs]


def _piece(records: list[Record], samples: Samples, has_ploidy: bool) -> Piece:
    sites = [record.site for record in records]
    facts = Counter(record.fact for record in records)
    copies, ploidy, written = _counted(records, samples, facts)
    has_dosages = any(record.dosages is not None for record in records)
    high = int(ploidy.max())
    if high <= 2 and not has_dosages:
        is_haploid = ploidy == 1
        facts.update(ploidy_facts([high, int(is_haploid.any())]))
        copies += copies * is_haploid
        copies |= (ploidy == 0) * np.uint8(CALLS.missing)
        piece = Piece.of_calls(sites, copies, max(high, 1))
    else:
        with np.errstate(invalid="ignore"):
            shares = np.where(ploidy > 0, copies, np.float32(np.nan)) / ploidy
        if has_dosages:
            dosages = _dosages(records, len(samples))
            ploidy = _ploidy_of(dosages, ploidy, written) if has_ploidy else _range_of(dosages)
            _check_dosages(records, dosages, ploidy, samples)
            # PLINK 2 leaves DS out where it equals the call.
            np.divide(dosages, ploidy, out=shares, where=~np.isnan(dosages))
            ploidy = ploidy * ~np.isnan(shares)
        found = np.flatnonzero(np.bincount(ploidy.ravel())).tolist()
        facts.update(ploidy_facts(found if has_ploidy else ()))
        piece = Piece.of_shares(sites, shares, max(1, *found), has_ploidy)
    piece.facts.update(facts)
    return piece


def _counted(records: list[Record], samples: Samples, facts: Counter[str]) -> np.ndarray:
    """For each marker and sample: the copies, the ploidy (0 if an allele is missing), and the alleles as written."""
    starts = np.cumsum([0, *(record.site.n_markers for record in records)])
    counts = np.zeros((3, starts[-1], len(samples)), np.uint8)
    by_width = defaultdict(list)
    for place, record in enumerate(records):
        if record.alleles is not None:
            by_width[record.alleles.shape[1]].append((place, record.alleles))
    for both in by_width.values():
        places, alleles = map(list, zip(*both, strict=True))
        raw, n_alts = np.array(alleles), np.array([len(records[place].site.alts) for place in places])
        for row in np.flatnonzero(raw.max(axis=(1, 2)) >> 1 > n_alts + 1)[:1]:
            raise InputError(
                f"{records[places[row]].where}: the call of {samples.ids[raw[row].max(axis=1).argmax()]} has allele "
                f"{(raw[row].max() >> 1) - 1}, but the record has {count(n_alts[row], 'ALT allele')}. "
                "Correct ALT or the call."
            )
        # From here on -1 is padding, 0 a dot, 1 REF, and 2 the first ALT.
        narrow = np.maximum(raw, -1, out=raw).astype(np.int8 if n_alts.max() < 62 else np.int32, copy=False)
        planes = np.right_shift(np.moveaxis(narrow, 2, 0), 1, order="C")
        written, absent = _how_many(planes >= 0), _how_many(planes == 0)
        facts["half"] += int(np.count_nonzero((absent > 0) & (absent < written)))
        ploidy = written * (absent == 0)
        for alt in range(1, max(n_alts.max(), 1) + 1):
            rows = slice(None) if alt == 1 else n_alts >= alt
            for own, values in zip(
                counts, (_how_many(planes[:, rows] == alt + 1), ploidy[rows], written[rows]), strict=True
            ):
                own[starts[places][rows] + alt - 1] = values
    return counts


def _how_many(flags: np.ndarray) -> np.ndarray:
    return flags.view(np.uint8).sum(axis=0, dtype=np.uint8)


def _dosages(records: list[Record], n_samples: int) -> np.ndarray:
    """Markers x samples."""
    return np.concatenate(
        [
            np.broadcast_to(np.float32(np.nan) if own is None else own.T, (site.n_markers, n_samples))
            for _, site, _, own, _ in records
        ]
    )


def _ploidy_of(dosages: np.ndarray, called: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Many programs write a missing GT as . or ./. at any ploidy, so it has that of the record's other calls.

    Where those are mixed, a lone dot is haploid if its dosage fits.
    """
    others = called.max(axis=1, keepdims=True)
    fits_haploid = (called == 1).any(axis=1, keepdims=True) & ~(dosages > 1 + _OVERSHOOT)
    guess = np.where(fits_haploid & ((written <= 1) | (others == 1)), np.uint8(1), np.maximum(others, 2))
    return np.where((called == 0) & (written <= 2), guess, written)


def _range_of(dosages: np.ndarray) -> np.ndarray:
    """0 to 2, unless the values show more. A 9 or 99 far above the rest marks a missing one, and shows nothing."""
    highest = np.fmax.reduce(dosages, axis=None, initial=0)
    if highest in (9, 99) and (below := np.fmax.reduce(dosages[dosages < highest], initial=0)) < highest - 2:
        highest = below
    highest = np.clip(np.ceil(highest - _OVERSHOOT), 2, MAX_PLOIDY)
    return np.full(dosages.shape, highest, np.uint8)


def _check_dosages(records: list[Record], dosages: np.ndarray, ploidy: np.ndarray, samples: Samples) -> None:
    is_wrong = (dosages < -_OVERSHOOT) | (dosages > ploidy + np.float32(_OVERSHOOT))
    if is_wrong.any():
        marker, sample = np.argwhere(is_wrong)[0]
        where = [record.where for record in records for _ in range(record.site.n_markers)][marker]
        raise InputError(
            f"{where}: DS of {samples.ids[sample]} is {dosages[marker, sample]:g}, but a dosage lies between 0 and the "
            f"ploidy, which is {ploidy[marker, sample]}. Write a dot for a missing one."
        )
