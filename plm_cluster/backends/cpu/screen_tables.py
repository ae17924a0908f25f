"""The screens of cases and controls, the twin of tables.cu and table_tests.cu. Here they are in float64."""

import math

import numpy as np

from ..tiles import Screen, Window
from .class_sums import LANES
from .jit import BIT_LANES, kernel, shared_bits
from .screen import (
    ALIASED,
    BOTH,
    CELL,
    COUNTS,
    FOUND,
    FRAME_END,
    OUTCOME,
    Ready,
    Settings,
    add_hits,
    apply_limits,
    complete,
    end_column,
    leave_out,
    leave_out_by_ld,
    load,
)

# Places in `s`. The cases' and the controls' counts each lie as everyone's do from 0, and then come their three rows,
# three columns and total.
ROW, COLUMN, TOTAL, STATUS = range(OUTCOME, OUTCOME + 10 * LANES, 3 * LANES)
CASES, CONTROLS, DOSAGES = range(FRAME_END, FRAME_END + 3 * STATUS, STATUS)
DF, ODDS = DOSAGES + 2 * LANES, DOSAGES + 3 * LANES


@kernel
def screen_tables(
    a: Ready,
    b: Ready,
    settings: Settings,
    edges: np.ndarray,
    sizes: np.ndarray,
    cuts: np.ndarray,
    window: Window,
    columns: np.ndarray,
    head: np.ndarray,
    hits: np.ndarray,
) -> None:
    """`edges` are the groups' first words, and `sizes` each trait's cases and controls."""
    s, first, n_planes = np.zeros(ODDS + 6 * LANES), window.top // LANES * LANES, a.side.bits.shape[2]
    counts, n_folds = np.empty((len(edges) + 1, n_planes * n_planes * LANES), np.int32), len(edges) // 2
    for v in range(LANES):
        s[DOSAGES + v], s[DOSAGES + LANES + v] = 1, 2
    for j in columns:
        if head[0] > len(hits):
            return
        _count(a.side.bits, first, b.side.bits, j, edges, counts)
        for trait in range(settings.n_traits):
            for status in range(2):
                of_status, is_fold = s[CASES + status * STATUS :], trait > 0
                everyone, fold = counts[2 * n_folds + status], counts[status * n_folds + max(trait - 1, 0)]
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
                _mdr(s, cuts[trait, 1], trait == 0)
            elif settings.screen == Screen.CORRELATION:
                _correlation(s, cuts[trait, 1])
            elif settings.screen == Screen.ODDS_RATIO:
                _odds_ratio(s, cuts[trait, 1])
            else:
                _boost(s, cuts[trait])
            add_hits(s, window, j, trait, head, hits)
        end_column(s, head)


