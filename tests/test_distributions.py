"""Tail probabilities far beyond the range of a double."""

import math

import numpy as np
import pytest
from scipy import integrate, special

from plm_cluster.stats.distributions import chi2_neg_log10_ps, f_neg_log10_p, least_chi2


@pytest.mark.parametrize(
    ("f", "df", "df_resid"),
    [(3000, 1, 5000), (1400, 1, 1e6), (1e17, 1, 60), (700, 25, 4700), (1200, 1, 1e5), (4, 3, 9)],
)
def test_against_quadrature(f, df, df_resid):
    def log_density(x):
        return df / 2 * math.log(df * x / df_resid) - (df + df_resid) / 2 * math.log1p(df * x / df_resid)

    # Over t = log x, relative to the density at f.
    reach = min(30, 100 / (log_density(f) - log_density(f * math.e**0.01)) * 0.01)
    area = integrate.quad(lambda t: math.exp(log_density(f * math.exp(t)) - log_density(f)), 0, reach, epsrel=1e-10)[0]
    expected = -(log_density(f) + math.log(area) - special.betaln(df / 2, df_resid / 2)) / math.log(10)
    assert f_neg_log10_p(f, df, df_resid) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("df", [1, 2, 4])
def test_chi_square_tails_and_their_inverse(df):
    x = np.geomspace(0.01, 3e6, 30)
    areas = [
        integrate.quad(lambda t, x=value: (1 + t / x) ** (df / 2 - 1) * math.exp(-t / 2), 0, np.inf)[0] for value in x
    ]
    log_tail = (df / 2 - 1) * np.log(x / 2) - x / 2 - math.lgamma(df / 2) + np.log(areas) - math.log(2)
    scores = chi2_neg_log10_ps(x, df)
    np.testing.assert_allclose(scores, -log_tail / math.log(10), rtol=1e-7)
    least = least_chi2(scores, df)
    assert (least <= x * (1 + 1e-9)).all() and (least > 0.95 * x).all()
