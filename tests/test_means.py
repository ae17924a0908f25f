"""`plm means`, against lme4 and against whole matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plm_cluster
from plm_cluster import InputError

from . import naive_trials
from .helpers import assert_same_tables, plm, read_table
from .naive_trials import FACTORS, field_book

VARIANCES = ["v_line", "v_line_env", "v_resid"]


def means(book, **options):
    return plm_cluster.means(pheno=book, **{"trait": "y", "factors": FACTORS, "quiet": True} | options)


@pytest.mark.parametrize("name", ["full", "unbalanced"])
def test_the_maize_trial_matches_lme4(data, name):
    options = {"pheno": data / "maize/mdp_phenotype.txt"}  # whose header declares the factor
    if name == "unbalanced":
        options = {"pheno": data / "models/trial_unbalanced.pheno.tsv", "factors": "location"}
    found = plm_cluster.means(**options, quiet=True)
    theirs = read_table(data / f"models/trial_{name}.lines.tsv").set_index(["trait", "line"])
    ours = found.lines.set_index(["trait", "id"]).loc[theirs.index]
    assert len(ours) == len(found.lines)
    assert_allclose(ours[["n", "blue", "se"]], theirs[["plots", "blue", "blue_se"]], rtol=1e-8)
    assert_allclose(ours["blup"], theirs["blup"], atol=1e-5)
    columns = {"heritability": "h2_line_mean", "heritability_plot": "h2_plot", "mean": "mean"}
    columns |= {"v_line": "v_line", "v_resid": "v_resid"}
    theirs = read_table(data / "models/trial_variances.tsv").query("data == @name")
    assert_allclose(found.variances[list(columns)], theirs[list(columns.values())], rtol=1e-5)
    assert_allclose(found.means.set_index("id")["EarHT"][ours.loc["EarHT"].index], ours.loc["EarHT", "blue"])


@pytest.mark.parametrize(("seed", "interaction"), [(0, 1.0), (1, 3.0), (3, 0.0)])
def test_nested_blocks_and_line_by_site_match_whole_matrices(seed, interaction):
    book = field_book(seed, interaction=interaction)
    lines, plots, variances = naive_trials.trial(book)
    found = means(book, covariates="stand")
    assert_allclose(found.variances[VARIANCES].iloc[0], variances, rtol=1e-4, atol=1e-6)
    assert_allclose(found.lines.set_index("id").loc[lines.index, lines.columns], lines, atol=1e-4)
    assert_allclose(found.plots[plots.columns], plots, atol=1e-4)


def test_a_balanced_trial_has_the_textbooks_values():
    book = field_book(0, blocks=(2, 2, 2), kept=1)
    found = means(book)
    v_line, v_line_env, v_resid = found.variances[VARIANCES].iloc[0]
    heritability = v_line / (v_line + v_line_env / 3 + v_resid / 6)
    line_means = book.groupby("line", sort=False)["y"].mean()
    assert found.variances["heritability"][0] == pytest.approx(heritability)
    assert_allclose(found.lines["blue"], line_means)
    assert_allclose(found.lines["blup"], heritability * (line_means - line_means.mean()))
    by_site = found.environments.set_index(["id", "environment"])["value"]
    assert_allclose(by_site, book.groupby(["line", "site"])["y"].mean()[by_site.index])


def test_every_way_to_write_the_nesting_gives_the_same():
    book = field_book(0)
    expected = means(book).lines
    own_names = book.assign(block=book["site"] + book["block"].astype(str))
    for other, factors in (book, "site:block"), (book, "block,site:block"), (own_names, "block,site"):
        found = means(other, factors=factors).lines
        shift = (found["blue"] - expected["blue"]).mean() if factors == "block,site:block" else 0
        assert_allclose(found["blue"] - shift, expected["blue"], atol=1e-6)


def test_with_no_environment_it_is_least_squares():
    book = field_book(0)
    x = pd.get_dummies(book[["line", "site"]], dtype=float)
    effects = pd.Series(np.linalg.lstsq(x, book["y"])[0], x.columns)
    found = means(book, factors="site", environment="none").lines
    assert_allclose(found["blue"], effects["line_" + found["id"]] + effects.filter(like="site").mean())


def test_units_and_the_order_of_rows_change_nothing():
    book = field_book(0)
    expected = means(book).lines.set_index("id")
    found = means(book.assign(y=1e6 + 1e-3 * book["y"]).sample(frac=1, random_state=0)).lines.set_index("id")
    assert_allclose(1e3 * found.loc[expected.index, ["se", "blup"]], expected[["se", "blup"]], atol=1e-5)


def test_a_slip_is_the_one_outlier_and_is_found_by_its_line_in_the_file(tmp_path):
    book = field_book(0)
    assert means(book).outliers.empty
    book.loc[17, "y"] *= 10
    book.to_csv(tmp_path / "book.csv", index=False)
    found = means(tmp_path / "book.csv")
    assert found.outliers[["id", "row"]].to_numpy().tolist() == [[book["line"][17], 19]]
    assert "1 outlying plot" in found.run["warnings"][0]


def test_a_noisy_site_is_not_full_of_outliers():
    book = field_book(0, n_lines=150, blocks=(2,) * 5, kept=1)
    book.loc[book["site"] == "S0", "y"] += 4 * np.random.default_rng(0).normal(size=300)
    assert len(means(book).outliers) <= 1


def test_a_design_that_is_not_connected_is_refused_by_its_parts():
    book = field_book(0, kept=1)
    is_early = book["line"].isin(["L0", "L1", "L2"])
    apart = book[is_early == (book["site"] == "S0")]
    with pytest.raises(InputError, match=r'2 parts of site.*"S1", "S2", with 17 lines.*"S0", with 3 lines \("L0"'):
        means(apart)
    assert len(means(apart, keep=["L0", "L1", "L2"]).lines) == 3
    assert len(means(pd.concat([apart, book[book["line"] == "L9"]])).lines) == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factors": "site:blok"}, 'no column "blok".*"block"'),
        ({"factors": "line,site"}, "taken to name the lines"),
        ({"covariates": "number"}, "number is the same in all the plots of each line"),
        ({"trait": "block"}, "cannot be both"),
        ({"trait": "one"}, "is 1 in all its plots"),
        ({"keep": ["L1"]}, "1 line, .* needs at least 2"),
    ],
)
def test_refusals(options, message):
    book = field_book(0)
    with pytest.raises(InputError, match=message):
        means(book.assign(number=book["line"].str[1:].astype(int), one=1), **options)


def test_a_field_book_as_it_is_typed(tmp_path):
    book = field_book(0)
    typed = book.rename(columns={"line": "Genotype"})[["site", "block", "Genotype", "y"]].rename_axis("Plot")
    typed.to_csv(tmp_path / "book.csv", sep=";", decimal=",")
    found = means(tmp_path / "book.csv", trait=None)
    pd.testing.assert_frame_equal(found.lines, means(book).lines, atol=1e-6)
    with pytest.raises(InputError, match="--id-column"):
        means(typed.rename(columns={"Genotype": "Sorte"}))


def test_what_cannot_be_estimated_is_missing_and_said():
    book = field_book(0, kept=1)
    once = means(book.drop_duplicates("line"))
    assert_allclose(once.lines["blue"], book["y"][:20])
    assert once.variances[VARIANCES].isna().all(axis=None)
    assert "no variances" in once.run["warnings"][0]
    copies = means(book.assign(y=book.groupby("line")["y"].transform("first")))
    assert_allclose(copies.lines["blue"], book["y"][:20])
    assert copies.variances["heritability"][0] == pytest.approx(1)


def test_a_forgotten_site_stops_the_run():
    with pytest.raises(InputError, match="Add site to --factors"):
        means(field_book(0), factors=None)


@pytest.mark.usefixtures("rough_figures")
def test_the_report(tmp_path):
    book = field_book(0).rename(columns={"y": "<y>"})
    book.loc[3, "<y>"] += 50
    means(book, trait="<y>", out=tmp_path)
    page = plm_cluster.report(tmp_path, quiet=True).read_text()
    assert "&lt;y&gt;: 20 lines" in page
    assert "The worst of 1 outlying plot" in page
    assert "line x site was random" in page


@pytest.mark.slow
def test_two_ranks_and_a_repeat_give_the_same(tmp_path):
    field_book(0).to_csv(tmp_path / "book.csv", index=False)
    means(tmp_path / "book.csv", trait=None, out=tmp_path / "one")
    assert plm("run", tmp_path / "one/run.json", "-o", tmp_path / "two", ranks=2).returncode == 0
    assert_same_tables(tmp_path / "one", tmp_path / "two")


@pytest.mark.slow
def test_normal_errors_seldom_give_an_outlier():
    n_with_outliers = sum(len(means(field_book(seed, 30)).outliers) > 0 for seed in range(60))
    assert n_with_outliers <= 8  # 3 are expected
