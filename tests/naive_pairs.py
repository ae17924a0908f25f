"""Every pair's test by plain least squares, with none of the package's code. NaN is a missing call."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

COLUMNS = ["index1", "index2", "stat", "df", "df_resid", "n", "beta", "se", "ld_r2", "min_cell"]


def design(n, covariates=(), factors=()):
    levels = [np.equal.outer(factor, np.unique(factor)) for factor in factors]
    return np.column_stack([np.ones(n), *covariates, *levels]).astype(float)


def basis(columns):
    left, values, _ = np.linalg.svd(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), full_matrices=False)
    return left[:, values > 1e-9]


def without(columns, orthonormal):
    for _ in range(2):
        columns = columns - orthonormal @ (orthonormal.T @ columns)
    return columns


def imputed(dosages):
    return np.where(np.isnan(dosages), np.nanmean(dosages, axis=0), dosages)


def varying(dosages):
    return np.flatnonzero(pd.DataFrame(dosages).nunique() > 1)


def cell_counts(a, others):
    """Of one marker with several, after rounding: others x 9."""
    cells = 3 * np.rint(a)[:, None] + np.rint(others)
    cells = np.nan_to_num(cells, nan=9).astype(int) + 10 * np.arange(others.shape[1])
    return np.bincount(cells.ravel(), minlength=10 * others.shape[1]).reshape(-1, 10)[:, :9].astype(float)


def smallest_cell(counts):
    return np.where(counts > 0, counts, np.inf).min(axis=1)


def has_interaction(counts, least, test):
    """Whether the cells of `least` or more samples, among nine counts, give the test's interaction any rank."""
    return _has_interaction(tuple(counts >= least), test)


@cache
def _has_interaction(is_filled, test):
    a, b = np.divmod(np.flatnonzero(is_filled), 3)
    if test in ("genotype-full", "genotype-interaction", "boost", "mdr"):
        return len(a) > 0 and np.linalg.matrix_rank(design(len(a), (), (a, b))) < len(a)
    return len(a) > 0 and np.linalg.matrix_rank(design(len(a), (a, b, a * b))) == 4


def pass_min_cell(rows, dosages, least, test):
    """For each row of a table of pairs, whether --min-cell keeps it."""
    pairs = zip(rows["index1"] - 1, rows["index2"] - 1, strict=True)
    return np.array([has_interaction(cell_counts(dosages[:, i], dosages[:, [j]])[0], least, test) for i, j in pairs])


def linear(dosages, y, fixed, is_calls=True):
    """All the partners of one marker at a time."""
    kept = varying(dosages)
    q = basis(fixed)
    rows = []
    x = imputed(dosages[:, kept])
    x = x - x.mean(axis=0)
    for i in range(len(kept) - 1):
        a = x[:, i : i + 1]
        b = x[:, i + 1 :]
        rest = without(a, q)
        with_a = np.column_stack([q, rest / np.linalg.norm(rest)]) if (rest**2).sum() > 1e-8 * (a**2).sum() else q
        b_rest = without(b, with_a)
        z = without(a * b, with_a)
        r = without(y[:, None], with_a)
        has_b = (b_rest**2).sum(axis=0) > 1e-8 * (b**2).sum(axis=0)
        unit = b_rest / np.where(has_b, np.linalg.norm(b_rest, axis=0), np.inf)
        for _ in range(2):
            z = z - unit * (unit * z).sum(axis=0)
            r = r - unit * (unit * r).sum(axis=0)
        zz = (z**2).sum(axis=0)
        counts = cell_counts(dosages[:, kept[i]], dosages[:, kept[i + 1 :]])
        is_tested = zz > 1e-8 * len(y) * (a * b).var(axis=0) + 1e-20
        if is_calls:
            is_tested &= [_has_interaction(tuple(is_filled), "linear") for is_filled in (counts > 0).tolist()]
        with np.errstate(all="ignore"):
            beta = (z * r).sum(axis=0) / zz
            df_resid = len(y) - with_a.shape[1] - has_b - 1
            se = np.sqrt(((r - beta * z) ** 2).sum(axis=0) / df_resid / zz)
            f = (beta / se) ** 2
        ld = (a * b).sum(axis=0) ** 2 / (a**2).sum() / (b**2).sum(axis=0)
        columns = kept[i] + 1, kept[i + 1 :] + 1, f, 1, df_resid, len(y), beta, se, ld, smallest_cell(counts)
        rows.append(np.column_stack(np.broadcast_arrays(*columns))[is_tested])
    return ranked(np.vstack(rows))


def classes(dosages, y, fixed, beyond_classes):
    rows = []
    for i, j in itertools.combinations(varying(dosages), 2):
        called = ~np.isnan(dosages[:, i] + dosages[:, j])
        a = dosages[called, i]
        b = dosages[called, j]
        trait = y[called]
        if len(trait) < 2:
            continue
        small = design(len(a), fixed[called].T, (a, b) if beyond_classes else ())
        null_basis = basis(small)
        full_basis = basis(design(len(a), small.T, [3 * a + b]))
        df = full_basis.shape[1] - null_basis.shape[1]
        df_resid = len(a) - full_basis.shape[1]
        if df and df_resid:
            null_residual = without(trait, null_basis)
            residual = without(trait, full_basis)
            f = ((null_residual - residual) ** 2).sum() / df / (residual @ residual) * df_resid
            ld = np.corrcoef(a, b)[0, 1] ** 2 if np.ptp(a) and np.ptp(b) else np.nan
            least = np.unique(3 * a + b, return_counts=True)[1].min()
            rows.append([i + 1, j + 1, f, df, df_resid, len(a), np.nan, np.nan, ld, least])
    return ranked(np.array(rows))


def pairs(test, dosages, y, fixed, is_calls=True):
    if test == "linear":
        return linear(dosages, y, fixed, is_calls)
    return classes(dosages, y, fixed, test == "genotype-interaction")


def ranked(rows):
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(["index1", "index2", "df", "df_resid", "n"], int))
    table["neg_log10_p"] = -stats.f.logsf(table["stat"], table["df"], table["df_resid"]) / np.log(10)
    table = table.sort_values("neg_log10_p", ascending=False)
    table["tie"] = (-table["neg_log10_p"].diff() > 1e-9 * table["neg_log10_p"].clip(lower=1e-3)).cumsum()
    return table.sort_values(["tie", "index1", "index2"]).drop(columns="tie").reset_index(drop=True)


def assert_same_pairs(found, expected):
    """`found` is a table of ours."""
    for column in ("index1", "index2", "df", "df_resid", "n", "min_cell"):
        assert found[column].tolist() == expected[column].tolist(), column
    for column in ("stat", "neg_log10_p", "beta", "se", "ld_r2"):
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-8, atol=1e-9, err_msg=column)
