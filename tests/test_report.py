"""`report`: its words against the tables, its files, and the page in a browser."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.backends.tiles import OUTCOMES
from plm_cluster.methods.left_out import MARKER_REASONS, SAMPLE_REASONS
from plm_cluster.methods.loci import intervals
from plm_cluster.methods.pairs.loci import GROUPED_ROWS
from plm_cluster.reporting import epistasis, left_out
from plm_cluster.reporting.genome_axis import GenomeAxis
from plm_cluster.reporting.loci import INTERVAL_SENTENCES
from plm_cluster.reporting.words import percent
from plm_cluster.tsv import p_text

from .helpers import ROOT, assert_refused, plm, read_store, read_table

AWKWARD = [
    "<img src=x onerror=alert(1)>",
    "=SUM(A1)",
    r"$\frac{$",
    "</td></table><script>alert(2)</script>",
    "../高さ\t&amp;",
    "NA",
]


def text_of(folder, **options):
    page = plm_cluster.report(folder, quiet=True, **options).read_text()
    return html.unescape(re.sub("<[^>]*>", " ", page.partition("<body>")[2]))


def test_forward(traits, figures, tmp_path):
    result = plm_cluster.forward(**traits | {"trait": "noisy"}, factors="family", enter=0.01, out=tmp_path)
    text = text_of(tmp_path)
    steps = result.steps
    pheno = read_table(traits["pheno"])
    base = 1 - (pheno["noisy"] - pheno.groupby("family")["noisy"].transform("mean")).var() / pheno["noisy"].var()
    assert f"explains {steps['r2'].iloc[-1]:.1%} of the variance, and {base:.1%} without those markers" in text
    assert f"{len(steps)} markers were selected" in text and all(name in text for name in steps["marker"])
    assert (
        f"{pheno['noisy'].isna().sum()} samples  The trait is missing  {pheno['id'][pheno['noisy'].isna()].iloc[0]}"
        in text
    )
    assert (tmp_path / "run.log").read_text().splitlines()[0].partition(": ")[2] in text
    assert list(figures) == ["manhattan", "qq", "path", "genotypes", "families", "time"]
    np.testing.assert_allclose(figures["path"].axes[0].lines[0].get_ydata(), 100 * np.append(base, steps["r2"]))
    assert figures["manhattan"].axes[0].lines[-1].get_ydata()[0] == 2


def test_scan(traits, figures, tmp_path):
    result = plm_cluster.scan(
        **traits | {"trait": "trait,noise,noisy,status", "chrom": None}, permutations=40, out=tmp_path
    )
    text = text_of(tmp_path)
    best = result.scan.loc[result.scan.query("trait == 'trait'")["F"].round(6).idxmax()]
    assert f"trait: {result.thresholds['n_permutation'][0]} of 1,500 markers pass the permutation threshold" in text
    assert (
        f"The strongest is {best['marker']} ({best['chrom']}:{best['pos']:,}), with p = "
        f"{p_text(best['neg_log10_p'], 2)}" in text
    )
    text_of(tmp_path, trait="trait")
    lines = [line.get_label() for line in figures["manhattan"].axes[0].lines]
    assert f"FDR: p = {p_text(-np.log10(result.thresholds['fdr_p'][0]), 2)}" in lines
    assert "1 other trait" in text and "status: " not in text and "status: " in text_of(tmp_path, trait="status")
    assert result.run["warnings"]
    assert all(text.index(warning) < text.index("Single-marker scan") for warning in result.run["warnings"])
    with pytest.raises(InputError, match='Did you mean "noisy"'):
        text_of(tmp_path, trait="noisey")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"trait": "noise"}, "None passes the Bonferroni threshold"),
        ({"test": "genotype-full", "permutations": 19}, "the permutation threshold of p"),
        ({"test": "genotype-full", "chrom": None, "set1": ["m1"]}, "At least"),
        ({"trait": "status", "test": "mdr"}, "Without --permutations there is no threshold"),
        ({"trait": "status", "test": "mdr", "folds": 3}, "There was 3-fold cross-validation"),
        ({"trait": "status", "test": "boost", "max_p": 1e-30}, 'with 101 cases ("1"). None was reported under'),
        ({"permutations": 5}, "Adjusted p came from 5 permutations, too few for a threshold"),
    ],
)
def test_epistasis(options, said, traits, figures, tmp_path):
    pairs = plm_cluster.epistasis(**traits | {"chrom": 1} | options, top=5, out=tmp_path).pairs
    assert said in (text := text_of(tmp_path))
    assert pairs.empty == ("max_p" in options)
    if len(pairs):
        assert f"The best is {pairs['marker1'][0]} (1:{pairs['pos1'][0]:,}) with {pairs['marker2'][0]} " in text
        drawn = figures["cells"].axes[0].lines[0].get_ydata()
        np.testing.assert_allclose(drawn, pairs.loc[0, ["mean_00", "mean_10", "mean_20"]].dropna().astype(float))


def test_a_scan_shows_two_loci_on_one_chromosome(figures, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(2, 0.5, (200, 40)), [f"s{i}" for i in range(200)]).add_prefix("m")
    places = pd.DataFrame({"marker": x.columns, "chrom": np.arange(40) // 20 + 1, "pos": np.arange(1, 41) * 10**7})
    trait = (1.5 * x["m3"] + x["m17"] + rng.normal(size=200)).rename("y")
    plm_cluster.scan(x, pheno=trait, map=places, kinship="none", out=tmp_path, quiet=True)
    shown = re.findall(r"(m\d+)\s+(\d):", text_of(tmp_path))
    assert shown[:2] == [("m3", "1"), ("m17", "1")] and [chrom for _, chrom in shown[2:]] == ["2"]


def test_main_loci_are_not_put_down_to_an_option(traits, figures, tmp_path):
    given = traits | {"plain": False, "factors": "family", "chrom": None, "set1": ["m1", "m2"], "overwrite": True}
    plm_cluster.epistasis(**given, out=tmp_path)
    assert re.search(r"began with \d+ markers? that the run selected itself", text_of(tmp_path))
    plm_cluster.epistasis(**given, condition=["m9"], out=tmp_path)
    assert "began with 1 marker of --condition" in text_of(tmp_path)


def test_a_count_that_max_p_cut_short_is_a_lower_bound(traits, figures, tmp_path):
    given = traits | {"test": "genotype-full", "chrom": None, "set1": ["m1"], "top": 2000, "overwrite": True}
    pairs = plm_cluster.epistasis(**given, out=tmp_path).pairs
    assert re.search(r"samples\. \d+ pairs of loci pass", text_of(tmp_path))
    plm_cluster.epistasis(**given, max_p=2 * pairs["p"][0], out=tmp_path)
    assert "At least" in text_of(tmp_path)


def test_the_methods_say_how_each_model_was_chosen(traits, figures, tmp_path):
    given = traits | {"plain": False, "steps": 1}
    plm_cluster.forward(**given, out=tmp_path / "related")
    plm_cluster.forward(**given, factors="family", out=tmp_path / "families")
    related, families = (text_of(tmp_path / name) for name in ("related", "families"))
    assert re.search(r"1 trait were taken as related: the structure S is 6\.\d\d, .* again after each entry", related)
    assert re.search(r"taken to need no kinship: the structure S is 0\.\d\d, .* from S = 1\.4", families)
    assert "random effect" in related and "random effect" not in families


def test_a_run_without_the_chosen_trait_says_nothing_of_who_was_left_out(traits, figures, tmp_path):
    for trait in "noisy", "trait":
        plm_cluster.scan(**traits | {"trait": trait}, out=tmp_path / trait)
    text = text_of(tmp_path, trait="trait")
    assert text.count("Who was left out") == 1 and "Nothing was left out" not in text


@pytest.mark.slow
def test_every_row_without_genotypes_is_counted(traits, figures, tmp_path):
    """A biobank's table of traits may have hundreds of thousands."""
    pheno = read_table(traits["pheno"])[["id", "noisy"]]
    others = pd.DataFrame({"id": [f"other{number}" for number in range(100_010)], "noisy": 0.0})
    plm_cluster.scan(**traits | {"pheno": pd.concat([pheno, others]), "trait": "noisy"}, out=tmp_path)
    text = text_of(tmp_path)
    assert "100,010 samples  They have a row of traits, but no genotypes" in text
    assert f"The trait is missing  {pheno['id'][pheno['noisy'].isna()].iloc[0]}" in text


