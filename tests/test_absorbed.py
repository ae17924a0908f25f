"""The largest factor is absorbed wherever it stands, and the tables are those of the order in which it was given."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import plm_cluster as plm
from plm_cluster.models.design import Design, Factor

N = 240
ORDERS = ["site,cross", "origin,cross", "site,origin,cross,block", "block,half,origin,site,cross", "one,cross,origin"]


@pytest.fixture(scope="module")
def study():
    """`cross` has the most levels. It explains `origin`, and a part of `half`."""
    rng = np.random.default_rng(0)
    cross = rng.permutation(np.arange(N) % 30)
    genotypes = rng.integers(0, 3, (N, 40))
    pheno = pd.DataFrame(
        {
            "cross": cross,
            "origin": rng.integers(4, size=30)[cross],
            "half": np.where(cross % 3 == 0, 0, rng.integers(1, 3, N)),
            "site": rng.integers(5, size=N),
            "block": rng.integers(3, size=N),
            "one": 1,
            "age": rng.normal(size=N),
        }
    )
    pheno["y"] = rng.normal(size=30)[cross] + pheno["site"] / 3 + genotypes[:, 7] + rng.normal(size=N)
    pheno["case"] = (pheno["y"] + 4 * rng.normal(size=N) > 2).astype(int)
    return genotypes, pheno


def both_ways(monkeypatch, run):
    """The result as it is, and with the first factor absorbed, which fits the columns in their given order."""
    found = run()
    fit = Design.fit
    monkeypatch.setattr(Design, "fit", lambda design, *more: fit(replace(design, absorbs_first=True), *more))
    return found, run()


def assert_same(table, other):
    pd.testing.assert_frame_equal(table, other, rtol=1e-8, atol=1e-10)


def test_the_largest_factor_takes_no_vectors():
    samples = np.arange(N)
    factors = {name: Factor(list(map(str, range(n))), samples % n) for name, n in (("few", 7), ("many", 30))}
    design = Design("y", samples >= 0, {}, samples[:0], np.sin(samples), {}, factors, 0 * samples, None)
    fit = design.fit()
    assert (len(fit.group_sizes), fit.n_vectors) == (30, 6)


@pytest.mark.parametrize("factors", ORDERS)
def test_fit_keeps_its_coefficients_and_sequential_tests(study, monkeypatch, factors):
    _, pheno = study
    found, wanted = both_ways(
        monkeypatch, lambda: plm.fit(pheno=pheno, trait="y", factors=factors, covariates="age", quiet=True)
    )
    for name in ("model", "anova", "fitted"):
        assert_same(getattr(found, name), getattr(wanted, name))
    assert list(dict.fromkeys(found.model["term"]))[-1] == "age"


@pytest.mark.parametrize(("trait", "factors"), [("y", ORDERS[0]), ("y", ORDERS[3]), ("case", "origin,block,site")])
def test_forward_keeps_its_model(study, monkeypatch, trait, factors):
    genotypes, pheno = study
    options = {"pheno": pheno, "trait": trait, "factors": factors, "enter": 0.2, "steps": 2, "mode": "cpu"}
    found, wanted = both_ways(monkeypatch, lambda: plm.forward(genotypes, quiet=True, **options))
    assert len(found.steps)
    assert_same(found.model, wanted.model)


def test_slopes_are_nested_in_their_own_factor_beside_a_larger_one(study):
    genotypes, pheno = study
    result = plm.forward(genotypes, pheno=pheno, trait="y", nest="block", factors="cross", steps=1, mode="cpu")
    assert result.model.dropna(subset="index")[["index", "level"]].to_numpy().tolist() == [[8, at] for at in "012"]


def test_draws_are_within_the_first_factor(study):
    genotypes, pheno = study
    result = plm.resample(genotypes, pheno=pheno, trait="y", factors="site,cross", replicates=2, steps=1, mode="cpu")
    assert result.run["traits"]["y"]["within"] == "site"
