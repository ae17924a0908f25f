"""Tables of cases and controls by two markers' calls, and the statistics that need no fit.

Tables are whole numbers: pairs x (cases, controls) x the first marker's copies x the second's. They hold the samples
that are called at both markers.
"""

import numpy as np

_COPIES = np.arange(3.0)
_ALLELES = np.array([[2.0, 0], [1, 1], [0, 2]])  # of each genotype: the other allele and the effect allele
_LOW_BITS = np.uint64(0x5555555555555555)


def count_cells(a: np.ndarray, b: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pairs x groups x 3 x 3, from packed calls, padded to 16 bytes. A group is such a row with 1 for a member."""
    members, counts = _bits(groups)[0], np.empty((len(a), len(groups), 3, 3), np.int64)
    first, second = ([~(low | high), low & ~high, high & ~low] for low, high in map(_bits, (a, b)))
    for i, j in np.ndindex(3, 3):
        counts[..., i, j] = np.bitwise_count((first[i] & second[j])[:, None] & members).sum(axis=2, dtype=np.uint32)
    return counts


def _bits(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high bit of each call, in an order of their own."""
    left, right = np.split(rows.view("<u8"), 2, axis=1)
    return left & _LOW_BITS | (right & _LOW_BITS) << 1, left >> 1 & _LOW_BITS | right & ~_LOW_BITS


def totals(tables: np.ndarray) -> np.ndarray:
    return np.einsum("...ij->...", tables)


def aliased_cells() -> np.ndarray:
    """For each set of filled cells, as nine bits, whether 1, a, b and ab lack full rank over them.

    They do if the cells lie on a curve on which some sum of the four is 0: any three, or a row and a column.
    """
    masks = np.arange(512)
    crosses = [0b111 << 3 * row | 0b1001001 << column for row in range(3) for column in range(3)]
    return ((np.bitwise_count(masks) < 4) | np.any([masks & ~cross == 0 for cross in crosses], axis=0)).astype(np.uint8)


def lacks_rank(counts: np.ndarray) -> np.ndarray:
    """The same, from each pair's nine counts."""
    return aliased_cells()[(counts.reshape(-1, 9) > 0) @ (1 << np.arange(9))].astype(bool)


def interaction_df(tables: np.ndarray) -> np.ndarray:
    """4, but less for a genotype that does not occur, and 0 if there are no cases or no controls."""
    rows, columns = (np.count_nonzero(np.einsum(f"psij->p{axis}", tables), axis=1) - 1 for axis in "ij")
    return rows * columns * totals(tables).all(axis=1)


def high_risk(tables: np.ndarray) -> np.ndarray:
    """The filled cells whose ratio of cases to controls is at least that of their whole table."""
    n_cases, n_controls = np.moveaxis(totals(tables), -1, 0)[..., None, None]
    cases, controls = tables[..., 0, :, :], tables[..., 1, :, :]
    return (cases * n_controls >= controls * n_cases) & (cases > 0)


def rightly_called(tables: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    """The sensitivity and the specificity of calling some cells' samples cases; NaN where there is nobody to call."""
    with np.errstate(invalid="ignore"):
        return totals(tables * np.stack([is_high, ~is_high], axis=-3)) / totals(tables)


def log_odds_ratios(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Between the two markers' alleles, in cases and in controls, with the delta method's variance."""
    counts = (tables + 0.5 * (tables == 0).any(axis=(2, 3), keepdims=True)).reshape(-1, 9)
    copies, signs = np.kron(_ALLELES, _ALLELES), np.array([1, -1, -1, 1])
    alleles = counts @ copies
    variance = np.vecdot(counts, (signs / alleles @ copies.T) ** 2)
    return (np.log(alleles) @ signs).reshape(-1, 2), variance.reshape(-1, 2)


def correlations(counts: np.ndarray) -> np.ndarray:
    """Of the two markers' copies, from any stack of 3 x 3 counts; NaN where one of them is constant."""
    (a, aa), (b, bb) = _centred(counts.sum(axis=-1)), _centred(counts.sum(axis=-2))
    with np.errstate(invalid="ignore"):
        return np.einsum("...i,...ij,...j->...", a, counts, b) / np.sqrt(aa * bb)


def cell_ld(counts: np.ndarray) -> np.ndarray:
    return np.minimum(correlations(counts) ** 2, 1)


def hsic(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray, least_squares: float) -> np.ndarray:
    """Z, from a trait's count and sum in each cell and its squares in all of them; NaN where anything is constant."""
    (a, aa), (b, bb), n, total = (
        _centred(counts.sum(axis=2)),
        _centred(counts.sum(axis=1)),
        totals(counts),
        totals(sums),
    )
    mean = total / np.maximum(n, 1)
    along, ss = np.einsum("pi,pij,pj->p", a, sums - counts * mean[:, None, None], b), squares - total * mean
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(
            (ss > least_squares) & (aa * bb > 0), along * np.sqrt((n - 1.0) ** 3 / (n * aa * bb * ss)), np.nan
        )


def _centred(margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each genotype's copies less their mean, and the squares of those."""
    values = _COPIES - (margin @ _COPIES / np.maximum(margin.sum(axis=-1), 1))[..., None]
    return values, np.vecdot(margin, values * values)
