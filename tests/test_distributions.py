"""Tail probabilities far beyond the range of a double."""

import math

import pytest
from scipy import integrate, special

from plm_cluster.stats.distributions import f_neg_log10_p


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
