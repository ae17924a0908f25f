"""Place markers by their flanks. Each exact match proposes a place, which is scored by both flanks.

A place scores 1 for each base of a flank that agrees with the reference, -3 for each that does not, and 0 for an
unknown base. Each flank may have one gap, which costs 4 and its length.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..backends.cpu.jit import kernel
from .flanks import Flanks
from .listing import names_of
from .matches import Matcher, Queries
from .seeds import CpuSeeds
from .sequences import EDGE, QUERY_EDGE, QUERY_OTHER, Records, SequenceBlock, parsed

MAP = "map.tsv"
UNPLACED = "unplaced.tsv"
# A place's score must reach this share of the flanks' known bases, so that one flank is not enough.
LEAST_SHARE = 0.6
_MISMATCH = -3
_GAP_OPENING = -4
_LONGEST_GAP = 10

# Each marker keeps its two best places, in an array of markers x 2 places x 3 facts. A score of 0 means no place.
_BEST = 0
_RIVAL = 1
_SCORE = 0
_POSITION = 1
_IS_MINUS = 2


def place_markers(seeds: CpuSeeds, markers: Sequence[Flanks]) -> pd.DataFrame:
    """A row for each marker, with its two best places. The column `reason` is missing for a marker that is placed."""
    places = _best_places(seeds, markers)
    max_scores = np.array([_n_known_bases(marker) for marker in markers], int)
    columns = {
        "marker": pd.array([marker.name for marker in markers], "string"),
        "reason": _reasons(markers, places, max_scores, seeds.min_length),
        "most_score": max_scores,
    }
    best = _place_columns(places[:, _BEST], seeds.index.reference).add_suffix("1")
    rival = _place_columns(places[:, _RIVAL], seeds.index.reference).add_suffix("2")
    return pd.DataFrame(columns).join([best, rival])


def _best_places(seeds: CpuSeeds, markers: Sequence[Flanks]) -> np.ndarray:
    """Match each allele with its flanks, on both strands, and return the places as markers x 2 x 3."""
    places = np.zeros((len(markers), 2, 3), np.int64)
    fasta_records = []
    shapes = []
    for number, marker in enumerate(markers):
        for allele in marker.alleles:
            fasta_records.append(f">\n{marker.left}{allele}{marker.right}\n")
            shapes.append((number, len(marker.left), len(allele), len(marker.right), _slack(marker)))
    if not fasta_records:
        return places
    block = SequenceBlock(Path(), offset=0, is_fastq=False, data="".join(fasta_records).encode())
    queries = Queries.of(parsed(block, is_query=True), "+-")
    shape_array = np.array(shapes)
    for _, matches in Matcher(seeds, queries, "maxmatch").pieces():
        strands = queries.strand_of(matches[:, 0])
        _score_places(matches, strands, queries.codes, queries.starts, shape_array, seeds.index.reference, places)
    return places


def _slack(marker: Flanks) -> int:
    """The number of bases by which the alleles of an indel may propose different places for one locus."""
    lengths = {len(allele) for allele in marker.alleles}
    return max(lengths) if len(lengths) > 1 else 0


def _n_known_bases(marker: Flanks) -> int:
    flanks = marker.left + marker.right
    return sum(map(flanks.count, "ACGT"))


def _longest_length(marker: Flanks) -> int:
    longest_allele = max(map(len, marker.alleles), default=0)
    return len(marker.left) + longest_allele + len(marker.right)


def _reasons(
    markers: Sequence[Flanks], places: np.ndarray, max_scores: np.ndarray, min_length: int
) -> pd.api.extensions.ExtensionArray:
    """The first reason for which each marker is not placed, if there is any."""
    best_scores = places[:, _BEST, _SCORE]
    applies = {
        "malformed": np.array([not marker.alleles for marker in markers], bool),
        "too_short": np.array([_longest_length(marker) < min_length for marker in markers], bool),
        "no_match": best_scores == 0,
        "partial_match": best_scores < LEAST_SHARE * max_scores,
        "ambiguous": places[:, _RIVAL, _SCORE] == best_scores,
    }
    reasons = np.full(len(markers), None)
    for reason in reversed(applies):  # An earlier reason replaces a later one.
        reasons[applies[reason]] = reason
    return pd.array(reasons, "string")


def _place_columns(places: np.ndarray, reference: Records) -> pd.DataFrame:
    """One place for each marker, given as markers x 3. A marker with no such place has a row of missing values."""
    scores, positions, is_minus = places.T
    records = reference.record_of(np.maximum(positions, 1))
    columns = {
        "chrom": names_of(reference, records),
        "pos": pd.array(positions - reference.starts[records] + 1, "Int64"),
        "strand": pd.array(np.where(is_minus, "-", "+"), "string"),
        "score": pd.array(scores, "Int64"),
    }
    return pd.DataFrame(columns).where(pd.Series(scores > 0), axis=0)


def map_tables(found: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The map and the table of unplaced markers, from the rows that `place_markers` made.

    The map lists the unplaced markers too, so that `--map` takes away their places in an older assembly.
    """
    is_placed = found["reason"].isna()
    best_place = found[["chrom1", "pos1", "strand1"]].set_axis(["chrom", "pos", "strand"], axis=1)
    scores = found[["score1", "score2", "most_score"]].set_axis(["score", "next_score", "most_score"], axis=1)
    return {
        MAP: pd.concat([found["marker"], best_place.where(is_placed, axis=0), scores], axis=1),
        UNPLACED: found[~is_placed].reset_index(drop=True),
    }


