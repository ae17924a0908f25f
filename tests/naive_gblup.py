"""GBLUP on whole matrices, refitted from scratch."""

from typing import NamedTuple

import numpy as np
from scipy import optimize


class Gblup(NamedTuple):
    predicted: np.ndarray
    gebv: np.ndarray
    se: np.ndarray
    variances: np.ndarray  # of each kinship, and of the error


def centred(dosages):
    """Samples x markers, with a missing call at the mean."""
    return np.nan_to_num(dosages - np.nanmean(dosages, axis=0))


def kinship(dosages):
    markers = centred(dosages)
    return markers @ markers.T / np.count_nonzero(markers.any(axis=0))


def unseen(dosages):
    """What each sample's missing calls would add to the kinship's diagonal."""
    variances = np.nanvar(dosages, axis=0)
    return np.isnan(dosages) @ variances / np.count_nonzero(variances)


def gblup(kinships, x, y, n_loci=0):
    """`y` is NaN where it is not known. The last `n_loci` columns of `x` belong to the genetic value."""
    known = ~np.isnan(y)
    df = known.sum() - x.shape[1]

    def parts(ratios):
        genetic = np.tensordot(ratios, kinships, 1)
        inverse = np.linalg.inv(np.eye(known.sum()) + genetic[known][:, known])
        of_effects = np.linalg.inv(x[known].T @ inverse @ x[known])
        to_effects = of_effects @ x[known].T @ inverse
        return genetic, inverse, of_effects, to_effects, inverse - inverse @ x[known] @ to_effects

    def deviance(roots):
        _, inverse, of_effects, _, projection = parts(roots**2)
        log_volumes = np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(of_effects)[1]
        return df * np.log(y[known] @ projection @ y[known]) - log_volumes

    found = optimize.minimize(deviance, np.ones(len(kinships)), method="BFGS", jac="3-point", options={"gtol": 1e-7})
    genetic, inverse, _, to_effects, projection = parts(found.x**2)
    ve = y[known] @ projection @ y[known] / df
    to_u = genetic[:, known] @ projection
    of_loci = x * (np.arange(x.shape[1]) >= x.shape[1] - n_loci)
    to_gebv = to_u + of_loci @ to_effects
    errors = genetic - 2 * to_gebv @ genetic[known] + to_gebv @ np.linalg.inv(inverse) @ to_gebv.T
    predicted = (x @ to_effects + to_u) @ y[known]
    return Gblup(predicted, to_gebv @ y[known], np.sqrt(ve * errors.diagonal()), np.append(found.x**2, 1) * ve)
