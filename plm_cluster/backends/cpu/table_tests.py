"""The statistics of a table of cases and controls, in float64. The GPU's twins follow table_tests.cu."""

import math

import numpy as np

from .class_sums import LANES
from .jit import kernel
from .screen import ALIASED, CELL, FOUND, FRAME_END, OUTCOME, leave_out, leave_out_by_cells

# Places in `s`. The counts of the cases and of the controls, and any sums of grades, each lie as everyone's counts do
# from 0. Then come their three rows, three columns and total.
ROW, COLUMN, TOTAL, STATUS = range(OUTCOME, OUTCOME + 10 * LANES, 3 * LANES)
CASES, CONTROLS, GRADES, DOSAGES = range(FRAME_END, FRAME_END + 4 * STATUS, STATUS)
DF = DOSAGES + 2 * LANES
EXPECTED = DF + LANES  # the cases that the samples' chances give each cell
ODDS = EXPECTED + 9 * LANES  # of the rows and then of the columns
TABLE_END = ODDS + 6 * LANES

_LONGEST_STEP = 2.0  # in a cell's log odds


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


@kernel(inline=True)
def _expected_odds(s: np.ndarray, cell: int) -> float:
    """Of the first lane. Those of an empty cell are 1."""
    expected = s[EXPECTED + cell * LANES]
    return (expected + 1e-20) / (s[CELL + cell * LANES] - expected + 1e-20)


@kernel(inline=True)
def _deviance(cases: float, controls: float, odds: float) -> float:
    """Of one cell, from some odds."""
    share = (1 + odds) / max(cases + controls, 1.0)
    of_cases = cases * math.log(max(cases, 1e-300) * share / odds)
    return 2 * (of_cases + controls * math.log(max(controls, 1e-300) * share))


@kernel
def _bound_by_expected(s: np.ndarray) -> None:
    """Put in FOUND at least the deviance of the cases from those that are expected."""
    s[FOUND : FOUND + LANES] = 1e-8
    for c in range(9):
        for v in range(LANES):
            at = c * LANES + v
            excess = s[CASES + CELL + at] - s[EXPECTED + at]
            cases = s[EXPECTED + at] + 0.5 * min(excess, 0.0)
            both = s[CELL + at] - 0.5 * abs(excess)
            s[FOUND + v] += excess * excess * both / (cases * (both - cases) + 1e-300)


@kernel
def _bound_by_rows(s: np.ndarray) -> None:
    """Put in FOUND at least the deviance of the cases from their row's share of them."""
    for v in range(LANES):
        most = 1e-8
        for i in range(3):
            cases = s[CASES + ROW + i * LANES + v]
            controls = s[CONTROLS + ROW + i * LANES + v]
            squares = 0.0
            p = cases / max(cases + controls, 1.0)
            for j in range(3):
                at = CELL + (3 * i + j) * LANES + v
                squares += (s[CASES + at] - p * s[at]) ** 2 / max(s[at], 1.0)
            most += squares * (1.57 + 2 * (cases + controls) / max(min(cases, controls), 1.0))
        s[FOUND + v] = most


@kernel
def find_boost(s: np.ndarray, cuts: np.ndarray, has_grades: bool) -> None:
    _leave_out_bare(s)
    if has_grades:
        _bound_by_expected(s)
    else:
        _bound_by_rows(s)
    df1, df2, df4 = cuts[1], cuts[2], cuts[4]
    for v in range(LANES):
        s[FOUND + v] = s[FOUND + v] >= (df4 if s[DF + v] > 2 else df2 if s[DF + v] > 1 else df1)
    for v in range(LANES):
        if s[FOUND + v] and not s[OUTCOME + v]:
            s[FOUND + v] = _cells_may_reach(s[v:], cuts[int(s[DF + v])] - 1e-8, has_grades)


@kernel
def _cells_may_reach(s: np.ndarray, cut: float, has_grades: bool) -> bool:
    """Whether the first lane's deviance still reaches the cut, with the expected odds or else with Kirkwood's, and
    after each of a few rounds of proportional fitting.
    """
    for x in range(6):  # the rows and then the columns
        s[ODDS + x * LANES] = 1 if has_grades else _odds(s, ROW + x * LANES) / (_odds(s, TOTAL) if x < 3 else 1)
    for _ in range(4 + has_grades):
        deviance = 0.0
        for c in range(9):
            odds = _fitted_odds(s, c, has_grades)
            deviance += _deviance(s[CASES + CELL + c * LANES], s[CONTROLS + CELL + c * LANES], odds)
        if deviance < cut or cut <= 0:
            return cut <= 0
        for x in range(6):
            cases = controls = 1e-3
            for y in range(3):
                c = 3 * x + y if x < 3 else 3 * y + x - 3
                odds = _fitted_odds(s, c, has_grades)
                share = s[CELL + c * LANES] / (1 + odds)
                cases += share * odds
                controls += share
            s[ODDS + x * LANES] *= _odds(s, ROW + x * LANES) * controls / cases
    return True