def test_every_reason_for_leaving_out_has_its_sentence():
    assert {*SAMPLE_REASONS, *MARKER_REASONS, *OUTCOMES, "separated"} - set(left_out._REASONS) == {"tested"}


def test_the_report_has_the_numbers_of_the_methods():
    """The report lies below the methods, and cannot import them."""
    assert f"within {intervals.DROP:g} plus {intervals.DROP_OF_PEAK:.0%} of" in INTERVAL_SENTENCES
    assert f"as {intervals.REACH_PERCENTILE:g}% of" in INTERVAL_SENTENCES
    assert epistasis._GROUPED_PAIRS == GROUPED_ROWS


def test_the_largest_effects_are_drawn_from_all_of_a_long_table(traits, figures, tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.reporting.runs._CHUNK_ROWS", 70)
    monkeypatch.setattr("plm_cluster.reporting.predict._DRAWN_EFFECTS", 20)
    effects = plm_cluster.predict(**traits | {"trait": "noise,trait"}, out=tmp_path).effects
    text_of(tmp_path, trait="trait")
    _, drawn = figures["effects"].axes[0].collections[0].get_offsets().data.T
    np.testing.assert_allclose(np.abs(drawn), effects.query("trait == 'trait'")["effect"].abs().nlargest(20))


def test_leaving_out_each_chromosome(traits, figures, tmp_path):
    plm_cluster.kinship(traits["genotypes"], loco=True, components=1, quiet=True, out=tmp_path / "kin")
    scan = plm_cluster.scan(**traits, kinship=tmp_path / "kin", loco=True, out=tmp_path / "scan")
    low, high = sorted(variances["heritability"] for variances in scan.run["traits"]["trait"]["loco"].values())
    text = text_of(tmp_path)
    assert "fitted once a chromosome" in text and f"heritability is {low:.2f} to {high:.2f}" in text
    assert "and the first 1" not in text


def test_only_none_and_all_are_0_and_100_percent():
    assert list(map(percent, (1e-4, 1 / 300, 0.05, 0.566, 0.9999, 1))) == [
        "0.01%",
        "0.33%",
        "5%",
        "57%",
        "99.99%",
        "100%",
    ]


def test_a_folder_of_runs_of_every_kind(traits, figures, tmp_path):
    genotypes = traits["genotypes"]
    pheno = traits["pheno"]
    quiet = {"quiet": True}
    rmip = plm_cluster.resample(**traits, replicates=5, steps=2, enter=0.01, out=tmp_path / "rmip").rmip
    plm_cluster.forward(**traits, nest="family", support=True, exit=0.5, enter=0.01, out=tmp_path / "joint")
    plm_cluster.forward(**traits | {"trait": "noise"}, enter=1e-9, out=tmp_path / "none")
    plm_cluster.kinship(genotypes, out=tmp_path / "kin", **quiet)
    plm_cluster.fit(genotypes, pheno=pheno, trait="noisy", marker_terms="m5", out=tmp_path / "fit", **quiet)
    plm_cluster.cor(pheno=pheno, out=tmp_path / "cor", **quiet)
    plm_cluster.dist(genotypes, out=tmp_path / "dist", **quiet)
    plm_cluster.align(
        ROOT / "tests/stored/index-1.npz", pd.Series(["AC[A/G]T"]), markers=True, out=tmp_path / "map", **quiet
    )
    plm_cluster.scan(**traits, part="1/2", out=tmp_path / "begun")
    text = text_of(tmp_path)
    assert f"the most frequent marker is {rmip['marker'][0]} " in text and "noise: no marker was selected" in text
    assert text.count("The program was plm-cluster") == 8 and '"begun" have not finished' in text
    assert {"inclusion", "components", "fitted", "families"} <= set(figures)
    with pytest.raises(InputError, match="`plm info` shows how to finish it"):
        text_of(tmp_path / "begun")


def test_stored_results_are_reported(figures, tmp_path):
    """The first two have no plots.json.gz, and the third has one of version 1."""
    for name in ("forward-1", "epistasis-1", "scan-1"):
        shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name)
    assert text_of(tmp_path).count("The program was plm-cluster") == 3
    assert {"path", "map", "cells", "manhattan", "qq", "genotypes"} <= set(figures)
    for name, message in ("plots.json.gz", "is damaged"), ("run.json", "plm did not write"):
        (path := tmp_path / "scan-1" / name).write_bytes(path.read_bytes()[:-30])
        with pytest.raises(InputError, match=message):
            text_of(tmp_path)


