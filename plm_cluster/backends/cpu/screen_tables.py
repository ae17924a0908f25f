"""The frame of the screens of cases and controls, the twin of tables.cu."""

import numpy as np

from ..tiles import Screen, Window
from .class_sums import LANES
from .jit import BIT_LANES, kernel, shared_bits
from .screen import (
    BOTH,
    CELL,
    COUNTS,
    Ready,
    Settings,
    add_hits,
    apply_limits,
    complete,
    end_column,
    leave_out_by_ld,
    load,
)
from .table_tests import (
    CASES,
    COLUMN,
    CONTROLS,
    DOSAGES,
    EXPECTED,
    GRADES,
    ROW,
    STATUS,
    TABLE_END,
    TOTAL,
    find_boost,
    find_correlation,
    find_logistic,
    find_mdr,
    find_odds_ratio,
)


@kernel
def screen_tables(
    a: Ready,
    b: Ready,
    settings: Settings,
    edges: np.ndarray,
    sizes: np.ndarray,
    grade_sums: np.ndarray,
    cuts: np.ndarray,
    window: Window,
    columns: np.ndarray,
    head: np.ndarray,
    hits: np.ndarray,
) -> None:
    """`edges` are the groups' first words, and `sizes` each trait's cases and controls.

    If there are grades, they count as a third status, in `sizes` and in the sides' counts. `grade_sums` has their sums
    in each two bit planes, as the visitors' planes x columns x the owned planes x visitors. Otherwise it is empty.
    """
    s = np.zeros(TABLE_END)
    first = window.top // LANES * LANES
    n_planes = a.side.bits.shape[2]
    counts = np.empty((len(edges) + 1, n_planes * n_planes * LANES), np.int32)
    n_folds = len(edges) // 2
    for v in range(LANES):
        s[DOSAGES + v] = 1
        s[DOSAGES + LANES + v] = 2
    has_grades = len(grade_sums) > 0
    if has_grades:
        load(s[GRADES:], COUNTS, a.side.counts[0, 2], first)
    for j in columns:
        if head[0] > len(hits):
            return
        _count(a.side.bits, first, b.side.bits, j, edges, counts)
        if has_grades:
            for p in range(n_planes):
                load(s[GRADES:], BOTH + 3 * p * LANES, grade_sums[p, j - window.left], 0)
            complete(s[GRADES:], b.side.counts[0, 2, :, j], np.float64(sizes[0, 2]))
        for trait in range(settings.n_traits):
            for status in range(2):
                of_status = s[CASES + status * STATUS :]
                is_fold = trait > 0
                everyone = counts[2 * n_folds + status]
                fold = counts[status * n_folds + max(trait - 1, 0)]
                for c in range(n_planes * n_planes):
                    out = of_status[BOTH + (c // n_planes * 3 + c % n_planes) * LANES :]
                    for v in range(LANES):
                        at = np.uint64(c * LANES + v)
                        out[v] = np.int32(everyone[at] - (fold[at] if is_fold else 0))
                load(of_status, COUNTS, a.side.counts[trait, status], first)
                complete(of_status, b.side.counts[trait, status, :, j], np.float64(sizes[trait, status]))
                _add_margins(of_status)
            if trait == 0:
                for v in range(9 * LANES):
                    s[CELL + v] = s[CASES + CELL + v] + s[CONTROLS + CELL + v]
                apply_limits(s, a, b, settings, window, j)
                if settings.max_ld < 1:
                    leave_out_by_ld(s, DOSAGES, 1.0, 2.0, settings.max_ld)
            if settings.screen == Screen.MDR:
                find_mdr(s, cuts[trait, 1], trait == 0)
            elif settings.screen == Screen.CORRELATION:
                find_correlation(s, cuts[trait, 1])
            elif settings.screen == Screen.ODDS_RATIO:
                find_odds_ratio(s, cuts[trait, 1])
            elif settings.screen == Screen.LOGISTIC:
                _expect(s, settings)
                find_logistic(s, cuts[trait, 1], settings.bare_cells)
            else:
                if has_grades:
                    _expect(s, settings)
                find_boost(s, cuts[trait], has_grades)
            add_hits(s, window, j, trait, head, hits)
        end_column(s, head)


@kernel
def _count(visitors: np.ndarray, first: int, owned: np.ndarray, j: int, edges: np.ndarray, counts: np.ndarray) -> None:
    """Fill a row of `counts` for each group, and then one for all the cases and one for all the controls."""
    _, n_words, n_planes, _ = visitors.shape
    n_folds = len(edges) // 2
    width = counts.shape[1]
    stride = n_planes * BIT_LANES
    for lane in range(0, LANES, BIT_LANES):
        for group in range(2 * n_folds):
            x = ((first + lane) // BIT_LANES * n_words + edges[group]) * stride
            y = (j // BIT_LANES * n_words + edges[group]) * stride + j % BIT_LANES
            for p in range(n_planes):
                for q in range(n_planes):
                    at = group * width + (p * n_planes + q) * LANES + lane
                    size = edges[group + 1] - edges[group]
                    shared_bits(visitors, x + p * BIT_LANES, owned, y + q * BIT_LANES, stride, size, counts, at)
    counts[2 * n_folds :] = 0
    for group in range(2 * n_folds):
        row = counts[group]
        total = counts[2 * n_folds + group // n_folds]
        for v in range(width):
            total[v] += row[v]


@kernel
def _expect(s: np.ndarray, settings: Settings) -> None:
    for at in range(9 * LANES):
        s[EXPECTED + at] = settings.least_chance * s[CELL + at] + settings.chance_step * s[GRADES + CELL + at]


@kernel
def _add_margins(s: np.ndarray) -> None:
    for v in range(LANES):
        for x in range(3):
            at = CELL + 3 * x * LANES + v
            down = CELL + x * LANES + v
            s[ROW + x * LANES + v] = s[at] + s[at + LANES] + s[at + 2 * LANES]
            s[COLUMN + x * LANES + v] = s[down] + s[down + 3 * LANES] + s[down + 6 * LANES]
        s[TOTAL + v] = s[ROW + v] + s[ROW + LANES + v] + s[ROW + 2 * LANES + v]