@kernel
def _count(visitors: np.ndarray, first: int, owned: np.ndarray, j: int, edges: np.ndarray, counts: np.ndarray) -> None:
    """Fill a row of `counts` for each group, and then one for all the cases and one for all the controls."""
    (_, n_words, n_planes, _), n_folds, width = visitors.shape, len(edges) // 2, counts.shape[1]
    stride = n_planes * BIT_LANES
    for lane in range(0, LANES, BIT_LANES):
        for group in range(2 * n_folds):
            x = ((first + lane) // BIT_LANES * n_words + edges[group]) * stride
            y = (j // BIT_LANES * n_words + edges[group]) * stride + j % BIT_LANES
            for p in range(n_planes):
                for q in range(n_planes):
                    at, size = group * width + (p * n_planes + q) * LANES + lane, edges[group + 1] - edges[group]
                    shared_bits(visitors, x + p * BIT_LANES, owned, y + q * BIT_LANES, stride, size, counts, at)
    counts[2 * n_folds :] = 0
    for group in range(2 * n_folds):
        row, total = counts[group], counts[2 * n_folds + group // n_folds]
        for v in range(width):
            total[v] += row[v]


@kernel
def _add_margins(s: np.ndarray) -> None:
    for v in range(LANES):
        for x in range(3):
            at, down = CELL + 3 * x * LANES + v, CELL + x * LANES + v
            s[ROW + x * LANES + v] = s[at] + s[at + LANES] + s[at + 2 * LANES]
            s[COLUMN + x * LANES + v] = s[down] + s[down + 3 * LANES] + s[down + 6 * LANES]
        s[TOTAL + v] = s[ROW + v] + s[ROW + LANES + v] + s[ROW + 2 * LANES + v]


@kernel
def _leave_out_bare(s: np.ndarray) -> None:
    """Those that lack cases, controls or variation. It also fills DF."""
    for v in range(LANES):
        rows = columns = -1.0
        for x in range(3):
            rows += s[CASES + ROW + x * LANES + v] + s[CONTROLS + ROW + x * LANES + v] > 0
            columns += s[CASES + COLUMN + x * LANES + v] + s[CONTROLS + COLUMN + x * LANES + v] > 0
        s[DF + v] = rows * columns
        leave_out(s, v, rows * columns * s[CASES + TOTAL + v] * s[CONTROLS + TOTAL + v] == 0, ALIASED)


@kernel(inline=True)
def _odds(s: np.ndarray, place: int) -> float:
    return (s[CASES + place] + 1e-3) / (s[CONTROLS + place] + 1e-3)


@kernel
def _boost(s: np.ndarray, cuts: np.ndarray) -> None:
    _leave_out_bare(s)
    df1, df2, df4 = cuts[1], cuts[2], cuts[4]
    for v in range(LANES):
        most = 1e-8
        for i in range(3):
            cases, controls, squares = s[CASES + ROW + i * LANES + v], s[CONTROLS + ROW + i * LANES + v], 0.0
            p = cases / max(cases + controls, 1.0)
            for j in range(3):
                at = CELL + (3 * i + j) * LANES + v
                squares += (s[CASES + at] - p * s[at]) ** 2 / max(s[at], 1.0)
            most += squares * (1.57 + 2 * (cases + controls) / max(min(cases, controls), 1.0))
        s[FOUND + v] = most >= (df4 if s[DF + v] > 2 else df2 if s[DF + v] > 1 else df1)
    for v in range(LANES):
        if s[FOUND + v] and not s[OUTCOME + v]:
            s[FOUND + v] = _may_reach(s[v:], cuts[int(s[DF + v])] - 1e-8)


@kernel
def _may_reach(s: np.ndarray, cut: float) -> bool:
    """Whether the first lane's deviance still reaches the cut, with Kirkwood's odds and after each of a few rounds of
    proportional fitting.
    """
    for x in range(6):  # the rows and then the columns
        s[ODDS + x * LANES] = _odds(s, ROW + x * LANES) / (_odds(s, TOTAL) if x < 3 else 1)
    for _ in range(4):
        deviance = 0.0
        for c in range(9):
            cases, controls = s[CASES + CELL + c * LANES], s[CONTROLS + CELL + c * LANES]
            odds = s[ODDS + c // 3 * LANES] * s[ODDS + (3 + c % 3) * LANES]
            share = (1 + odds) / max(cases + controls, 1)
            deviance += cases * math.log(max(cases, 1) * share / odds) + controls * math.log(max(controls, 1) * share)
        if 2 * deviance < cut or cut <= 0:
            return cut <= 0
        for x in range(6):
            cases = controls = 1e-3
            for y in range(3):
                c = 3 * x + y if x < 3 else 3 * y + x - 3
                odds = s[ODDS + c // 3 * LANES] * s[ODDS + (3 + c % 3) * LANES]
                share = s[CELL + c * LANES] / (1 + odds)
                cases, controls = cases + share * odds, controls + share
            s[ODDS + x * LANES] *= _odds(s, ROW + x * LANES) * controls / cases
    return True


@kernel
def _mdr(s: np.ndarray, cut: float, is_everyone: bool) -> None:
    for v in range(LANES):
        cases, controls, excess = s[CASES + TOTAL + v], s[CONTROLS + TOTAL + v], 0.0
        for c in range(9):
            excess += abs(s[CASES + CELL + c * LANES + v] * controls - s[CONTROLS + CELL + c * LANES + v] * cases)
        leave_out(s, v, is_everyone & (cases * controls == 0), ALIASED)
        s[FOUND + v] = (cases * controls > 0) & (excess >= (4 * cut - 2) * cases * controls)


@kernel
def _odds_ratio(s: np.ndarray, cut: float) -> None:
    _leave_out_bare(s)
    for v in range(LANES):
        ratio, variance = 1.0, 0.0
        for status in (CASES + CELL + v, CONTROLS + CELL + v):
            n00, n01, n02 = s[status], s[status + LANES], s[status + 2 * LANES]
            n10, n11, n12 = s[status + 3 * LANES], s[status + 4 * LANES], s[status + 5 * LANES]
            n20, n21, n22 = s[status + 6 * LANES], s[status + 7 * LANES], s[status + 8 * LANES]
            half = 0.5 * (n00 * n01 * n02 * n10 * n11 * n12 * n20 * n21 * n22 == 0)
            both = n11 + 9 * half
            w00, w01 = 1 / (4 * n00 + 2 * (n01 + n10) + both), -1 / (4 * n02 + 2 * (n01 + n12) + both)
            w10, w11 = -1 / (4 * n20 + 2 * (n21 + n10) + both), 1 / (4 * n22 + 2 * (n21 + n12) + both)
            ratio = w01 * w10 / (w00 * w11 * ratio)
            corners = (n00 + half) * w00**2 + (n02 + half) * w01**2 + (n20 + half) * w10**2 + (n22 + half) * w11**2
            sides = (n01 + half) * (w00 + w01) ** 2 + (n21 + half) * (w10 + w11) ** 2
            sides += (n10 + half) * (w00 + w10) ** 2 + (n12 + half) * (w01 + w11) ** 2
            variance += 16 * corners + 4 * sides + (n11 + half) * (w00 + w01 + w10 + w11) ** 2
        s[FOUND + v] = (abs(math.log(ratio)) + 1e-12) ** 2 >= cut * variance


@kernel(inline=True)
def _within(s: np.ndarray, at: int) -> tuple[float, float]:
    """The markers' covariance and the product of their variances, in one status and times powers of its size."""
    n, a1, a2 = s[at + TOTAL], s[at + ROW + LANES], s[at + ROW + 2 * LANES]
    b1, b2, cell = s[at + COLUMN + LANES], s[at + COLUMN + 2 * LANES], at + CELL + 4 * LANES
    a, b, ab = a1 + 2 * a2, b1 + 2 * b2, s[cell] + 2 * (s[cell + LANES] + s[cell + 3 * LANES]) + 4 * s[cell + 4 * LANES]
    return n * ab - a * b, (n * (a1 + 4 * a2) - a * a) * (n * (b1 + 4 * b2) - b * b)


@kernel
def _correlation(s: np.ndarray, cut: float) -> None:
    for v in range(LANES):
        (first, first_squares), (second, second_squares) = _within(s, CASES + v), _within(s, CONTROLS + v)
        leave_out(s, v, first_squares * second_squares == 0, ALIASED)
        difference = first / math.sqrt(first_squares) - second / math.sqrt(second_squares)
        variance = 1 / (s[CASES + TOTAL + v] - 1) + 1 / (s[CONTROLS + TOTAL + v] - 1)
        s[FOUND + v] = abs(difference) + 1e-12 >= cut * math.sqrt(variance)
