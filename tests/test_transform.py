"""--transform, and the log's advice to use it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import plm_cluster
from plm_cluster import InputError

QUIET = {"mode": "cpu", "quiet": True}


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    ids = [f"s{number}" for number in range(200)]
    calls = pd.DataFrame(rng.binomial(2, 0.3, (200, 30)), ids).add_prefix("m")
    normal = 0.8 * calls["m3"] + rng.normal(size=200)
    pheno = pd.DataFrame(
        {"normal": normal, "size": np.exp(normal).round(1) + 0.1, "status": (normal > 0.5).astype(int)}
    )
    pheno.loc[ids[:7], "size"] = np.nan
    return calls, pheno


@pytest.mark.parametrize("transform", ["log", "rank"])
@pytest.mark.parametrize(("command", "table"), [("scan", "scan"), ("forward", "steps"), ("epistasis", "pairs")])
def test_it_equals_a_column_that_was_transformed_beforehand(study, transform, command, table):
    """Ranks are among the analysed samples, and ties share theirs."""
    calls, pheno = study
    kept = pheno["size"].iloc[:180].dropna()
    values = np.log(kept) if transform == "log" else stats.norm.ppf((stats.rankdata(kept) - 0.5) / len(kept))
    run = getattr(plm_cluster, command)
    ours = run(calls, pheno=pheno, trait="size", transform=transform, keep=list(pheno.index[:180]), **QUIET)
    theirs = run(calls, pheno=pd.DataFrame({"size": values}, kept.index), **QUIET)
    assert len(getattr(ours, table))
    pd.testing.assert_frame_equal(getattr(ours, table), getattr(theirs, table), rtol=1e-9)


@pytest.mark.usefixtures("figures")
def test_the_log_suggests_it_only_for_a_skewed_trait(study, tmp_path):
    calls, pheno = study
    plm_cluster.scan(calls, pheno=pheno, trait="all", out=tmp_path / "raw", **QUIET)
    assert 'Skewed: "size". --transform rank' in (tmp_path / "raw" / "run.log").read_text()
    plm_cluster.scan(calls, pheno=pheno, trait="all", transform="rank", out=tmp_path / "ranks", **QUIET)
    assert "Skewed" not in (tmp_path / "ranks" / "run.log").read_text()
    plm_cluster.report(tmp_path / "ranks", quiet=True)
    assert "rank-normal scores" in (tmp_path / "ranks" / "report.html").read_text()


def test_what_cannot_be_transformed(study):
    calls, pheno = study
    lowest = pheno["normal"].idxmin()
    with pytest.raises(InputError, match=f"normal of {lowest} is .*needs values above 0"):
        plm_cluster.scan(calls, pheno=pheno, trait="normal", transform="log", **QUIET)
    with pytest.raises(InputError, match="status has only two values"):
        plm_cluster.epistasis(calls, pheno=pheno, trait="status", test="logistic", transform="rank", **QUIET)


def test_a_trait_of_0_1_and_2_may_be_plinks_status(study):
    calls, pheno = study
    coded = pheno[["status"]] + 1
    coded.iloc[:5] = 0
    with pytest.raises(InputError, match=r"0, 1 and 2.*add --missing-value=0"):
        plm_cluster.scan(calls, pheno=coded, **QUIET)
    (warning,) = plm_cluster.scan(calls, pheno=coded, missing_value="-9", **QUIET).run["warnings"]
    assert "Here it is taken as a value" in warning
    run = plm_cluster.scan(calls, pheno=coded, missing_value="NA", **QUIET).run
    assert (run["traits"]["status"]["model"], run["traits"]["status"]["n"], run["warnings"]) == ("linear", 200, [])
    run = plm_cluster.scan(calls, pheno=coded, missing_value="0", **QUIET).run
    assert (run["traits"]["status"]["model"], run["traits"]["status"]["n"], run["warnings"]) == ("logistic", 195, [])

    coded["treated"] = np.arange(200) % 2
    coded["litters"] = np.arange(200) % 25 * 1.5
    given = {"pheno": coded, "trait": "status", "missing_value": "0"} | QUIET
    for option in ("covariates", "factors"):
        run = plm_cluster.scan(calls, **given | {option: "treated"}).run
        assert (run["traits"]["status"]["n"], run["warnings"]) == (195, [])
    run = plm_cluster.scan(calls, covariates="litters", **given).run
    assert run["traits"]["status"]["n"] == 188 and "0 in litters (8 rows) is taken as missing" in run["warnings"][0]
