"""Place markers by their flanks. Each exact match proposes a place, which is scored by both flanks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..backends.cpu.jit import kernel
from .flanks import Flanks
from .listing import names_of
from .matches import Matcher, Queries
from .seeds import CpuSeeds
from .sequences import EDGE, QUERY_EDGE, QUERY_OTHER, Block, Records, parsed

MAP, UNPLACED = "map.tsv", "unplaced.tsv"
LEAST_SHARE = 0.6  # of the flanks' known bases that a place's score must reach, so that one flank is not enough
_MISMATCH, _GAP = -3, -4  # a gap costs 1 more for each base
_LONGEST_GAP = 10


def place(seeds: CpuSeeds, markers: Sequence[Flanks]) -> pd.DataFrame:
    """A row for each, with its two best places. The reason is missing for one that is placed."""
    versions = [(number, own, allele) for number, own in enumerate(markers) for allele in own.alleles]
    places = np.zeros((len(markers), 2, 3), np.int64)  # the best and the next: the score, the base, and 1 for minus
    if versions:
        fasta = "".join(f">\n{own.left}{allele}{own.right}\n" for _, own, allele in versions)
        queries = Queries.of(parsed(Block(Path(), 0, False, fasta.encode()), True), "+-")
        shapes = np.array(
            [(number, len(own.left), len(allele), len(own.right), _slack(own)) for number, own, allele in versions]
        )
        for _, matches in Matcher(seeds, queries, "maxmatch").pieces():
            _score(
                matches,
                queries.strand_of(matches[:, 0]),
                queries.codes,
                queries.starts,
                shapes,
                seeds.index.reference,
                places,
            )
    known = np.array([sum(map((own.left + own.right).count, "ACGT")) for own in markers], int)
    longest = np.array([len(own.left) + max(map(len, own.alleles), default=0) + len(own.right) for own in markers], int)
    reasons = {
        "malformed": np.array([not own.alleles for own in markers], bool),
        "too_short": longest < seeds.min_length,
        "no_match": places[:, 0, 0] == 0,
        "partial_match": places[:, 0, 0] < LEAST_SHARE * known,
        "ambiguous": places[:, 1, 0] == places[:, 0, 0],
    }
    columns = {"marker": pd.array([own.name for own in markers], "string")}
    columns["reason"] = pd.array(
        np.array([*reasons, None])[np.argmax([*reasons.values(), known >= 0], axis=0)], "string"
    )
    table = pd.DataFrame(columns | {"most_score": known})
    return table.join([_columns(places[:, rank], seeds.index.reference).add_suffix(str(rank + 1)) for rank in (0, 1)])


def tables(found: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The map has every marker, so that `--map` also takes an older assembly's place from one that now has none."""
    is_placed, names = found["reason"].isna(), ["chrom", "pos", "strand"]
    placed = found[[f"{name}1" for name in names]].set_axis(names, axis=1).where(is_placed, axis=0)
    scores = found[["score1", "score2", "most_score"]].set_axis(["score", "next_score", "most_score"], axis=1)
    return {
        MAP: pd.concat([found["marker"], placed, scores], axis=1),
        UNPLACED: found[~is_placed].reset_index(drop=True),
    }


def _slack(marker: Flanks) -> int:
    """Bases by which the alleles of an indel may propose different places for one locus."""
    lengths = set(map(len, marker.alleles))
    return max(lengths) if len(lengths) > 1 else 0


def _columns(places: np.ndarray, reference: Records) -> pd.DataFrame:
    score, base, is_minus = places.T
    records = reference.record_of(np.maximum(base, 1))
    columns = {"chrom": names_of(reference, records), "pos": pd.array(base - reference.starts[records] + 1, "Int64")}
    columns |= {"strand": pd.array(np.where(is_minus, "-", "+"), "string"), "score": pd.array(score, "Int64")}
    return pd.DataFrame(columns).where(pd.Series(score > 0), axis=0)


@kernel(inline=True)
def _base_score(base: int, there: int) -> int:
    return 1 if base == there else 0 if base == QUERY_OTHER else _MISMATCH


@kernel
def _flank_score(query: np.ndarray, at: int, codes: np.ndarray, there: int, way: int) -> int:
    """The best over the stretches that go outward from the variant, with at most one gap."""
    n_own = n_there = best = 0
    while query[at + way * n_own] != QUERY_EDGE:
        n_own += 1
    while n_there < n_own + _LONGEST_GAP and codes[there + way * n_there] != EDGE:
        n_there += 1
    for shift in range(2 * _LONGEST_GAP + 1):
        gap = (shift + 1) // 2
        own, other, cost = gap * (shift % 2), gap * (1 - shift % 2), _GAP - gap if gap else 0
        straight, gapped = 0, cost
        for i in range(min(n_own - own, n_there - other) if best < n_own - own + cost else 0):
            gapped = max(gapped, straight + cost) + _base_score(
                query[at + way * (i + own)], codes[there + way * (i + other)]
            )
            straight += _base_score(query[at + way * i], codes[there + way * i])
            best = max(best, gapped)
    return best


@kernel
def _score(
    matches: np.ndarray,
    strands: np.ndarray,
    query: np.ndarray,
    starts: np.ndarray,
    shapes: np.ndarray,
    reference: Records,
    places: np.ndarray,
) -> None:
    """The allele itself does not count, since a marker's place must not depend on which one the reference has.

    The far side of a gap proposes a place close by. That is a rival only if it is as good.
    """
    for row, strand in enumerate(strands):
        marker, left, length, right, slack = shapes[strand // 2]
        at = starts[strand] + (right if strand % 2 else left)
        there, record = (
            matches[row, 1] + at - matches[row, 0],
            np.searchsorted(reference.starts, matches[row, 1], "right"),
        )
        base = there - (length == 0)  # as in VCF, the one before what is deleted
        if base < reference.starts[record - 1] or there + length >= reference.starts[record]:
            continue
        score = _flank_score(query, at - 1, reference.codes, there - 1, -1)
        score += _flank_score(query, at + length, reference.codes, there + length, 1)
        own = places[marker]
        is_best = own[0, 0] > 0 and abs(base - own[0, 1]) <= slack + _LONGEST_GAP * (score != own[0, 0])
        if score > own[0, 0] and not is_best:
            own[1] = own[0]
        if score > own[0, 0] or (score > own[1, 0] and not is_best):
            rank = 0 if score > own[0, 0] else 1
            own[rank, 0], own[rank, 1], own[rank, 2] = score, base, strand % 2
