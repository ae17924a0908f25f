"""The linear test's screen."""

import math

import numpy as np

from ..tiles import WEIGHT_SCALE, Window
from .class_sums import LANES
from .jit import kernel
from .screen import (
    ALIASED,
    BOTH,
    COUNTS,
    FOUND,
    FRAME_END,
    HIGH_LD,
    Ready,
    Settings,
    add_hits,
    begin_column,
    end_column,
    leave_out,
    leave_out_by_cells,
    load,
)

# The fields of a record.
VALUES = 0
UNIT = 3
IS_TERM, REST, MEAN, PER_SPREAD, TRAITS = range(5, 10)
# Places in `s`: with z = ab, four moments and what the basis explains of them; then what the traits share of the bound.
AB, ZA, ZB, ZZ, FIT_AB, FIT_ZA, FIT_ZB, FIT_ZZ, *_LATER = range(FRAME_END, FRAME_END + 15 * LANES, LANES)
IS_UNSURE, ALPHA, BETA, SLACK, DRIFT, WIDE, RECORD = _LATER
A_UNIT, A_IS_TERM, A_REST, A_MEAN, A_PER_SPREAD, A_VALUES, A_TRAITS = (
    RECORD + LANES * field for field in (UNIT, IS_TERM, REST, MEAN, PER_SPREAD, VALUES, TRAITS)
)


