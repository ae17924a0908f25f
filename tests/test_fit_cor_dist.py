"""The three small commands, against R, NumPy and SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import plm_cluster
from plm_cluster import InputError

from .helpers import plm, read_table
from .naive_models import population


def test_fit_equals_r(data):
    nam = data / "nam"
    coef, steps = (read_table(next(nam.glob(f"expected/forward_nam3*.{name}.tsv"))) for name in ("coef", "steps"))
    given = {"pheno": nam / "nam3_pheno.tsv", "trait": "GDD_DTA", "factors": "family", "quiet": True}
    result = plm_cluster.fit(nam / "nam3_genotypes.tsv.gz", marker_terms=steps["marker"].tolist(), **given)
    np.testing.assert_allclose(result.model[["beta", "se"]], coef[["estimate", "se"]], rtol=1e-8)
    np.testing.assert_allclose(result.anova["sum_sq"][2:], [*-np.diff(steps["rss"]), steps["rss"].iloc[-1]], rtol=1e-8)

    coef, steps = (read_table(nam / f"expected/nested_nam3_GDD_DTA.{name}.tsv") for name in ("coef", "steps"))
    result = plm_cluster.fit(nam / "nam3_genotypes.tsv.gz", products=("family:" + steps["marker"]).tolist(), **given)
    np.testing.assert_allclose(result.model[["beta", "se"]], coef[["estimate", "se"]], rtol=1e-8)
    assert result.anova["F"].iloc[-2] == pytest.approx(steps["F"].iloc[-1], rel=1e-8)


def test_products_sequential_squares_and_predictions():
    x, pheno, _ = population(0)
    x = x.rename(columns={"m2": "1:5:A:C"}).assign(twin=x["m1"])
    pheno.loc["s0", "family"] = "new"
    pheno.loc["s1", "age"] = np.nan
    terms = {
        "factors": "family",
        "covariates": "age",
        "marker_terms": "m1,twin",
        "products": "m1*1:5:A:C,family:m1,age:m8",
    }
    result = plm_cluster.fit(x, pheno=pheno, trait="z", remove=["s2"], quiet=True, **terms)
    x = x.fillna(x[4:].mean())
    families = pd.get_dummies(pheno["family"])[["F1", "F2"]].to_numpy(float)
    blocks = [
        np.ones(90),
        families,
        pheno["age"],
        x["m1"],
        x["1:5:A:C"],
        x["m1"] * x["1:5:A:C"],
        families * x[["m1"]].to_numpy(),
        pheno["age"] * x["m8"],
    ]
    fits = [np.linalg.lstsq(np.column_stack(blocks[:k])[4:], pheno["z"][4:])[:2] for k in range(1, 9)]
    assert result.anova["term"].tolist() == [
        "family",
        "age",
        "m1",
        "1:5:A:C",
        "m1:1:5:A:C",
        "family:m1",
        "age:m8",
        "Residuals",
    ]
    assert result.anova["df"].tolist() == [2, 1, 1, 1, 1, 2, 1, 76]
    rss = np.concatenate([squares for _, squares in fits])
    np.testing.assert_allclose(result.anova["sum_sq"], [*-np.diff(rss), rss[-1]])
    np.testing.assert_allclose(result.model["beta"].dropna(), fits[-1][0])
    assert result.fitted["id"].tolist() == pheno.index[3:].tolist() and np.isnan(result.fitted["observed"][0])
    np.testing.assert_allclose(result.fitted["fitted"], np.column_stack(blocks)[3:] @ fits[-1][0])


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
def test_trait_correlations_equal_r(data, method, mode):
    found = plm_cluster.cor(
        pheno=data / "maize/mdp_traits.txt", missing_value=-999, method=method, mode=mode, quiet=True
    ).cor
    expected = read_table(data / "maize/expected/trait_correlations.tsv").query(
        "use == 'pairwise' and method == @method"
    )
    assert (
        found[["trait1", "trait2", "n"]].to_numpy().tolist() == expected[["trait1", "trait2", "n"]].to_numpy().tolist()
    )
    np.testing.assert_allclose(found["r"], expected["r"], rtol=1e-10)


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
def test_marker_correlations_equal_those_of_pandas(method, mode):
    x = population(1, m=10, missing=0.01)[0]
    x["half"] = np.where(np.arange(90) < 45, x["m0"], np.nan)
    x["other half"] = np.where(np.arange(90) < 45, 1, x["m1"])
    found = plm_cluster.cor(x.assign(fixed=2), method=method, mode=mode, quiet=True).cor
    with np.errstate(invalid="ignore"):
        expected = x.corr(method).to_numpy()[np.triu_indices(12, 1)]
    np.testing.assert_allclose(found["r"], expected, atol=1e-12)
    assert found["n"].tolist() == [len(x[list(pair)].dropna()) for pair in itertools.combinations(x, 2)]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "maximum", "minkowski", "ibs"])
@pytest.mark.parametrize("dosages", [False, True])
def test_distances_equal_scipys(metric, dosages, mode):
    x = population(2, n=14, m=6 if metric == "maximum" else 300, missing=0)[0].assign(fixed=2)
    x = np.round(np.abs(x - np.random.default_rng(0).random(x.shape) / 4), 3) if dosages else x
    by_hand = {
        "manhattan": ("cityblock", {}),
        "ibs": ("cityblock", {}),
        "maximum": ("chebyshev", {}),
        "minkowski": ("minkowski", {"p": 3}),
    }
    name, settings = by_hand.get(metric, (metric, {}))

    def distance(a, b):
        both = np.array([a, b])[:, ~np.isnan(a + b)]
        share = both.shape[1] / len(a)
        scale = (
            2 * both.shape[1]
            if metric == "ibs"
            else share ** {"maximum": 0, "euclidean": 1 / 2, "minkowski": 1 / 3}.get(metric, 1)
        )
        return pdist(both, name, **settings)[0] / scale

    for table in (x, x.mask(np.random.default_rng(1).random(x.shape) < 0.05)):
        found = plm_cluster.dist(table, metric=metric, power=settings.get("p"), mode=mode, quiet=True).dist
        np.testing.assert_allclose(found, squareform(pdist(table, distance)), rtol=1e-12)


def test_a_dry_run_of_dist_checks_the_memory_and_writes_nothing(sim, tmp_path):
    options = {"dry_run": True, "mode": "cpu", "out": tmp_path / "run", "quiet": True}
    for genotypes in (sim / "genotypes.h5", population(0)[0]):
        result = plm_cluster.dist(genotypes, **options)
        assert result.dist.empty and result.run["n_markers"] and not options["out"].exists()
        with pytest.raises(InputError, match="of host memory"):
            plm_cluster.dist(genotypes, **options, host_memory="100k")


def test_the_commands_need_no_genotypes_for_traits(tmp_path):
    population(0)[1].to_csv(pheno := tmp_path / "p.csv", index_label="id")
    done = plm("fit", "--pheno", pheno, "--trait", "z", "--covariates", "y", "-o", tmp_path / "fit")
    assert "86 samples analysed, and 4 more predicted" in done.stdout, done.stderr
    plm_cluster.cor(pheno=pheno, trait="y,z", out=tmp_path / "cor", mode="cpu", quiet=True)
    squares = read_table(tmp_path / "fit/anova.tsv")["sum_sq"]
    assert squares[0] / squares.sum() == pytest.approx(read_table(tmp_path / "cor/cor.tsv")["r"][0] ** 2)


def test_refusals():
    x, pheno, _ = population(0)
    for command, options, message in (
        ("fit", {"pheno": pheno, "trait": "y", "marker_terms": "m1"}, "--marker-terms needs GENOTYPES"),
        ("fit", {"genotypes": x, "pheno": pheno, "trait": "y", "marker_terms": "m"}, 'The marker "m" is not in these'),
        ("fit", {"genotypes": x, "pheno": pheno, "trait": "y", "products": "m1:age"}, "must be a:b or a\\*b"),
        ("cor", {}, "Give --pheno"),
        ("cor", {"pheno": pheno, "trait": "y"}, "takes 2 to 5,000 traits"),
        ("cor", {"pheno": pheno.rename({"s9": "Total"})}, "seems to sum up"),
        ("dist", {"genotypes": x, "metric": "minkowski"}, "--power"),
        ("dist", {"genotypes": x, "keep": ["s1"]}, "only one sample"),
    ):
        with pytest.raises(InputError, match=message):
            getattr(plm_cluster, command)(**options, quiet=True)
