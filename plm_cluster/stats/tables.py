"""Tables of cases and controls by two markers' calls, and the statistics that need no fit.

Tables are whole numbers: pairs x (cases, controls) x the first marker's copies x the second's. They hold the samples
that are called at both markers.
"""

import itertools

import numpy as np

_COPIES = np.arange(3.0)
_ALLELES = np.array([[2.0, 0], [1, 1], [0, 2]])  # of each genotype: the other allele and the effect allele
_ALLELE_PAIRS = np.kron(_ALLELES, _ALLELES)  # 9 x 4: what a sample in each cell adds to the 2 x 2 table of alleles
_ODDS_RATIO_SIGNS = np.array([1, -1, -1, 1])


def totals(tables: np.ndarray) -> np.ndarray:
    """The sum over the nine cells."""
    return np.einsum("...ij->...", tables)


def aliased_cells() -> np.ndarray:
    """For each set of filled cells, as nine bits, whether 1, a, b and ab lack full rank over them.

    They do if the cells lie on a curve on which some sum of the four is 0: any three, or a row and a column.
    """
    cell_sets = np.arange(512)
    is_aliased = np.bitwise_count(cell_sets) < 4
    for row, column in np.ndindex(3, 3):
        cross = (0b111 << 3 * row) | (0b1001001 << column)
        is_aliased |= (cell_sets & ~cross) == 0
    return is_aliased.astype(np.uint8)


def additive_cells() -> np.ndarray:
    """For each set of filled cells, as nine bits, whether the two markers' classes fit them all, whatever their values.

    They do unless the cells hold a loop: the corners of a rectangle, or two cells in every row and every column.
    """
    rectangles = [
        (1 << left | 1 << right) * (1 << 3 * top | 1 << 3 * bottom)
        for top, bottom in itertools.combinations(range(3), 2)
        for left, right in itertools.combinations(range(3), 2)
    ]
    hexagons = [
        511 - (1 << first | 8 << second | 64 << third) for first, second, third in itertools.permutations(range(3))
    ]
    loops = np.array(rectangles + hexagons)
    has_loop = (np.arange(512)[:, None] & loops == loops).any(axis=1)
    return (~has_loop).astype(np.uint8)


def lacks_rank(counts: np.ndarray) -> np.ndarray:
    """Whether 1, a, b and ab lack full rank over each pair's filled cells, from its nine counts."""
    cell_sets = (counts.reshape(-1, 9) > 0) @ (1 << np.arange(9))
    return aliased_cells()[cell_sets].astype(bool)


def interaction_df(tables: np.ndarray) -> np.ndarray:
    """(The first marker's genotypes - 1) x (the second's - 1), or 0 if there are no cases or no controls."""
    n_of_first = np.count_nonzero(np.einsum("psij->pi", tables), axis=1)
    n_of_second = np.count_nonzero(np.einsum("psij->pj", tables), axis=1)
    has_both_statuses = totals(tables).all(axis=1)
    return np.where(has_both_statuses, (n_of_first - 1) * (n_of_second - 1), 0)


def high_risk(tables: np.ndarray) -> np.ndarray:
    """Flags of the filled cells whose ratio of cases to controls is at least that of their whole table."""
    cases = tables[..., 0, :, :]
    controls = tables[..., 1, :, :]
    n_cases = totals(cases)[..., None, None]
    n_controls = totals(controls)[..., None, None]
    return (cases * n_controls >= controls * n_cases) & (cases > 0)


def rightly_called(tables: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    """The sensitivity and the specificity of calling some cells' samples cases; NaN where there is nobody to call."""
    is_right = np.stack([is_high, ~is_high], axis=-3)
    with np.errstate(invalid="ignore"):
        return totals(tables * is_right) / totals(tables)


def log_odds_ratios(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds ratio between the two markers' alleles, and its variance by the delta method.

    Both are pairs x (cases, controls). A table that has an empty cell gets half a sample more in every cell.
    """
    has_empty_cell = (tables == 0).any(axis=(2, 3), keepdims=True)
    counts = (tables + 0.5 * has_empty_cell).reshape(-1, 9)
    alleles = counts @ _ALLELE_PAIRS
    log_ratios = np.log(alleles) @ _ODDS_RATIO_SIGNS
    slopes = (_ODDS_RATIO_SIGNS / alleles) @ _ALLELE_PAIRS.T  # of the log odds ratio, by each cell's count
    variances = np.vecdot(counts, slopes**2)
    return log_ratios.reshape(-1, 2), variances.reshape(-1, 2)


def correlations(counts: np.ndarray) -> np.ndarray:
    """The correlation of the two markers' copies, from any stack of 3 x 3 counts; NaN where one is constant."""
    a, a_squares = _centred(counts.sum(axis=-1))
    b, b_squares = _centred(counts.sum(axis=-2))
    with np.errstate(invalid="ignore"):
        return np.einsum("...i,...ij,...j->...", a, counts, b) / np.sqrt(a_squares * b_squares)


def correlation_deviates(tables: np.ndarray) -> np.ndarray:
    """Z = (r in cases - r in controls) / √(1 / (cases - 1) + 1 / (controls - 1))."""
    r_cases, r_controls = correlations(tables).T
    variance = (1 / np.maximum(totals(tables) - 1, 1)).sum(axis=1)
    return (r_cases - r_controls) / np.sqrt(variance)


def cell_ld(counts: np.ndarray) -> np.ndarray:
    """The two markers' r², from any stack of 3 x 3 counts."""
    return np.minimum(correlations(counts) ** 2, 1)


def hsic(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray, least_squares: float) -> np.ndarray:
    """Z = Σ a b y / √n, with a, b and the trait y standardised. It is NaN where any of the three is constant.

    The counts and the trait's sums are pairs x 3 x 3, and its squares are over all the cells. The trait counts as
    constant if its centred squares are at most `least_squares`.
    """
    a, a_squares = _centred(counts.sum(axis=2))
    b, b_squares = _centred(counts.sum(axis=1))
    n = totals(counts)
    total = totals(sums)
    mean = total / np.maximum(n, 1)
    y_squares = squares - total * mean
    product = np.einsum("pi,pij,pj->p", a, sums - counts * mean[:, None, None], b)
    with np.errstate(invalid="ignore", divide="ignore"):
        z = product * np.sqrt((n - 1.0) ** 3 / (n * a_squares * b_squares * y_squares))
    return np.where((y_squares > least_squares) & (a_squares * b_squares > 0), z, np.nan)


def _centred(margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a marker's counts of each genotype: each genotype's copies less their mean, and the centred squares."""
    mean = margin @ _COPIES / np.maximum(margin.sum(axis=-1), 1)
    values = _COPIES - mean[..., None]
    return values, np.vecdot(margin, values * values)