@kernel
def screen_linear(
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
    record = np.empty(len(b.records))
    load(s, COUNTS, a.side.counts, window.top // LANES * LANES)
    load(s, RECORD, a.records, window.top // LANES * LANES)
    # With no call missing, a pair that its cells alias also fails the bound, and need only be looked for then.
    is_late = settings.is_counted and len(a.side.counts) == 2 and settings.max_ld >= 1
    for j in columns:
        if head[0] > len(hits):
            return
        begin_column(s, a, b, settings, counts, window, j)
        for field in range(len(record)):
            record[field] = b.records[field, j]
        at = j - window.left
        s[AB : IS_UNSURE + LANES] = 0
        if settings.is_counted:
            _count_moments(s, record, len(a.side.counts))
        if settings.is_counted and not is_late:
            leave_out_by_cells(s, settings.bare_cells, 1, ALIASED)
        _explain(s, record, settings, sums, at, lane)
        if settings.max_ld < 1 or not settings.is_counted:
            _leave_out_by_moments(s, record, settings)
        _bound(s, record, settings)
        if is_late and s[IS_UNSURE : IS_UNSURE + LANES].any():
            leave_out_by_cells(s, settings.bare_cells, 1, ALIASED)
        for trait in range(settings.n_traits):
            _find(s, record, trait, sums[trait, at, lane:], cuts[trait, 1])
            add_hits(s, window, j, trait, head, hits)
        end_column(s, head)


@kernel
def _count_moments(s: np.ndarray, record: np.ndarray, n_planes: int) -> None:
    y1, y2, y3 = record[VALUES], record[VALUES + 1], record[VALUES + 2]
    for p in range(n_planes):
        both = s[BOTH + 3 * p * LANES :]
        values = s[A_VALUES + p * LANES :]
        for v in range(LANES):
            n1 = both[v] * y1
            n2 = both[LANES + v] * y2
            n3 = both[2 * LANES + v] * y3
            x = values[v]
            b = n1 + n2 + n3
            bb = n1 * y1 + n2 * y2 + n3 * y3
            s[AB + v] += x * b
            s[ZA + v] += x * x * b
            s[ZB + v] += x * bb
            s[ZZ + v] += x * x * bb


@kernel
def _explain(s: np.ndarray, record: np.ndarray, settings: Settings, sums: np.ndarray, at: int, lane: int) -> None:
    """For dosages this also gives the moments."""
    n_traits = settings.n_traits
    n_vectors = settings.n_vectors
    n_groups = len(settings.group_units)
    unit_b = record[UNIT]
    is_counted = settings.is_counted
    if not is_counted:
        aab = sums[-3, at, lane:]
        abb = sums[-2, at, lane:]
        aabb = sums[-1, at, lane:]
        for v in range(LANES):
            unit = s[A_UNIT + v] * unit_b
            s[ZA + v] = aab[v] * unit * s[A_UNIT + v]
            s[ZB + v] = abb[v] * unit * unit_b
            s[ZZ + v] = aabb[v] * unit**2
    for k in range(n_vectors + n_groups):
        xs = s[A_TRAITS + (n_traits + k) * LANES :]
        y = record[TRAITS + n_traits + k]
        unit = settings.group_units[k - n_vectors] if k >= n_vectors else 1 / WEIGHT_SCALE
        is_ab = is_counted and n_groups == 1 and k == n_vectors
        raw = sums[0 if is_ab else n_traits + k, at, lane:]
        in_ab = 1.0 * (k >= n_vectors and not is_counted)
        for v in range(LANES):
            total = s[AB + v] if is_ab else raw[v] * s[A_UNIT + v] * unit_b
            x = xs[v]
            z = total * unit
            s[AB + v] += in_ab * total
            s[FIT_AB + v] += x * y
            s[FIT_ZA + v] += z * x
            s[FIT_ZB + v] += z * y
            s[FIT_ZZ + v] += z * z


@kernel
def _leave_out_by_moments(s: np.ndarray, record: np.ndarray, settings: Settings) -> None:
    mean_b = record[MEAN]
    per_spread_b = record[PER_SPREAD]
    limit = math.sqrt(settings.max_ld) if settings.max_ld < 1 else 1e9
    for v in range(LANES):
        per_spread = s[A_PER_SPREAD + v] * per_spread_b
        over = abs(s[AB + v] - s[A_MEAN + v] * mean_b) * per_spread - limit
        is_sure = abs(over) > settings.moment_error * per_spread + 5e-4
        s[IS_UNSURE + v] = not is_sure
        leave_out(s, v, is_sure & (over > 0), HIGH_LD)
        leave_out(s, v, is_sure & (s[ZZ + v] == 0), ALIASED)


@kernel
def _bound(s: np.ndarray, record: np.ndarray, settings: Settings) -> None:
    """Leaves in AB and ZZ what the basis does not explain of them, ZZ at its least."""
    bb = record[REST]
    has_b = record[IS_TERM]
    moment_error = settings.moment_error
    least_zz = 2e-7 / settings.n
    for v in range(LANES):
        aa = s[A_REST + v]
        has_a = s[A_IS_TERM + v]
        squares = s[ZZ + v]
        za = (s[ZA + v] - s[FIT_ZA + v]) * has_a
        zb = (s[ZB + v] - s[FIT_ZB + v]) * has_b
        ab = (s[AB + v] - s[FIT_AB + v]) * has_a * has_b
        det = aa * bb - ab * ab
        per_det = 1 / det
        length = math.sqrt(squares)
        alpha = (za * bb - zb * ab) * per_det
        beta = (zb * aa - za * ab) * per_det
        kappa = 8 / 3 * (aa + bb) * per_det
        size = length + abs(alpha) + abs(beta)
        error = moment_error + 3e-7 * kappa
        in_basis = settings.basis_error * length
        drift = error * size + in_basis
        wide = (1 + error * kappa) * per_det
        loss = error * size * size + in_basis * (2 * size + in_basis) + drift * drift * kappa
        zz = squares - s[FIT_ZZ + v] - alpha * za - beta * zb - loss
        is_sure = (det > 8 * moment_error * (aa + bb)) & (zz > 2e-8 * squares + least_zz)
        s[IS_UNSURE + v] += not is_sure
        s[AB + v] = ab
        s[ZZ + v] = zz
        s[ALPHA + v] = alpha
        s[BETA + v] = beta
        s[SLACK + v] = settings.product_error * length
        s[DRIFT + v] = drift * wide
        s[WIDE + v] = wide


@kernel
def _find(s: np.ndarray, record: np.ndarray, trait: int, raw: np.ndarray, cut: float) -> None:
    of_a = s[A_TRAITS + trait * LANES :]
    br = record[TRAITS + trait]
    bb = record[REST]
    unit_b = record[UNIT] / WEIGHT_SCALE
    for v in range(LANES):
        ar = of_a[v]
        on_a = ar * bb - br * s[AB + v]
        on_b = br * s[A_REST + v] - ar * s[AB + v]
        zr = raw[v] * s[A_UNIT + v] * unit_b - s[ALPHA + v] * ar - s[BETA + v] * br
        most = abs(zr) + s[SLACK + v] + s[DRIFT + v] * (abs(on_a) + abs(on_b))
        least_rss = 0.999999 - s[WIDE + v] * abs(on_a * ar + on_b * br)
        s[FOUND + v] = s[IS_UNSURE + v] + (not most * most < cut * least_rss * s[ZZ + v])
