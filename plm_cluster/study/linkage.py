"""The lines' linkage markers as points on the genome, and where other markers lie between them.

The points are numbered from 0 along the whole genome. A place of 7.25 is a quarter of the way from point 7 to point 8.
A line's share at a point is how much of its genome there comes from parent1, from 0 to 1.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError, count, quoted
from ..formats.maps import MarkerMap
from ..genotypes import CALLS, Batch, Markers, Source
from ..log import Log
from ..projection import MAX_POINTS, Projected
from .pedigree import Pedigree

_BATCH_MARKERS = 1024
_MOST_ODD_SHARE = 0.05  # of the linkage markers, that may look as if they counted an allele
_LEAST_FAMILY = 20  # lines; in a smaller family a marker may well be fixed by chance


class LinkageGroup:
    """The points of one chromosome, in order.

    They are ordered by cM if all have one, unless it is the same in all, as PLINK's 0 is. Otherwise they are ordered by
    base pairs, if any has those. `rows` are their places among all the linkage markers.
    """

    def __init__(self, markers: Markers, rows: np.ndarray, first_point: int) -> None:
        cm = markers.cm[rows]
        pos = markers.pos[rows]
        self._is_genetic = _has_genetic_map(cm, pos) or not (pos > 0).any()
        if self._is_genetic:
            used = np.flatnonzero(~np.isnan(cm))
            used = used[np.lexsort((pos[used], cm[used]))]
        else:
            used = np.flatnonzero(pos > 0)
            used = used[np.argsort(pos[used], kind="stable")]
        self.rows = rows[used]
        self._cm = cm[used]
        self._pos = pos[used]
        self._all_names = markers.name
        self._points = first_point + np.arange(len(used), dtype=np.float64)
        self._anchors = np.flatnonzero(self._pos > 0)  # the points that have a position in base pairs

    def filled(self, all_shares: np.ndarray) -> np.ndarray:
        """This chromosome's shares as points x lines, from those of all the linkage markers.

        A missing share is interpolated between the line's nearest known ones, or is 0.5 if the line has none.
        """
        shares = all_shares[self.rows]
        distances = self._cm if self._is_genetic else self._pos
        for line in np.flatnonzero(np.isnan(shares).any(axis=0)):
            of_line = shares[:, line]
            is_known = ~np.isnan(of_line)
            if is_known.any():
                of_line[~is_known] = np.interp(distances[~is_known], distances[is_known], of_line[is_known])
            else:
                of_line[:] = 0.5
        return shares

    def places(self, cm: np.ndarray, pos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of some markers, or NaN, and flags for those placed by cM. A marker beyond an end lies at it."""
        places = np.full(len(pos), np.nan)
        can_be_by_bp = (pos > 0) & (len(self._anchors) > 0)
        is_blank_cm = (cm == 0) & can_be_by_bp  # PLINK writes 0 for an unknown cM.
        is_by_cm = self._is_genetic & ~np.isnan(cm) & ~is_blank_cm
        is_by_bp = can_be_by_bp & ~is_by_cm
        if is_by_cm.any():
            places[is_by_cm] = np.interp(cm[is_by_cm], self._cm, self._points)
        if is_by_bp.any():
            places[is_by_bp] = self._places_by_bp(pos[is_by_bp])
        return places, is_by_cm

    def _places_by_bp(self, pos: np.ndarray) -> np.ndarray:
        """If some points have no position, the anchors first turn base pairs into cM."""
        anchors = self._anchors
        reversals = np.flatnonzero(np.diff(self._pos[anchors]) < 0)
        if len(reversals):
            first = self._all_names[self.rows[anchors[reversals[0]]]]
            second = self._all_names[self.rows[anchors[reversals[0] + 1]]]
            raise InputError(
                f"The linkage markers {quoted(first)} and {quoted(second)} are in one order by cM and in another by "
                "position. Take one out of their map."
            )
        if len(anchors) == len(self._pos):
            return np.interp(pos, self._pos, self._points)
        cm = np.interp(pos, self._pos[anchors], self._cm[anchors])
        return np.interp(cm, self._cm, self._points)


