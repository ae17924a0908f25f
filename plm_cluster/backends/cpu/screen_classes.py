"""The screen of the genotype tests and HSIC."""

import math

import numpy as np

from ..tiles import WEIGHT_SCALE, Screen, Window
from .class_sums import LANES
from .jit import kernel
from .screen import (
    ALIASED,
    BOTH,
    CELL,
    COUNTS,
    FOUND,
    FRAME_END,
    Ready,
    Settings,
    add_hits,
    begin_column,
    complete,
    end_column,
    leave_out,
    leave_out_by_ld,
    load,
)

TRAITS = 2  # in a record, where the traits' fields begin
PER_TRAIT = 4  # fields
MISSING_SQUARES = 3  # among a trait's fields
# Places in `s`. From SUMS on, a trait's sums lie as the counts do from 0.
EXPLAINED, FITTED, RANK, N_CELLS, TOTAL, SPREAD, SUMS = range(FRAME_END, FRAME_END + 7 * LANES, LANES)
RECORD = SUMS + FRAME_END


@kernel
def screen_classes(
    a: Ready,
    b: Ready,
    settings: Settings,
    sums: np.ndarray,
    lane: int,
    counts: np.ndarray,
    cuts: np.ndarray,
    window: Window,
    columns: np.ndarray,
    head: np.ndarray,
    hits: np.ndarray,
) -> None:
    s = np.zeros(RECORD + LANES * len(a.records))
    n_planes = len(a.side.counts)
    first = window.top // LANES * LANES
    load(s, COUNTS, a.side.counts, first)
    load(s, RECORD, a.records, first)
    for j in columns:
        if head[0] > len(hits):
            return
        begin_column(s, a, b, settings, counts, window, j)
        if settings.max_ld < 1:
            leave_out_by_ld(s, RECORD, b.records[0, j], b.records[1, j], settings.max_ld)
        for trait in range(settings.n_traits):
            fields = TRAITS + PER_TRAIT * trait
            for p in range(n_planes):
                for q in range(n_planes):
                    raw = sums[(q * settings.n_traits + trait) * n_planes + p, j - window.left, lane:]
                    out = s[SUMS + BOTH + (3 * p + q) * LANES :]
                    for v in range(LANES):
                        out[v] = raw[v] / WEIGHT_SCALE
            load(s, SUMS + COUNTS, a.records[fields : fields + n_planes], first)
            complete(s[SUMS:], b.records[fields : fields + n_planes, j], 0.0)
            _fit_cells(s)
            if settings.screen == Screen.INTERACTION:
                _fit_classes(s)
            squares = 0.999999 - b.records[fields + MISSING_SQUARES, j]
            missing_squares = s[RECORD + (fields + MISSING_SQUARES) * LANES :]
            if settings.screen == Screen.HSIC:
                _find_hsic(s, squares, missing_squares, b.records[0, j], b.records[1, j], cuts[trait, 1], settings)
            else:
                _find(s, squares, missing_squares, cuts[trait], settings)
            add_hits(s, window, j, trait, head, hits)
        end_column(s, head)


@kernel(inline=True)
def _per(amount: float, count: float) -> float:
    return amount / count if count > 0 else 0.0


@kernel
def _fit_cells(s: np.ndarray) -> None:
    """What the cells explain, and the mean. An empty cell's sum, which is rounding error, is made 0."""
    for v in range(LANES):
        total = everyone = explained = n_cells = n_summed = 0.0
        for c in range(9):
            n = s[CELL + c * LANES + v]
            s[SUMS + CELL + c * LANES + v] = cell_sum = s[SUMS + CELL + c * LANES + v] * (n > 0)
            total += n
            everyone += cell_sum
            explained += _per(cell_sum * cell_sum, n)
            n_cells += n > 0
            n_summed += s[BOTH + c * LANES + v]
        spread = 1 + _per(1 + n_summed, s[CELL + v])
        for p in range(2):
            in_row = in_column = 1.0
            for q in range(3):
                in_row += s[BOTH + (3 * p + q) * LANES + v]
                in_column += s[BOTH + (3 * q + p) * LANES + v]
            spread += _per(in_row, s[CELL + 3 * (1 + p) * LANES + v]) + _per(in_column, s[CELL + (1 + p) * LANES + v])
        s[EXPLAINED + v] = explained
        s[FITTED + v] = _per(everyone * everyone, total)
        s[RANK + v] = 1
        s[N_CELLS + v] = n_cells
        s[TOTAL + v] = total
        s[SPREAD + v] = spread