@kernel(inline=True)
def _base_score(query_code: int, reference_code: int) -> int:
    if query_code == reference_code:
        return 1
    return 0 if query_code == QUERY_OTHER else _MISMATCH


@kernel
def _flank_score(query: np.ndarray, query_at: int, reference: np.ndarray, reference_at: int, direction: int) -> int:
    """The best score of any stretch of a flank that goes outward from the variant, with at most one gap.

    The flank begins at the two given positions. `direction` is -1 for the left flank and 1 for the right.
    """
    n_query = 0
    while query[query_at + direction * n_query] != QUERY_EDGE:
        n_query += 1
    n_reference = 0
    while n_reference < n_query + _LONGEST_GAP and reference[reference_at + direction * n_reference] != EDGE:
        n_reference += 1
    best = 0
    # The first trial has no gap. The others skip 1, 2, ... bases, of the query and of the reference by turns.
    for trial in range(2 * _LONGEST_GAP + 1):
        gap = (trial + 1) // 2
        query_skip = gap if trial % 2 else 0
        reference_skip = gap - query_skip
        gap_score = _GAP_OPENING - gap if gap else 0
        if best >= n_query - query_skip + gap_score:  # Even a perfect match with this gap could do no better.
            continue
        before_gap = 0  # the score of the first i bases with no gap
        after_gap = gap_score  # their best score with the gap somewhere among them
        for i in range(min(n_query - query_skip, n_reference - reference_skip)):
            query_code = query[query_at + direction * (i + query_skip)]
            reference_code = reference[reference_at + direction * (i + reference_skip)]
            after_gap = max(after_gap, before_gap + gap_score) + _base_score(query_code, reference_code)
            before_gap += _base_score(query[query_at + direction * i], reference[reference_at + direction * i])
            best = max(best, after_gap)
    return best


@kernel
def _score_places(
    matches: np.ndarray,
    strands: np.ndarray,
    query: np.ndarray,
    strand_starts: np.ndarray,
    shapes: np.ndarray,
    reference: Records,
    places: np.ndarray,
) -> None:
    """Score the place that each match proposes, and keep each marker's two best in `places`.

    `strands` has each match's strand. `shapes` has a row for each pair of strands: the marker's number, the lengths of
    the left flank, the allele and the right flank, and the marker's slack.

    The allele itself does not count, since a marker's place must not depend on which allele the reference has.
    """
    for row, strand in enumerate(strands):
        marker, left_length, allele_length, right_length, slack = shapes[strand // 2]
        is_minus = strand % 2
        allele_in_query = strand_starts[strand] + (right_length if is_minus else left_length)
        allele_in_reference = matches[row, 1] + allele_in_query - matches[row, 0]
        # As in VCF, an empty allele has the position of the base before it.
        position = allele_in_reference if allele_length else allele_in_reference - 1
        record = np.searchsorted(reference.starts, matches[row, 1], "right") - 1
        if position < reference.starts[record] or allele_in_reference + allele_length >= reference.starts[record + 1]:
            continue
        score = _flank_score(query, allele_in_query - 1, reference.codes, allele_in_reference - 1, -1)
        score += _flank_score(
            query, allele_in_query + allele_length, reference.codes, allele_in_reference + allele_length, 1
        )
        _keep_place(places[marker], score, position, is_minus, slack)


@kernel(inline=True)
def _keep_place(kept: np.ndarray, score: int, position: int, is_minus: int, slack: int) -> None:
    """Enter a place among a marker's two best, which are 2 x 3. One locus is never its own rival.

    A match on the far side of a gap proposes a place close by. That place is a rival only if it scores the same.
    """
    best_score = kept[_BEST, _SCORE]
    tolerance = slack if score == best_score else slack + _LONGEST_GAP
    is_same_locus = best_score > 0 and abs(position - kept[_BEST, _POSITION]) <= tolerance
    if score > best_score:
        if not is_same_locus:
            kept[_RIVAL] = kept[_BEST]
        slot = _BEST
    elif score > kept[_RIVAL, _SCORE] and not is_same_locus:
        slot = _RIVAL
    else:
        return
    kept[slot, _SCORE] = score
    kept[slot, _POSITION] = position
    kept[slot, _IS_MINUS] = is_minus