class Projector:
    """Holds the lines' shares at the points, and gives each of the founders' markers its place among them."""

    def __init__(self, linkage: Source, marker_map: MarkerMap | None, pedigree: Pedigree, log: Log) -> None:
        if linkage.n_markers > MAX_POINTS:
            raise InputError(
                f"{linkage.name} has {linkage.n_markers:,} linkage markers, and the limit is {MAX_POINTS:,}. Thin them."
            )
        self._pedigree = pedigree
        self._lines = linkage.samples
        markers, shares = _read_shares(linkage, pedigree.has_family)
        if marker_map:
            marker_map.report(marker_map.place(markers), linkage.n_markers, markers.name, log)
        self._groups = _linkage_groups(markers)
        if not self._groups:
            raise InputError(
                f"No marker of {linkage.name} has a chromosome and a position. Give them with --linkage-map."
            )
        self._shares = np.vstack([group.filled(shares) for group in self._groups.values()])  # points x lines
        n_points = len(self._shares)
        log.say(
            f"{linkage.name}: {count(n_points, 'marker')} on {count(len(self._groups), 'chromosome')} are used, "
            f"and {linkage.n_markers - n_points:,} have no place. "
            f"{linkage.coding.low:g} is all parent0, and {linkage.coding.high:g} all parent1."
        )
        _check_coding(linkage.name, self._shares, pedigree.families, log)
        self._counts_of_batches = [np.zeros(3, int)]  # Several threads append to this.

    @property
    def chromosomes(self) -> list[str]:
        return list(self._groups)

    def n_placed(self) -> np.ndarray:
        """How many of the markers that this rank has projected were placed by cM, by base pairs, and not at all."""
        return np.sum(self._counts_of_batches, axis=0)

    def projected(self, founders: Source) -> Source:
        """The lines' genotypes at the founders' markers. A marker with no place is missing in every line."""
        if founders.coding.bits != 2:
            raise InputError(f"{founders.name} holds {founders.coding.kind}, and founders need calls. Round them.")
        pedigree = self._pedigree
        coding = Projected(
            scale=founders.coding.scale,
            low=founders.coding.low,
            high=founders.coding.high,
            shares=self._shares.T,
            families=pedigree.families,
            parents=pedigree.parents,
        )
        samples = self._lines.take(np.flatnonzero(pedigree.has_family).tolist())

        def project(read_batch: Callable[[], Batch]) -> Batch:
            rows, markers = read_batch()
            places = self._places(markers)
            calls = CALLS.unpack(rows, len(founders.samples))[:, pedigree.founders]
            calls[np.isnan(places)] = CALLS.missing
            return coding.rows(np.nan_to_num(places), calls), markers

        def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
            return (partial(project, read_batch) for read_batch in founders.batches(sizes))

        return replace(founders, samples=samples, coding=coding, batches=batches, is_packed=len(founders.samples) < 256)

    def _places(self, markers: Markers) -> np.ndarray:
        places = np.full(len(markers.pos), np.nan)
        is_by_cm = np.zeros(len(places), bool)
        number_of_marker, chromosomes = pd.factorize(np.array(markers.chrom, object))
        for number, chromosome in enumerate(chromosomes):
            if group := self._groups.get(chromosome):
                is_on_it = number_of_marker == number
                places[is_on_it], is_by_cm[is_on_it] = group.places(markers.cm[is_on_it], markers.pos[is_on_it])
        is_placed = ~np.isnan(places)
        kinds = [is_placed & is_by_cm, is_placed & ~is_by_cm, ~is_placed]
        self._counts_of_batches.append(np.count_nonzero(kinds, axis=1))
        return places


def _has_genetic_map(cm: np.ndarray, pos: np.ndarray) -> bool:
    """Whether every marker that has any position has a cM, and those are not all the same."""
    has_position = pos > 0
    if (cm != 0).any():  # Otherwise 0 stands for an unknown cM.
        has_position |= ~np.isnan(cm)
    distances = cm[has_position]
    return not np.isnan(distances).any() and len(set(distances.tolist())) > 1


def _read_shares(linkage: Source, has_family: np.ndarray) -> tuple[Markers, np.ndarray]:
    """The linkage markers, and their shares as markers x the lines that have a family, with NaN for a missing call."""
    batches = [read_batch() for read_batch in linkage.batches(itertools.repeat(_BATCH_MARKERS))]
    rows, markers = zip(*batches, strict=True)
    coding = linkage.coding
    codes = coding.unpack(np.concatenate(rows), len(linkage.samples))[:, has_family]
    return Markers.joined(markers), (coding.decode(codes) - coding.low) / (coding.high - coding.low)


def _linkage_groups(markers: Markers) -> dict[str, LinkageGroup]:
    """By name, the chromosomes that have a point."""
    groups = {}
    n_points = 0
    rows_by_chromosome = pd.Series(markers.chrom).groupby(markers.chrom, sort=False).indices
    for name, rows in rows_by_chromosome.items():
        group = LinkageGroup(markers, rows, n_points)
        if name and len(group.rows):
            groups[name] = group
            n_points += len(group.rows)
    return groups


def _check_coding(name: str, shares: np.ndarray, families: np.ndarray, log: Log) -> None:
    """Markers that count an allele, and not a parent, run against their neighbours and are fixed in many families.

    Two neighbours run against each other if their correlation is below -0.3, and 4 standard errors below 0.
    """
    rule = "must count the genome of parent1 in every family, and not an allele"
    centred = shares - shares.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    least_correlation = -max(0.3, 4 / np.sqrt(len(families)))
    is_opposed = np.vecdot(centred[1:], centred[:-1]) < least_correlation * lengths[1:] * lengths[:-1]
    if is_opposed.sum() > _MOST_ODD_SHARE * len(shares):
        raise InputError(
            f"{is_opposed.sum():,} markers of {name} run against their neighbours. Linkage markers {rule}. Recode them."
        )
    large_families = np.flatnonzero(np.bincount(families) >= _LEAST_FAMILY)
    if not len(large_families):
        return
    fixed_share = np.mean([np.ptp(shares[:, families == family], axis=1) == 0 for family in large_families])
    if fixed_share > _MOST_ODD_SHARE:
        log.warn(f"In a family, {fixed_share:.0%} of the markers of {name} do not vary. Linkage markers {rule}.")
