"""Forward regression the slow and obvious way: every candidate model is fitted from scratch."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import plm_cluster


def fit(x, y):
    beta = np.linalg.lstsq(x, y, rcond=None)[0]
    return beta, float(np.sum((y - x @ beta) ** 2))


def is_aliased(x, column):
    centred = column - column.mean()
    return np.ptp(column) == 0 or fit(x, centred)[1] < 1e-8 * (centred @ centred)


def independent(columns, n):
    """The intercept and each column, centred, that those before it do not explain; and which were kept."""
    x = np.ones((n, 1))
    kept = []
    for column in columns:
        kept.append(not is_aliased(x, column))
        if kept[-1]:
            x = np.column_stack([x, column - column.mean()])
    return x, kept


def forward(genotypes, trait, covariates=(), factors=(), steps=50):
    """`genotypes` is samples x markers, with NaN for missing. Gives the steps, the coefficients and the term tests."""
    keep = ~np.isnan(np.column_stack([trait, *covariates, *factors])).any(axis=1)
    y = trait[keep] - trait[keep][0]
    n = int(keep.sum())
    markers = []
    for column in genotypes[keep].T:
        called = column[~np.isnan(column)]
        mean = 0.0 if not len(called) else called[0] if np.ptp(called) == 0 else called.mean()
        markers.append(np.where(np.isnan(column), mean, column))
    terms = [[(f[keep] == level).astype(float) for level in np.unique(f[keep])[1:]] for f in factors]
    terms += [[covariate[keep]] for covariate in covariates]
    floor = 1e-14 * np.sum((y - y.mean()) ** 2)
    found = []

    def design(terms):
        return independent([column for term in terms for column in term], n)

    while len(found) < steps:
        x = design(terms)[0]
        rss = fit(x, y)[1]
        df = n - x.shape[1] - 1
        if df < 1 or rss <= floor:
            break
        after = {j: fit(np.column_stack([x, m]), y)[1] for j, m in enumerate(markers) if not is_aliased(x, m)}
        if not after:
            break
        f = {j: max(rss - left, 0) / (max(left, floor) / df) for j, left in after.items()}
        best, *twins = [j for j in f if f[j] >= max(f.values()) - 1e-9 * max(1e-3, *f.values())]
        found.append({"index": best + 1, "F": f[best], "rss": after[best], "df_resid": df, "twins": twins})
        terms.append([markers[best]])

    x, kept = design(terms)
    beta, rss = fit(x, y)
    variance = max(rss, floor) / (n - x.shape[1])
    se = np.sqrt(variance * np.sum(np.linalg.pinv(x) ** 2, axis=1))
    coefficients = np.full((len(kept), 2), np.nan)
    coefficients[kept] = np.column_stack([beta, se])[1:]
    tests = []
    for place, term in enumerate(terms):
        without = design(terms[:place] + terms[place + 1 :])[0]
        df = x.shape[1] - without.shape[1]
        tests += [((fit(without, y)[1] - rss) / df / variance if df else np.nan, df)] * len(term)
    return found, coefficients, np.array(tests).reshape(-1, 2)


def as_options(trait, covariates, factors):
    """The options that give the product these arrays, with no number taken for a missing one."""
    covariates = {f"c{number}": values for number, values in enumerate(covariates)}
    factors = {f"f{number}": levels for number, levels in enumerate(factors)}
    pheno = pd.DataFrame({"y": trait} | covariates | factors)
    model = {"pheno": pheno, "trait": "y", "covariates": list(covariates), "factors": list(factors)}
    return model | {"missing_call": "NA", "missing_value": "NA", "quiet": True}


def check(genotypes, trait, covariates=(), factors=(), steps=50, **options):
    """Run the product and the naive version, and compare everything."""
    options = as_options(trait, covariates, factors) | {"enter": 1} | options
    result = plm_cluster.forward(genotypes, steps=steps, **options)
    expected, coefficients, tests = forward(genotypes, trait, covariates, factors, steps)
    assert result.steps["index"].tolist() == [step["index"] for step in expected]
    for ours, step in zip(result.steps.itertuples(), expected, strict=True):
        assert pytest.approx(step["F"], rel=1e-7, abs=1e-9) == ours.F
        assert ours.rss == pytest.approx(step["rss"], rel=1e-7, abs=1e-13)
        assert ours.p_nominal == pytest.approx(stats.f.sf(ours.F, 1, step["df_resid"]), rel=1e-9, abs=1e-280)
        assert (ours.df_resid, ours.n_twins) == (step["df_resid"], len(step["twins"]))
        assert ("" if pd.isna(ours.twins) else ours.twins) == ",".join(map(str, step["twins"][:20]))
    np.testing.assert_allclose(result.model[["beta", "se"]][1:], coefficients, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(result.model[["F", "df"]][1:].to_numpy(float), tests, rtol=1e-6, atol=1e-7)
    return result


def random_case(seed, n, m, dosages=False):
    """Genotypes with all the awkward markers in them, and a trait, covariates and factors with gaps."""
    rng = np.random.default_rng(seed)
    genotypes = rng.binomial(2, rng.uniform(0.05, 0.6, m), (n, m)).astype(float)
    if dosages:
        genotypes = np.round(np.clip(genotypes + rng.normal(0, 0.2, (n, m)), 0, 2), 4)
    trait = genotypes[:, rng.integers(m, size=3)] @ rng.normal(0, 1, 3) + rng.normal(0, 1, n)
    genotypes[rng.random((n, m)) < rng.choice([0, 0.05, 0.4])] = np.nan
    for j in rng.integers(1, m, size=m // 3) if m > 1 else ():
        other = genotypes[:, rng.integers(m)]
        genotypes[:, j] = [other, np.round(2 - other, 4), np.ones(n), np.full(n, np.nan)][rng.integers(4)]
    genotypes[:2, 0] = 0, 2
    covariates = [rng.normal(50, 3, n) for _ in range(rng.integers(3))]
    factors = [rng.integers(3, size=n).astype(float) for _ in range(rng.integers(3))]
    if len(covariates) == 2:
        covariates.append(covariates[0] - 2 * covariates[1])
    if factors and rng.random() < 0.5:
        covariates.append(3.0 * factors[0])
    for column in (trait, *covariates[:1], *factors[:1]):
        column[rng.integers(n, size=rng.integers(2))] = np.nan
    return genotypes, trait, covariates, factors


def saddlepoint_score(z, statistic, draws):
    """-log10 P(|sum of z U| >= |statistic|) for U drawn from `draws`, with no table and a general root finder."""

    def tilted(tilt):
        exponents = tilt * np.outer(z, draws)
        totals = special.logsumexp(exponents, axis=1)
        chances = np.exp(exponents - totals[:, None])
        means = chances @ draws
        return np.sum(totals - np.log(len(draws))), z @ means, z**2 @ (chances @ draws**2 - means**2)

    def one_sided(target):
        far = np.sign(target) * 1e3 / np.linalg.norm(z) / draws.std()
        if abs(tilted(far)[1]) < abs(target):
            return 0.0
        tilt = optimize.brentq(lambda tilt: tilted(tilt)[1] - target, 0, far)
        k, _, curvature = tilted(tilt)
        w = np.sqrt(2 * (tilt * target - k))
        v = abs(tilt) * np.sqrt(curvature)
        return min(stats.norm.sf(w + np.log(v / w) / w), np.exp(-w * w / 2))

    return -np.log10(one_sided(statistic) + one_sided(-statistic))