@pytest.mark.usefixtures("rough_figures")
def test_only_our_own_files_are_replaced(traits, tmp_path):
    given = {"pheno": traits["pheno"], "out": tmp_path, "overwrite": True, "quiet": True}
    plm_cluster.cor(**given)
    (tmp_path / "report.html").write_text("mine")
    assert_refused(plm("report", tmp_path), '"report.html", which plm did not write')
    assert plm_cluster.report(tmp_path, overwrite=True) == plm_cluster.report(tmp_path) == tmp_path / "report.html"
    assert (tmp_path / "report.kept-1.html").read_text() == "mine"
    (tmp_path / "figures/mine.png").write_text("mine")
    plm_cluster.cor(**given)
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.png"]
    assert not (tmp_path / "report.html").exists()


def test_the_axis_keeps_a_marker_with_no_position_on_its_chromosome():
    chromosomes = ["X", "10", "2", "2", "2", "", "3", "3"]
    points = pd.DataFrame({"chrom": chromosomes, "pos": [5, 7, 900, -1, 100, 3, -1, -1], "index": range(8)})
    places, numbers = GenomeAxis(points).locate(points)
    assert np.argsort(places).tolist() == [4, 3, 2, 6, 7, 1, 0, 5]
    assert numbers.tolist() == [3, 2, 0, 0, 0, 4, 1, 1]


