"""The genotype tests' screen."""

import math

import numpy as np

from ..tiles import WEIGHT_SCALE, Window
from .jit import kernel
from .screen import ALIASED, HIGH_LD, NOT_COUNTED, TESTED, Ready, Settings, add_hit, begin_row, complete, new_row

TRAITS, PER_TRAIT, MISSING_SQUARES = 2, 4, 3


@kernel
def _per(amount: float, count: float) -> float:
    return amount / count if count else 0.0


@kernel
def _has_high_ld(n: np.ndarray, at: int, of_a: np.ndarray, i: int, of_b: np.ndarray, j: int, max_ld: float) -> bool:
    total = a = b = aa = bb = ab = 0.0
    for p in range(3):
        for q in range(3):
            count, x, y = n[p, q, at], of_a[p - 1, i] * (p > 0), of_b[q - 1, j] * (q > 0)
            total, a, b = total + count, a + count * x, b + count * y
            aa, bb, ab = aa + count * x * x, bb + count * y * y, ab + count * x * y
    return (total * ab - a * b) ** 2 > max_ld * (total * aa - a * a) * (total * bb - b * b)


@kernel
def _additive_fit(n: np.ndarray, cell_sum: np.ndarray, at: int) -> tuple[float, int]:
    """What both markers' classes explain, and their rank."""
    fitted, rank = 0.0, 0
    link0 = link1 = link2 = flow0 = flow1 = flow2 = 0.0
    for x in range(3):
        n0, n1, n2 = n[x, 0, at], n[x, 1, at], n[x, 2, at]
        if n0 + n1 + n2:
            s0, s1, s2 = cell_sum[x, 0, at] * (n0 > 0), cell_sum[x, 1, at] * (n1 > 0), cell_sum[x, 2, at] * (n2 > 0)
            per_row = 1 / (n0 + n1 + n2)
            mean = (s0 + s1 + s2) * per_row
            fitted, rank = fitted + mean * (s0 + s1 + s2), rank + 1
            link0, link1, link2 = link0 + n1 * n2 * per_row, link1 + n0 * n2 * per_row, link2 + n0 * n1 * per_row
            flow0, flow1, flow2 = flow0 + s0 - n0 * mean, flow1 + s1 - n1 * mean, flow2 + s2 - n2 * mean
    det, links = link0 * link1 + link2 * (link0 + link1), link0 + link1 + link2
    if det:
        return fitted + (link0 * flow0**2 + link1 * flow1**2 + link2 * flow2**2) / det, rank + 2
    return (fitted + (flow0**2 + flow1**2 + flow2**2) / (2 * links), rank + 1) if links else (fitted, rank)


@kernel
def screen_classes(
    a: Ready,
    b: Ready,
    settings: Settings,
    sums: np.ndarray,
    cuts: np.ndarray,
    window: Window,
    head: np.ndarray,
    hits: np.ndarray,
) -> None:
    row, of_trait, n_planes = new_row(window), new_row(window), len(a.side.counts)
    n, both, of_a, of_b = row.cell, row.both, a.records, b.records
    for place, i in enumerate(range(window.top, window.bottom)):
        if head[0] > len(hits):
            return
        begin_row(a, b, settings, i, window, row)
        is_hit = np.zeros(len(row.outcome), np.bool_)
        for trait in range(settings.n_traits):
            fields = TRAITS + PER_TRAIT * trait
            for p in range(n_planes):
                for q in range(n_planes):
                    for at, raw in enumerate(sums[(q * settings.n_traits + trait) * n_planes + p, place]):
                        of_trait.both[p, q, at] = raw / WEIGHT_SCALE
            margins = slice(fields, fields + n_planes)
            complete(of_trait.cell, of_trait.both, of_a[margins, i], of_b[margins], window.left, 0.0)
            for at, j in enumerate(range(window.left, window.right)):
                if row.outcome[at] != TESTED:
                    continue
                total = everyone = explained = n_summed = 0.0
                spread, n_cells = 1.0, 0
                for x in range(3):
                    for y in range(3):
                        n_summed += both[x, y, at]
                        count, own = n[x, y, at], of_trait.cell[x, y, at]
                        if count > 0:
                            total, everyone, explained = total + count, everyone + own, explained + own * own / count
                            n_cells += 1
                for p in range(2):
                    spread += _per(1 + both[p, 0, at] + both[p, 1, at] + both[p, 2, at], n[1 + p, 0, at])
                    spread += _per(1 + both[0, p, at] + both[1, p, at] + both[2, p, at], n[0, 1 + p, at])
                spread += _per(1 + n_summed, n[0, 0, at])
                error = settings.product_error * math.sqrt(spread) + 1e-6 * math.sqrt(settings.n)
                fitted, rank = everyone * everyone / total, 1
                if settings.is_interaction:
                    fitted, rank = _additive_fit(n, of_trait.cell, at)
                df = n_cells - rank

                if settings.max_ld < 1 and trait == 0 and _has_high_ld(n, at, of_a, i, of_b, j, settings.max_ld):
                    row.outcome[at] = HIGH_LD
                elif df < 1 or total - n_cells < 1:
                    row.outcome[at] = ALIASED
                else:
                    squares = 0.999999 - of_a[fields + MISSING_SQUARES, i] - of_b[fields + MISSING_SQUARES, j]
                    most = math.sqrt(max(explained - fitted, 0) + 1e-5 * explained) + error
                    least_rss = squares - (math.sqrt(explained) + error) ** 2
                    if not most * most * (total - n_cells) < cuts[trait, df] * df * least_rss:
                        add_hit(head, hits, i, j, trait)
                        is_hit[at] |= trait == 0
        for at, outcome in enumerate(row.outcome):
            head[1 + (NOT_COUNTED if is_hit[at] else outcome)] += 1
