"""`resample`: its draws, and each replicate against a forward run of its own."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError

from .naive_models import population

FIXED = {"trait": "z", "factors": "family", "covariates": "age", "quiet": True}


@pytest.mark.parametrize("of_model", [{}, {"bootstrap": True}, {"fraction": 0.5, "dosages": True}])
def test_each_replicate_equals_its_own_run(of_model, mode):
    x, pheno, _ = population(0, n=120, missing=0.1)
    x = x * 0.9 if of_model.get("dosages") else x
    rule = {"steps": 5, "exit": 0.01, "alpha": 0.4, "min_maf": 0.3, "condition": "m9", "mode": mode}
    rule["plain"] = "bootstrap" in of_model  # or else its p allows for the repeated samples
    result = plm_cluster.resample(
        x,
        pheno=pheno,
        replicates=5,
        bootstrap=of_model.get("bootstrap"),
        fraction=of_model.get("fraction"),
        **rule,
        **FIXED,
    )
    draws = result.draws.set_index("id")
    sizes = pheno["family"][4:].value_counts()
    assert set(result.replicates["replicate"]) == {1, 2, 3, 4, 5}
    for number, rows in result.replicates.groupby("replicate"):
        ids = draws.index.repeat(draws[f"replicate{number}"])
        share = of_model.get("fraction", 1 if of_model.get("bootstrap") else 0.8)
        assert pheno.loc[ids, "family"].value_counts().to_dict() == np.floor(share * sizes + 0.5).to_dict()
        assert ids.has_duplicates == bool(of_model.get("bootstrap"))
        new_ids = [f"n{i}" for i in range(len(ids))]
        drawn_x, drawn_pheno = (table.loc[ids].set_axis(new_ids) for table in (x, pheno))
        alone = plm_cluster.forward(drawn_x, pheno=drawn_pheno, **rule, **FIXED)
        assert rows["marker"].tolist() == alone.model["term"][5:].tolist()
        np.testing.assert_allclose(rows["beta"], alone.model["beta"][5:], rtol=1e-9)
        np.testing.assert_allclose(rows["F"], alone.steps.groupby("marker")["F"].last()[rows["marker"]], rtol=1e-9)
    assert result.run["passes"] < len(result.replicates)


def test_shares_are_counted_by_marker_and_by_window(monkeypatch):
    x, pheno, places = population(1)
    given = {"pheno": pheno, "map": places, "enter": 0.02, "window": 500, "mode": "cpu"} | FIXED
    result = plm_cluster.resample(x, replicates=10, **given)
    each = result.replicates
    assert len(each) and sorted(result.rmip["marker"]) == sorted(set(each["marker"]))
    for row in result.rmip.itertuples():
        betas = each["beta"][each["marker"] == row.marker]
        assert (row.rmip, row.mean_beta) == (len(betas) / 10, pytest.approx(betas.mean()))
    for row in result.windows.itertuples():
        inside = each[(each["chrom"] == row.chrom) & each["pos"].between(row.start, row.end)]
        assert (row.rmip, row.n_markers) == (inside["replicate"].nunique() / 10, inside["marker"].nunique())
        assert row.end - row.start == 499
        assert (inside["marker"] == row.marker).sum() == inside["marker"].value_counts().max()
    assert result.rmip["rmip"].is_monotonic_decreasing and result.windows["n_markers"].sum() == each["marker"].nunique()

    monkeypatch.setattr("plm_cluster.study.batches.MOST_IN_TEAM", 2)
    pd.testing.assert_frame_equal(
        plm_cluster.resample(x, replicates=3, **given).replicates, each.query("replicate <= 3")
    )
    assert not plm_cluster.resample(x, replicates=1, seed=1, **given).draws.equals(result.draws.iloc[:, :3])
    assert plm_cluster.resample(x, replicates=2, **given | {"enter": 1e-90}).rmip.empty


def test_a_replicate_in_which_the_trait_does_not_vary_is_empty():
    x, pheno, _ = population(0)
    result = plm_cluster.resample(
        x, pheno=pheno.assign(z=np.arange(90) == 7), replicates=9, fraction=0.5, mode="cpu", **FIXED
    )
    assert result.run["traits"]["z"]["n_constant"] == (result.draws.iloc[7, 2:] == 0).sum() > 0


@pytest.mark.parametrize(
    ("options", "message"), [({"fraction": 0.01}, "Raise it"), ({"within": "y"}, "every draw has all")]
)
def test_refusals(options, message, tmp_path):
    x, pheno, _ = population(0)
    store = plm_cluster.convert(x, out=tmp_path / "g.h5", quiet=True)
    with pytest.raises(InputError, match=message):
        plm_cluster.resample(store, pheno=pheno, mode="cpu", dry_run=True, **FIXED, **options)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("resample", {"within": "group", "replicates": 2, "steps": 1}),
        ("scan", {"permute_within": "group", "permutations": 19}),
    ],
)
def test_loci_leaves_out_the_samples_that_its_run_had_no_group_for(command, options, tmp_path):
    x, pheno, places = population(0, n=120)
    groups = pheno[["family"]].rename(columns={"family": "group"})[:-3]
    inputs = {"pheno": pheno[["z"]], "covariate_file": groups, "map": places, "quiet": True}
    run = getattr(plm_cluster, command)(x, **inputs, **options, kinship="none", out=tmp_path).run
    assert run["traits"]["z"]["samples_left_out"]["missing_factor"] == 3
    assert len(plm_cluster.loci(tmp_path, **inputs, top=1).loci) == 1