@kernel(inline=True)
def _fitted_odds(s: np.ndarray, cell: int, has_grades: bool) -> float:
    odds = s[ODDS + cell // 3 * LANES] * s[ODDS + (3 + cell % 3) * LANES]
    return odds * _expected_odds(s, cell) if has_grades else odds


@kernel
def find_logistic(s: np.ndarray, cut: float, bare_cells: np.ndarray) -> None:
    leave_out_by_cells(s, bare_cells, 1, ALIASED)
    for v in range(LANES):
        leave_out(s, v, s[CASES + TOTAL + v] * s[CONTROLS + TOTAL + v] == 0, ALIASED)
    _bound_by_expected(s)
    for v in range(LANES):
        may_reach = s[FOUND + v] >= cut and not s[OUTCOME + v]
        s[FOUND + v] = may_reach and (cut <= 0 or _product_may_reach(s[v:], cut))


@kernel
def _product_may_reach(s: np.ndarray, cut: float) -> bool:
    """Whether the bound on the first lane's likelihood ratio still reaches the cut after each of a few Newton steps."""
    work = np.empty((9, 9))
    odds = work[0]
    weights = work[1]
    residuals = work[2]
    without = work[3]
    with_product = work[4]
    for c in range(9):
        odds[c] = _expected_odds(s, c)
    for _ in range(5):
        for c in range(9):
            fitted = s[CELL + c * LANES] * odds[c] / (1 + odds[c])
            weights[c] = fitted / (1 + odds[c])
            residuals[c] = s[CASES + CELL + c * LANES] - fitted
        _newton_steps(weights, residuals, work[5:], without, with_product)

        is_table = True
        longest = _LONGEST_STEP
        for c in range(9):
            residuals[c] -= weights[c] * with_product[c]
            is_table &= -s[CONTROLS + CELL + c * LANES] <= residuals[c] <= s[CASES + CELL + c * LANES]
            longest = max(longest, abs(without[c]))
        deviance = 1e-6
        for c in range(9):
            moved = residuals[c] if is_table else 0.0
            deviance += _deviance(s[CASES + CELL + c * LANES] - moved, s[CONTROLS + CELL + c * LANES] + moved, odds[c])
        if deviance < cut:
            return False
        for c in range(9):
            odds[c] *= math.exp(without[c] * _LONGEST_STEP / longest)
    return True


@kernel
def _newton_steps(
    weights: np.ndarray, residuals: np.ndarray, terms: np.ndarray, without: np.ndarray, with_product: np.ndarray
) -> None:
    """Fill in Newton's step in each cell's log odds, without ab and with it. `terms` is room for 1, a, b and ab."""
    for c in range(9):
        terms[0, c] = 1
        terms[1, c] = c // 3 - 1
        terms[2, c] = c % 3 - 1
        terms[3, c] = terms[1, c] * terms[2, c]
        with_product[c] = 0
    for k in range(4):
        squares = score = 0.0
        for c in range(9):
            squares += weights[c] * terms[k, c] ** 2
            score += residuals[c] * terms[k, c]
        for c in range(9):
            without[c] = with_product[c]
            with_product[c] += score / squares * terms[k, c]
        for later in range(k + 1, 4):
            shared = 0.0
            for c in range(9):
                shared += weights[c] * terms[k, c] * terms[later, c]
            for c in range(9):
                terms[later, c] -= shared / squares * terms[k, c]


@kernel
def find_mdr(s: np.ndarray, cut: float, is_everyone: bool) -> None:
    for v in range(LANES):
        cases = s[CASES + TOTAL + v]
        controls = s[CONTROLS + TOTAL + v]
        excess = 0.0
        for c in range(9):
            excess += abs(s[CASES + CELL + c * LANES + v] * controls - s[CONTROLS + CELL + c * LANES + v] * cases)
        leave_out(s, v, is_everyone & (cases * controls == 0), ALIASED)
        s[FOUND + v] = (cases * controls > 0) & (excess >= (4 * cut - 2) * cases * controls)


@kernel
def find_odds_ratio(s: np.ndarray, cut: float) -> None:
    _leave_out_bare(s)
    for v in range(LANES):
        ratio = 1.0
        variance = 0.0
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
    n = s[at + TOTAL]
    a1 = s[at + ROW + LANES]
    a2 = s[at + ROW + 2 * LANES]
    b1 = s[at + COLUMN + LANES]
    b2 = s[at + COLUMN + 2 * LANES]
    cell = at + CELL + 4 * LANES
    a = a1 + 2 * a2
    b = b1 + 2 * b2
    ab = s[cell] + 2 * (s[cell + LANES] + s[cell + 3 * LANES]) + 4 * s[cell + 4 * LANES]
    return n * ab - a * b, (n * (a1 + 4 * a2) - a * a) * (n * (b1 + 4 * b2) - b * b)


@kernel
def find_correlation(s: np.ndarray, cut: float) -> None:
    for v in range(LANES):
        first, first_squares = _within(s, CASES + v)
        second, second_squares = _within(s, CONTROLS + v)
        leave_out(s, v, first_squares * second_squares == 0, ALIASED)
        difference = first / math.sqrt(first_squares) - second / math.sqrt(second_squares)
        variance = 1 / (s[CASES + TOTAL + v] - 1) + 1 / (s[CONTROLS + TOTAL + v] - 1)
        s[FOUND + v] = abs(difference) + 1e-12 >= cut * math.sqrt(variance)
