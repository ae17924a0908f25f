"""Each test of cases and controls for one pair at a time, as its source defines it and with none of the package's code.

A function takes the two markers' copies, the status and the covariates of the samples that are called at both. It gives
the columns of that pair's row, or None if the pair cannot be tested.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats

from .naive_pairs import basis, design, smallest_cell, varying, without


def glm(x, y):
    """The deviance, the last coefficient and its standard error, by reweighted least squares on distinct rows."""
    _, first, row = np.unique((x * np.cos(np.arange(x.shape[1]))).sum(axis=1), return_index=True, return_inverse=True)
    x = x[first]
    n = np.bincount(row)
    cases = np.bincount(row, y)
    eta = special.logit((cases + 0.5) / (n + 1))
    q = basis(x)
    before = np.inf
    for _ in range(100):
        p = special.expit(eta)
        rest = special.expit(-eta)
        root = np.sqrt(np.maximum(n * p * rest, 1e-18))
        eta = q @ np.linalg.lstsq(q * root[:, None], root * eta + (cases * rest - (n - cases) * p) / root, 1e-10)[0]
        deviance = -2 * (cases @ special.log_expit(eta) + (n - cases) @ special.log_expit(-eta))
        if abs(before - deviance) < 1e-12 * max(1, deviance / 100):
            break
        before = deviance
    root = np.sqrt(n * special.expit(eta) * special.expit(-eta))
    weighted = x * root[:, None]
    last = weighted[:, -1] - weighted[:, :-1] @ np.linalg.lstsq(weighted[:, :-1], weighted[:, -1], 1e-10)[0]
    with np.errstate(all="ignore"):
        return deviance, last @ (root * eta) / (last @ last), 1 / np.linalg.norm(last)


def chi2(stat, df=1, **more):
    return {"stat": stat, "df": df, "neg_log10_p": -np.log10(special.chdtrc(df, max(stat, 0))), **more}


def normal(z, **more):
    return chi2(z * z, **more) | {"stat": z}


def table(a, b):
    return np.bincount((3 * a + b).astype(int), minlength=9).reshape(3, 3)


def boost(a, b, y, fixed):
    if (df := (len(set(a)) - 1) * (len(set(b)) - 1)) and np.ptp(y):
        return chi2(glm(design(len(y), fixed.T, (a, b)), y)[0] - glm(design(len(y), fixed.T, [3 * a + b]), y)[0], df)


def logistic(a, b, y, fixed):
    """Its beta is infinite if the product separates the cases from the controls."""
    x = np.column_stack([fixed, a, b, a * b])
    if (
        not np.ptp(y)
        or np.linalg.matrix_rank(design(len(y), (a, b, a * b))) < 4
        or basis(x).shape[1] == basis(x[:, :-1]).shape[1]
    ):
        return None
    deviance, beta, se = glm(x, y)
    lrt = glm(x[:, :-1], y)[0] - deviance
    if se > 1e3:
        return {"beta": np.inf, "lrt": lrt}
    return chi2((beta / se) ** 2, beta=beta, se=se, lrt=lrt, odds_ratio=np.exp(beta))


def odds_ratio(a, b, y, fixed):
    if not (np.ptp(a) and np.ptp(b) and np.ptp(y)):
        return None
    beta = variance = 0
    for status, sign in ((1, 1), (0, -1)):
        n = table(a[y == status], b[y == status])
        n = n + 0.5 * (n == 0).any()
        slopes = np.zeros((3, 3))
        for u, v in itertools.product((0, 1), repeat=2):
            copies = np.outer(*([0, 1, 2] if allele else [2, 1, 0] for allele in (u, v)))
            beta += sign * (-1) ** (u + v) * np.log((n * copies).sum())
            slopes += (-1) ** (u + v) * copies / (n * copies).sum()
        variance += (n * slopes**2).sum()
    return chi2(beta**2 / variance, beta=beta, se=variance**0.5)


def correlation(a, b, y, fixed):
    groups = [y == 1, y == 0]
    if all(len(set(marker[group])) > 1 for marker in (a, b) for group in groups):
        cases, controls = (np.corrcoef(a[group], b[group])[0, 1] for group in groups)
        z = (cases - controls) / np.sqrt(sum(1 / (group.sum() - 1) for group in groups))
        return normal(z, r_cases=cases, r_controls=controls)


def hsic(a, b, y, fixed):
    if np.ptp(a) and np.ptp(b) and np.ptp(y) > 1e-9:
        return normal(np.prod(stats.zscore([a, b, y], axis=1, ddof=1), axis=0).sum() / np.sqrt(len(y)))


def high_risk(a, b, y):
    cases, controls = (table(a[y == status], b[y == status]) for status in (1, 0))
    return (cases * controls.sum() >= controls * cases.sum()) & (cases + controls > 0)


def accuracy(is_high, a, b, y):
    called = is_high[a.astype(int), b.astype(int)]
    return (called[y == 1].mean() + (~called[y == 0]).mean()) / 2 if len(set(y)) == 2 else np.nan


def mdr(a, b, y, fixed):
    if np.ptp(y):
        return {"stat": accuracy(high_risk(a, b, y), a, b, y)}


def cross_validated(a, b, y, folds):
    """Each fold's training and test accuracy, from whole columns."""
    called = ~np.isnan(a + b)
    found = []
    for fold in range(folds.max() + 1):
        training, test = ([column[called & side] for column in (a, b, y)] for side in (folds != fold, folds == fold))
        found.append([accuracy(high_risk(*training), *subset) for subset in (training, test)])
    return np.array(found).T


def pairs(test, dosages, y, fixed):
    """The best first. Those that are separated come last, with no statistic."""
    rows = []
    one = globals()[test.replace("-", "_")]
    y = without(y, basis(fixed)) if test == "hsic" else y
    for i, j in itertools.combinations(varying(dosages), 2):
        called = ~np.isnan(dosages[:, i] + dosages[:, j])
        a = dosages[called, i]
        b = dosages[called, j]
        if called.any() and (row := one(a, b, y[called], fixed[called])):
            ld = np.corrcoef(a, b)[0, 1] ** 2 if np.ptp(a) and np.ptp(b) else np.nan
            least = smallest_cell(table(a, b).reshape(1, 9))[0]
            rows.append({"index1": i + 1, "index2": j + 1, "n": len(a), "ld_r2": ld, "min_cell": least, **row})
    found = pd.DataFrame(rows)
    score = found["stat" if test == "mdr" else "neg_log10_p"].sort_values(ascending=False)
    found["tie"] = (score.isna() | (-score.diff() > 1e-9 * score.clip(lower=1e-3))).cumsum()
    return found.sort_values(["tie", "index1", "index2"]).drop(columns="tie").reset_index(drop=True)


def assert_same_rows(found, expected):
    """`found` is a table of ours."""
    assert found[["index1", "index2"]].to_numpy().tolist() == expected[["index1", "index2"]].to_numpy().tolist()
    for column in expected:
        tolerance = 1e-6 if "beta" in expected and "lrt" in expected else 1e-8  # as far as `glm` converges
        np.testing.assert_allclose(found[column].astype(float), expected[column], tolerance, 1e-8, err_msg=column)