@kernel
def _fit_classes(s: np.ndarray) -> None:
    """What both markers' classes explain, and their rank, in place of the mean's."""
    for v in range(LANES):
        fitted = rank = link0 = link1 = link2 = flow0 = flow1 = flow2 = 0.0
        for x in range(3):
            at = CELL + 3 * x * LANES + v
            n0, n1, n2 = s[at], s[at + LANES], s[at + 2 * LANES]
            s0, s1, s2 = s[SUMS + at], s[SUMS + at + LANES], s[SUMS + at + 2 * LANES]
            per_row = _per(1.0, n0 + n1 + n2)
            mean = (s0 + s1 + s2) * per_row
            fitted += mean * (s0 + s1 + s2)
            rank += per_row > 0
            link0, link1, link2 = link0 + n1 * n2 * per_row, link1 + n0 * n2 * per_row, link2 + n0 * n1 * per_row
            flow0, flow1, flow2 = flow0 + s0 - n0 * mean, flow1 + s1 - n1 * mean, flow2 + s2 - n2 * mean
        det = link0 * link1 + link2 * (link0 + link1)
        links = link0 + link1 + link2
        joined = _per(link0 * flow0**2 + link1 * flow1**2 + link2 * flow2**2, det)
        s[FITTED + v] = fitted + (joined if det > 0 else _per(flow0**2 + flow1**2 + flow2**2, 2 * links))
        s[RANK + v] = rank + (links > 0) + (det > 0)


@kernel
def _find(s: np.ndarray, squares: float, missing_squares: np.ndarray, cuts: np.ndarray, settings: Settings) -> None:
    floor = 1e-6 * math.sqrt(settings.n)
    for v in range(LANES):
        explained = s[EXPLAINED + v]
        df = s[N_CELLS + v] - s[RANK + v]
        df_resid = s[TOTAL + v] - s[N_CELLS + v]
        leave_out(s, v, (df < 1) | (df_resid < 1), ALIASED)
        error = settings.product_error * math.sqrt(s[SPREAD + v]) + floor
        most = math.sqrt(max(explained - s[FITTED + v], 0) + 1e-5 * explained) + error
        least_rss = squares - missing_squares[v] - (math.sqrt(explained) + error) ** 2
        s[FOUND + v] = not most * most * df_resid < cuts[max(int(df), 0)] * df * least_rss


@kernel
def _find_hsic(
    s: np.ndarray, squares: float, missing_squares: np.ndarray, y1: float, y2: float, cut: float, settings: Settings
) -> None:
    floor = 1e-6 * math.sqrt(settings.n)
    for v in range(LANES):
        total = s[TOTAL + v]
        a = 0.0
        b = 0.0
        everyone = 0.0
        for c in range(9):
            n = s[CELL + c * LANES + v]
            everyone += s[SUMS + CELL + c * LANES + v]
            a += n * s[RECORD + (c // 6) * LANES + v] * (c >= 3)
            b += n * (y1 * (c % 3 == 1) + y2 * (c % 3 == 2))
        aa = bb = along = length = 0.0
        for c in range(9):
            # Times the total, the centred dosages are whole, so a marker of one class has exactly no squares.
            n = s[CELL + c * LANES + v]
            x = total * s[RECORD + (c // 6) * LANES + v] * (c >= 3) - a
            y = total * (y1 * (c % 3 == 1) + y2 * (c % 3 == 2)) - b
            aa += n * x * x
            bb += n * y * y
            length += n * (x * y) ** 2
            along += x * y * (s[SUMS + CELL + c * LANES + v] - n * everyone / total)
        leave_out(s, v, aa * bb == 0, ALIASED)
        error = settings.product_error * math.sqrt(s[SPREAD + v]) + floor
        most = abs(along) + error * math.sqrt(length)
        least_ss = squares - (math.sqrt(s[FITTED + v]) + error) ** 2
        least_ss -= missing_squares[v]
        s[FOUND + v] = not most * most * (total - 1) ** 3 < cut * cut * total * aa * bb * least_ss
