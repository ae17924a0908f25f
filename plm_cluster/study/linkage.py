"""The lines' linkage markers as points on the genome, and where other markers lie between them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError, count, quoted
from ..formats.maps import MarkerMap
from ..genotypes import CALLS, Batch, Markers, Source
from ..log import Log
from ..projection import MAX_POINTS, Projected
from .pedigree import Pedigree


class Chromosome:
    """Its points, in order. They are genetic if all have a cM, unless that is the same in all, as PLINK's 0 is."""

    def __init__(self, markers: Markers, rows: np.ndarray, first: int) -> None:
        cm, pos = markers.cm[rows], markers.pos[rows]
        is_placed = (pos > 0) | (cm > 0) | ((cm <= 0) & (cm != 0).any())
        self._is_genetic = not np.isnan(cm[is_placed]).any() and len(set(cm[is_placed].tolist())) > 1
        self._is_genetic |= not (pos > 0).any()
        used = np.flatnonzero(~np.isnan(cm) if self._is_genetic else pos > 0)
        used = used[np.lexsort((pos[used], cm[used] if self._is_genetic else pos[used]))]
        self.rows, self._cm, self._pos, self._names = rows[used], cm[used], pos[used], markers.name
        self._points = first + np.arange(len(used), dtype=np.float64)

    def filled(self, shares: np.ndarray) -> np.ndarray:
        """Points x lines. A missing share lies between the line's nearest known ones."""
        own, at = shares[self.rows], self._cm if self._is_genetic else self._pos
        for line in (own[:, line] for line in np.flatnonzero(np.isnan(own).any(axis=0))):
            known = ~np.isnan(line)
            line[~known] = np.interp(at[~known], at[known], line[known]) if known.any() else 0.5
        return own

    def places(self, cm: np.ndarray, pos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In units of points, or NaN; and which were placed by cM. Beyond an end, a marker lies at it."""
        places, anchors = np.full(len(pos), np.nan), np.flatnonzero(self._pos > 0)
        by_cm = self._is_genetic & ~np.isnan(cm) & ~((cm == 0) & (pos > 0) & (len(anchors) > 0))
        if by_cm.any():
            places[by_cm] = np.interp(cm[by_cm], self._cm, self._points)
        if len(anchors) and (by_bp := ~by_cm & (pos > 0)).any():
            for at in np.flatnonzero(np.diff(self._pos[anchors]) < 0)[:1]:
                a, b = (quoted(self._names[self.rows[own]]) for own in anchors[at : at + 2])
                raise InputError(
                    f"The linkage markers {a} and {b} are in one order by cM and in another by position. "
                    "Take one out of their map."
                )
            if len(anchors) == len(self._pos):
                places[by_bp] = np.interp(pos[by_bp], self._pos, self._points)
            else:
                places[by_bp] = np.interp(
                    np.interp(pos[by_bp], self._pos[anchors], self._cm[anchors]), self._cm, self._points
                )
        return places, by_cm


class Projector:
    def __init__(self, linkage: Source, marker_map: MarkerMap | None, pedigree: Pedigree, log: Log) -> None:
        if linkage.n_markers > MAX_POINTS:
            raise InputError(
                f"{linkage.name} has {linkage.n_markers:,} linkage markers, and the limit is {MAX_POINTS:,}. Thin them."
            )
        rows, parts = zip(*(make() for make in linkage.batches(itertools.repeat(1024))), strict=True)
        markers, coding, self._pedigree, self._lines = Markers.joined(parts), linkage.coding, pedigree, linkage.samples
        if marker_map:
            marker_map.report(marker_map.place(markers), linkage.n_markers, markers.name, log)
        codes = coding.unpack(np.concatenate(rows), len(linkage.samples))[:, pedigree.has_family]
        shares = (coding.decode(codes) - coding.low) / (coding.high - coding.low)
        self._chromosomes, n_points = dict[str, Chromosome](), 0
        for name, own in pd.Series(markers.chrom).groupby(markers.chrom, sort=False).indices.items():
            if name and len((chromosome := Chromosome(markers, own, n_points)).rows):
                self._chromosomes[name], n_points = chromosome, n_points + len(chromosome.rows)
        if not n_points:
            raise InputError(
                f"No marker of {linkage.name} has a chromosome and a position. Give them with --linkage-map."
            )
        self._shares = np.vstack([own.filled(shares) for own in self._chromosomes.values()])
        log.say(
            f"{linkage.name}: {count(n_points, 'marker')} on {count(len(self._chromosomes), 'chromosome')} are used, "
            "and "
            f"{linkage.n_markers - n_points:,} have no place. "
            f"{coding.low:g} is all parent0, and {coding.high:g} all parent1."
        )
        _check_coding(linkage.name, self._shares, pedigree.families, log)
        self.counts: list[np.ndarray] = []  # of each batch: the markers placed by cM, by base pairs, and not at all

    def projected(self, founders: Source) -> Source:
        if founders.coding.bits != 2:
            raise InputError(f"{founders.name} holds {founders.coding.kind}, and founders need calls. Round them.")
        pedigree = self._pedigree
        _, scale, low, high = astuple(founders.coding)
        coding = Projected(
            scale=scale, low=low, high=high, shares=self._shares.T, families=pedigree.families, parents=pedigree.parents
        )
        samples = self._lines.take(np.flatnonzero(pedigree.has_family).tolist())

        def project(make: Callable[[], Batch]) -> Batch:
            rows, markers = make()
            places, calls = self._places(markers), CALLS.unpack(rows, len(founders.samples))[:, pedigree.founders]
            calls[np.isnan(places)] = CALLS.missing
            return coding.rows(np.nan_to_num(places), calls), markers

        def batches(sizes: Iterator[int]) -> Iterator[Callable[[], Batch]]:
            return (partial(project, make) for make in founders.batches(sizes))

        return replace(founders, samples=samples, coding=coding, batches=batches, is_packed=len(founders.samples) < 256)

    @property
    def chromosomes(self) -> list[str]:
        return list(self._chromosomes)

    def _places(self, markers: Markers) -> np.ndarray:
        (codes, names), places = pd.factorize(np.array(markers.chrom, object)), np.full(len(markers.pos), np.nan)
        by_cm = np.zeros(len(places), bool)
        for code, name in enumerate(names):
            if name in self._chromosomes:
                own = codes == code
                places[own], by_cm[own] = self._chromosomes[name].places(markers.cm[own], markers.pos[own])
        self.counts.append(np.bincount(np.where(np.isnan(places), 2, ~by_cm), minlength=3))
        return places


def _check_coding(name: str, shares: np.ndarray, families: np.ndarray, log: Log) -> None:
    """Markers that count an allele, and not a parent, run against their neighbours and are fixed in many families."""
    centred = shares - shares.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    is_opposed = (
        np.vecdot(centred[1:], centred[:-1]) < -max(0.3, 4 / np.sqrt(len(families))) * lengths[1:] * lengths[:-1]
    )
    rule = "must count the genome of parent1 in every family, and not an allele"
    if is_opposed.sum() > 0.05 * len(shares):
        raise InputError(
            f"{is_opposed.sum():,} markers of {name} run against their neighbours. Linkage markers {rule}. Recode them."
        )
    are_fixed = [np.ptp(shares[:, families == own], axis=1) == 0 for own in np.flatnonzero(np.bincount(families) >= 20)]
    if are_fixed and (share := np.mean(are_fixed)) > 0.05:
        log.warn(f"In a family, {share:.0%} of the markers of {name} do not vary. Linkage markers {rule}.")
