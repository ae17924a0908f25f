"""The linear test's screen."""

import math

import numpy as np

from ..tiles import WEIGHT_SCALE, Window
from .jit import kernel
from .screen import ALIASED, HIGH_LD, NOT_COUNTED, TESTED, Ready, Settings, add_hit, begin_row, new_row

UNIT, IS_TERM, REST, MEAN, PER_SPREAD, VALUES, TRAITS = 0, 2, 3, 4, 5, 6, 9


@kernel
def screen_linear(
    a: Ready,
    b: Ready,
    settings: Settings,
    sums: np.ndarray,
    cuts: np.ndarray,
    window: Window,
    head: np.ndarray,
    hits: np.ndarray,
) -> None:
    row, n_traits, n_basis = new_row(window), settings.n_traits, settings.n_vectors + len(settings.group_units)
    is_mean_counted = settings.is_counted and n_basis == settings.n_vectors + 1
    fit = np.empty((5, len(row.outcome)))  # what the basis explains of ab, za, zb and zz; and ab over the groups
    of_a, of_b = a.records, b.records
    for place, i in enumerate(range(window.top, window.bottom)):
        if head[0] > len(hits):
            return
        begin_row(a, b, settings, i, window, row)
        fit[:] = 0
        for k in range(n_basis - is_mean_counted):
            x, ys = np.float64(of_a[TRAITS + n_traits + k, i]), of_b[TRAITS + n_traits + k, window.left :]
            raw, is_group = sums[n_traits + k, place], k >= settings.n_vectors
            unit = settings.group_units[k - settings.n_vectors] if is_group else 1 / WEIGHT_SCALE
            for at in range(len(raw)):
                z = np.float64(raw[at]) * unit
                fit[0, at] += x * ys[at]
                fit[1, at] += z * x
                fit[2, at] += z * ys[at]
                fit[3, at] += z * z
                fit[4, at] += raw[at] if is_group else 0

        unit_a, aa, mean_a = np.float64(of_a[UNIT, i]), np.float64(of_a[REST, i]), np.float64(of_a[MEAN, i])
        for at, j in enumerate(range(window.left, window.right)):
            if row.outcome[at] != TESTED:
                continue
            unit, bb, mean_b = unit_a * of_b[UNIT, j], np.float64(of_b[REST, j]), of_b[MEAN, j]
            ab = za = zb = zz = 0.0
            if settings.is_counted:
                filled = 0
                for p in range(3):
                    x = np.float64(of_a[VALUES + p, i])
                    for q in range(3):
                        filled |= int(row.cell[p, q, at] > 0) << 3 * p + q
                        y = of_b[VALUES + q, j]
                        term = row.both[p, q, at] * x * y
                        ab, za, zb, zz = ab + term, za + term * x, zb + term * y, zz + term * x * y
                if settings.aliased_cells[filled]:
                    row.outcome[at] = ALIASED
                    continue
            else:
                ab, za = fit[4, at] * unit, sums[-3, place, at] * unit * unit_a
                zb, zz = sums[-2, place, at] * unit * of_b[UNIT, j], sums[-1, place, at] * unit * unit
            is_sure, squares, length = True, zz, math.sqrt(zz)
            if settings.max_ld < 1:
                per_spread = of_a[PER_SPREAD, i] * of_b[PER_SPREAD, j]
                over = abs(ab - mean_a * mean_b) * per_spread - math.sqrt(settings.max_ld)
                is_sure = abs(over) > settings.moment_error * per_spread + 5e-4
                if is_sure and over > 0:
                    row.outcome[at] = HIGH_LD
                    continue
            if is_sure and squares == 0:
                row.outcome[at] = ALIASED
                continue

            za, zb, zz = za - fit[1, at] * unit, zb - fit[2, at] * unit, zz - fit[3, at] * unit * unit
            if is_mean_counted:
                z = ab * settings.group_units[0]
                ab, za, zb, zz = ab - mean_a * mean_b, za - z * mean_a, zb - z * mean_b, zz - z * z
            za, zb = za * of_a[IS_TERM, i], zb * of_b[IS_TERM, j]
            ab = (ab - fit[0, at]) * of_a[IS_TERM, i] * of_b[IS_TERM, j]
            per_det = 1 / (aa * bb - ab * ab)
            alpha, beta = (za * bb - zb * ab) * per_det, (zb * aa - za * ab) * per_det

            kappa, size = 8 / 3 * (aa + bb) * per_det, length + abs(alpha) + abs(beta)
            error, in_basis = settings.moment_error + 3e-7 * kappa, settings.basis_error * length
            drift, widen = error * size + in_basis, 1 + error * kappa
            zz -= (
                alpha * za + beta * zb + error * size * size + in_basis * (2 * size + in_basis) + drift * drift * kappa
            )
            is_sure &= 0 < settings.moment_error * kappa < 1 / 3 and zz > 2e-8 * squares + 2e-7 / settings.n
            for trait in range(n_traits):
                ar, br = np.float64(of_a[TRAITS + trait, i]), np.float64(of_b[TRAITS + trait, j])
                on_a, on_b = (ar * bb - br * ab) * per_det, (br * aa - ar * ab) * per_det
                zr = sums[trait, place, at] * unit / WEIGHT_SCALE - alpha * ar - beta * br
                most = abs(zr) + settings.product_error * length + drift * widen * (abs(on_a) + abs(on_b))
                if not (
                    is_sure and most * most < cuts[trait, 1] * (0.999999 - widen * abs(on_a * ar + on_b * br)) * zz
                ):
                    add_hit(head, hits, i, j, trait)
                    row.outcome[at] = NOT_COUNTED if trait == 0 else row.outcome[at]
        for outcome in row.outcome:
            head[1 + outcome] += 1
