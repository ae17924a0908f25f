"""`forward` beyond plain steps: drops, criteria, nesting, kinship, conditioning, permutations, intervals, residuals."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.methods.permutations import orders_of

from . import naive_loci
from .helpers import read_table
from .naive_models import FIXED, Models, kinship, population

RULES = {
    "drops": {"enter": 0.3, "exit": 0.3},
    "a stricter exit": {"enter": 1, "exit": 0.02},
    "bic": {"criterion": "bic"},
    "ebic": {"criterion": "ebic"},
    "given": {"enter": 0.2, "condition": ["m3", "m30"]},
}


def assert_steps(result, expected):
    assert result.steps[["action", "marker", "df"]].to_numpy().tolist() == [[*row[:2], row[3]] for row in expected]
    np.testing.assert_allclose(result.steps["F"], [row[2] for row in expected], rtol=1e-6)


def options_of(kind, x):
    mixed = {"kinship": kinship(x), "plain": kind == "mixed"}
    return {"nested": {"nest": "family"}, "mixed": mixed, "refitted": mixed}.get(kind, {})


@pytest.mark.parametrize("kind", ["plain", "few-pass", "nested", "mixed", "refitted"])
def test_steps_equal_the_naive_ones(kind, mode, monkeypatch):
    monkeypatch.setenv("PLM_SEARCH", "plain" if kind == "plain" else "few-pass")
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 8)
    n_drops = 0
    for seed, rule in enumerate(RULES.values()):
        x, pheno, _ = population(seed + 10)
        of_kind = options_of(kind, x)
        result = plm_cluster.forward(x, pheno=pheno, trait="z", steps=9, mode=mode, **FIXED, **rule, **of_kind)
        models = Models(
            x, pheno, "z", kind == "nested", of_kind.get("kinship"), rule.get("condition", ()), kind == "refitted"
        )
        expected = models.stepwise(9, **rule)
        assert_steps(result, expected)
        assert ("vg" in result.steps) == (kind == "refitted")
        if kind == "refitted" and expected:
            np.testing.assert_allclose(result.steps[["vg", "ve"]], [row[4:] for row in expected], rtol=1e-5, atol=1e-6)
        n_drops += (result.steps["action"] == "drop").sum()
        inside = result.model.dropna(subset="index")["term"].unique().tolist()
        tests = [models.test(name, [other for other in inside if other != name])[1] for name in inside]
        np.testing.assert_allclose(result.model.dropna(subset="index").drop_duplicates("term")["F"], tests, rtol=1e-6)
        if "criterion" in rule and kind == "refitted":
            assert result.steps[rule["criterion"]].is_monotonic_decreasing
        elif "criterion" in rule and len(inside):
            last = result.steps[rule["criterion"]].iloc[-1]
            assert last == pytest.approx(models.criterion(inside, rule["criterion"]), rel=1e-6)
    assert n_drops


def test_a_marker_that_only_tags_two_others_is_dropped_and_the_run_goes_on(mode):
    x, pheno, _ = population(1, n=300, missing=0)
    x["tag"] = np.round((x["m3"] + x["m25"]) / 2 + np.random.default_rng(0).uniform(0, 0.4, 300) * (x["m3"] < 2), 2)
    pheno["y"] += 8 * (x["m3"] + x["m25"])
    result = plm_cluster.forward(x, pheno=pheno, trait="y", enter=0.01, exit=0.02, mode=mode, **FIXED)
    assert_steps(result, Models(x, pheno, "y").stepwise(50, 0.01, 0.02))
    assert result.steps.query("marker == 'tag'")["action"].tolist() == ["add", "drop"]
    assert result.steps["action"].iloc[-1] == "add" and "tag" not in result.model["term"].tolist()


def test_nested_equals_r(data, mode):
    nam = data / "nam"
    given = {"pheno": nam / "nam3_pheno.tsv", "trait": "GDD_DTA", "nest": "family", "steps": 8, "enter": 1}
    result = plm_cluster.forward(nam / "nam3_genotypes.tsv.gz", **given, mode=mode, quiet=True)
    steps, coef = (read_table(nam / f"expected/nested_nam3_GDD_DTA.{name}.tsv") for name in ("steps", "coef"))
    exact = ["marker", "index", "df", "df_resid"]
    assert result.steps[exact].to_numpy().tolist() == steps[exact].to_numpy().tolist()
    np.testing.assert_allclose(result.steps[["F", "rss", "p_nominal"]], steps[["F", "rss", "p"]], rtol=1e-8)
    slopes = result.model[3:]
    assert ("family" + slopes["level"] + ":" + slopes["term"]).tolist() == coef["term"][3:].tolist()
    np.testing.assert_allclose(result.model[["beta", "se"]], coef[["estimate", "se"]], rtol=1e-8)


@pytest.mark.parametrize("of_model", [{}, {"nest": "family"}, {"permutations": 19, "exit": 0.01, "enter": None}])
def test_traits_that_advance_together_equal_their_own_runs(of_model, mode):
    x, pheno, places = population(2)
    pheno["w"] = pheno["y"] * pheno["z"]
    given = {"pheno": pheno, "map": places, "enter": 0.05, "support": True, "residuals": True, "mode": mode}
    together = plm_cluster.forward(x, trait="y,z,w", **given | of_model, **FIXED)
    alone = [plm_cluster.forward(x, trait=trait, **given | of_model, **FIXED) for trait in "yzw"]
    for table in ("steps", "model", "permutations"):
        each = pd.concat([getattr(result, table) for result in alone], ignore_index=True)
        pd.testing.assert_frame_equal(getattr(together, table), each, rtol=1e-9)
    np.testing.assert_allclose(together.residuals["z_chr_2"][4:], alone[1].residuals["z_chr_2"])
    assert together.run["passes"] < sum(result.run["passes"] for result in alone)


@pytest.mark.parametrize("kind", ["plain", "default", "nested", "mixed", "refitted"])
def test_support_intervals_and_residuals(kind, tmp_path):
    x, pheno, places = population(3, n=150)
    of_kind = options_of(kind, x) | ({"plain": True} if kind == "plain" else {})
    given = {"pheno": pheno, "trait": "z", "map": places, "steps": 4, "enter": 1, "support": True, "residuals": True}
    shuffled = x.sample(frac=1, axis=1, random_state=0)  # neighbours are those of the map
    result = plm_cluster.forward(shuffled, **given, **of_kind, **FIXED, mode="cpu", out=tmp_path)
    models = Models(x, pheno, "z", kind == "nested", of_kind.get("kinship"))
    inside = result.steps["marker"].tolist()
    if kind == "refitted":
        models.reml(inside)
    selected = result.model.dropna(subset="index").drop_duplicates("term")
    assert len(selected) == 4
    for row in selected.itertuples():
        names = places.index[places["chrom"] == int(row.chrom)].tolist()
        if of_kind.get("plain"):
            sides = names[: names.index(row.term)][::-1], names[names.index(row.term) + 1 :]
            start, end = places.loc[[models.support_end(row.term, inside, side) for side in sides], "pos"]
        else:
            start, end = naive_loci.interval(models, places, row.term, [name for name in inside if name != row.term])
        within = [name for name in names if start <= places.at[name, "pos"] <= end]
        assert (row.support_start, row.support_end) == (start, end)
        assert (row.support_marker1, row.support_marker2) == (within[0], within[-1])
    table = read_table(tmp_path / "residuals.tsv")
    assert table[["id", "family"]].to_numpy().tolist() == pheno["family"][4:].reset_index().to_numpy().tolist()
    for chrom in (1, 2):
        others = [name for name in inside if places.loc[name, "chrom"] != chrom]
        expected = models.y - models.design(others) @ models.fit(others)[0]
        np.testing.assert_allclose(table[f"z_chr_{chrom}"], expected, atol=1e-6)


@pytest.mark.parametrize("nest", [None, "family"])
def test_the_threshold_comes_from_shuffled_residuals(nest, mode):
    x, pheno, _ = population(4)
    given = {"pheno": pheno, "trait": "y", "nest": nest, "permute_within": "family", "seed": 5, "alpha": 0.1}
    result = plm_cluster.forward(x, **given, permutations=139, mode=mode, **FIXED)
    models = Models(x, pheno, "y", bool(nest))
    strata = pd.factorize(pheno["family"])[0]
    residual = models.y - models.fixed @ models.fit([])[0]
    for number in (1, 128, 139):
        (order,) = orders_of(5, [number], strata)
        assert (strata[order] == strata).all() and sorted(order) == list(range(90)) != list(order)
        models.y = residual[order]
        assert result.permutations["p"][number - 1] == pytest.approx(min(models.test(m, [])[0] for m in x), rel=1e-7)
    enter = result.run["traits"]["y"]["enter"]
    assert enter == pytest.approx(np.sort(result.permutations["p"])[13], rel=1e-12)
    assert_steps(result, Models(x, pheno, "y", bool(nest)).stepwise(50, enter))


def test_markers_are_given_by_name_by_file_or_by_an_earlier_run(tmp_path):
    x, pheno, _ = population(5)
    given = {"pheno": pheno, "trait": "y", "enter": 1, "mode": "cpu"} | FIXED
    whole = plm_cluster.forward(x, steps=4, **given).steps["marker"].tolist()
    assert len(whole) == 4
    plm_cluster.forward(x, steps=2, out=tmp_path / "first", **given)
    (tmp_path / "names").write_text("\n".join(whole[:2]))
    for condition in (",".join(whole[:2]), str(tmp_path / "names"), tmp_path / "first"):
        result = plm_cluster.forward(x, steps=2, condition=condition, **given)
        assert result.steps["marker"].tolist() == whole[2:] and set(result.model["term"][-4:]) == set(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"permutations": 18}, "at least 19 --permutations"),
        ({"permutations": 20, "enter": 0.1}, "cannot go with --enter"),
        ({"permute_within": "family"}, "needs --permutations"),
        ({"permutations": 20, "permute_within": "age"}, "nothing would be permuted"),
        ({"condition": "m1,nothing"}, 'the marker "nothing" is not in these genotypes'),
        ({"condition": [f"m{j}" for j in range(40)], "nest": "family"}, "leave nothing of y to explain"),
        ({"support": True}, "--support needs chromosomes and positions"),
        ({"residuals": True}, "--residuals needs chromosomes"),
        ({"nest": "family", "kinship": pd.DataFrame()}, "--nest cannot go with --kinship"),
        ({"nest": "family", "host_memory": "4K"}, "--nest needs .* It is meant for linkage markers"),
    ],
)
def test_refusals(options, message):
    x, pheno, _ = population(0)
    with pytest.raises(InputError, match=message):
        plm_cluster.forward(x, pheno=pheno, trait="y", mode="cpu", quiet=True, **options)