@pytest.mark.slow
def test_the_page_in_a_browser(sim, tmp_path):
    """With names that are markup, formulas and TeX."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    genotypes = read_store(sim / "genotypes.h5")[0].iloc[:, ::250].set_axis(AWKWARD, axis=1)
    trait = AWKWARD[0] + AWKWARD[2]
    pheno = pd.DataFrame({trait: genotypes.sum(axis=1) + np.random.default_rng(0).normal(size=203) / 9})
    pheno["<b>"] = np.resize(AWKWARD[:4], 203)
    pheno.loc[AWKWARD[3]] = 1, "x"
    given = {"pheno": pheno, "trait": [trait], "factors": "<b>", "quiet": True}
    given["map"] = pd.DataFrame({"marker": AWKWARD, "chrom": AWKWARD[:2] * 3, "pos": range(1, 7)})
    plm_cluster.forward(genotypes, **given, out=tmp_path / "<i>main")
    plm_cluster.epistasis(genotypes, **given, out=tmp_path / "pairs")
    done = plm("report", tmp_path)
    assert done.stdout.endswith(f"{tmp_path / 'report.html'}\n") and not done.stderr
    offline = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-gpu"
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program, args=offline).new_page(offline=True)
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert [url for url in events if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
        assert page.locator("script, b, i").count() == 0
        assert set(AWKWARD) - {AWKWARD[4]} <= set(page.locator("td").all_inner_texts())
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 600).length") == 9
        links = page.evaluate("[...document.querySelectorAll('figcaption a')].map(a => a.getAttribute('href'))")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert sorted(links) == sorted(f"figures/{path.name}" for path in (tmp_path / "figures").iterdir())
    assert all((tmp_path / link).read_bytes()[:4] == {"png": b"\x89PNG", "pdf": b"%PDF"}[link[-3:]] for link in links)


def test_perfect_fits_drops_and_polyploids(figures, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.binomial(4, 0.5, (150, 5))).add_prefix("m")
    pheno = pd.DataFrame({"perfect": x["m4"], "sum": x["m0"] + x["m1"] + rng.normal(0, 0.9, 150)})
    x.loc[:4, "m0"] = np.nan
    given = {"genotypes": x, "pheno": pheno, "quiet": True}
    plm_cluster.forward(**given, trait="perfect", out=tmp_path / "perfect")
    assert "explains 100.0% of the variance. The first of them was m4" in text_of(tmp_path / "perfect")
    assert "fits perfect perfectly" in plm_cluster.scan(**given, trait="perfect").run["warnings"][0]
    plm_cluster.forward(**given, trait="sum", steps=1, enter=1, exit=1e-200, out=tmp_path / "dropped")
    assert "no marker was selected" in text_of(tmp_path / "dropped")
    plm_cluster.epistasis(**given, trait="sum", pair_steps=1, out=tmp_path / "pairs")
    assert "selected in turn" in text_of(tmp_path / "pairs")
    assert [tick.get_text() for tick in figures["cells"].axes[0].get_xticklabels()] == ["0", "2", "4"]
