"""The robust tests of one pair, from dense matrices. Only the saddlepoint and its rule are the package's."""

import numpy as np
from scipy import stats

from plm_cluster.stats.saddlepoint import ResidualTail, calibrated

from .naive_pairs import basis, imputed, without


def terms(test, a, b):
    """The columns that are given, and those that are tested."""
    if test == "linear":
        a, b = imputed(np.column_stack([a, b])).T
        return [a, b], [(a - a.mean()) * (b - b.mean())]
    is_called = ~np.isnan(a + b)
    classes = [(x == call) & is_called for x in (a, b) for call in range(3)]
    cells = [3 * a + b == cell for cell in range(9)]
    return [is_called, *(classes if test == "genotype-interaction" else [])], cells


def multipliers(squares, freedom, class_lists):
    """Three rounds over the lists. A sample whose class is NaN takes no part."""
    each = np.ones((len(class_lists), len(squares)))
    for _ in range(3):
        for number, classes in enumerate(class_lists):
            others = np.delete(each, number, axis=0).prod(axis=0)
            for members in (classes == value for value in np.unique(classes)):
                each[number, members] = ((squares / others)[members].sum() + 5) / (freedom[members].sum() + 5)
    return each.prod(axis=0)


def score_of(p):
    return np.array([-np.log10(p)])


def calibrated_score(row, test, a, b, y, fixed, class_lists, root=None):
    """-log10 p for a `row` of pairs.tsv, whose trait has no long tails. `root` whitens the columns."""
    root = np.eye(len(y)) if root is None else root
    given, tested = terms(test, a, b)
    models = [fixed], [fixed, *given], [fixed, *given, *tested]
    bases = [basis(root @ np.column_stack(columns)) for columns in models]
    null, small, full = (without(root @ y, q) for q in bases)
    null_freedom, _, freedom = (1 - (q**2).sum(axis=1) for q in bases)
    z = (small - full) / np.linalg.norm(small - full)
    nominal = np.array([row.neg_log10_p_nominal])

    tail = ResidualTail(null, 1 - null_freedom)
    deviate = z @ small / np.sqrt(small @ small / (len(y) - bases[1].shape[1]))
    robust_square = stats.chi2.isf(10 ** -tail.scores(z[None], np.array([deviate * tail.sd]))[0], 1)
    by_tail = calibrated(nominal, *(score_of(stats.chi2.sf(x, row.df)) for x in (deviate**2, robust_square)))

    shared = multipliers(null**2 * null_freedom.sum() / (null @ null), null_freedom, class_lists)
    common = (full**2 / shared).sum() / freedom.sum()
    genotypes = np.where(np.isnan(a + b), np.nan, np.rint([a, b]))
    variances = common * shared * multipliers(full**2 / shared / common, freedom, genotypes)
    f = row.stat * (full @ full / freedom.sum()) / (z**2 @ variances)
    by_variance = calibrated(nominal, nominal, score_of(stats.f.sf(f, row.df, row.df_resid)))
    return min(by_tail[0], by_variance[0])
