"""Several rows for a sample, in the analyses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plm_cluster
from plm_cluster import InputError

from .naive_trials import FACTORS, field_book

GENOTYPED = [f"L{n}" for n in range(2, 40)]  # L0 and L1 are checks


def analysed(book, **options):
    """The values that an analysis takes for the trait, and its terms."""
    genotypes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(38, 4)), GENOTYPED).add_prefix("m")
    found = plm_cluster.fit(genotypes, pheno=book, **{"trait": "y", "kinship": "none", "quiet": True} | options)
    return found.fitted.set_index("id")["observed"].dropna(), set(found.model["term"]) - {"(Intercept)"}


def blues(book, **options):
    return plm_cluster.means(pheno=book, trait="y", quiet=True, **options).means.set_index("id")["y"]


@pytest.fixture
def book():
    book = field_book(0, n_lines=40)
    number = book["line"].str[1:].astype(int)
    return book.assign(family=np.where(number % 2, "odd", "even"), share=np.sin(number))


def test_factors_that_vary_within_samples_give_the_blues_and_the_others_stay(book):
    values, terms = analysed(book, factors=f"family,{FACTORS}", covariates="stand,share")
    assert_allclose(values, blues(book, factors=FACTORS, covariates="stand")[GENOTYPED])
    assert terms == {"family", "share"}


def test_checks_that_are_not_genotyped_link_the_trials(book):
    number = book["line"].str[1:].astype(int)
    linked = book[(number < 2) | ("S" + (number % 3).astype(str) == book["site"])]
    elsewhere = book[:4].assign(line="other", site="far", block=[1, 2, 3, 4])
    values, terms = analysed(pd.concat([linked, elsewhere], ignore_index=True), factors=FACTORS)
    assert values.index.tolist() == [line for line in GENOTYPED if line in set(linked["line"])]
    assert_allclose(values, blues(linked, factors=FACTORS)[values.index])
    assert not terms
    with pytest.raises(InputError, match="not connected"):
        analysed(linked[number[linked.index] >= 2], factors=FACTORS)


def test_removed_samples_do_not_count(book):
    values, _ = analysed(book, factors=FACTORS, remove=["L5"])
    assert values.index.tolist() == [line for line in GENOTYPED if line != "L5"]
    assert_allclose(values, blues(book, factors=FACTORS, remove=["L5"])[values.index])


def test_logarithms_are_taken_of_the_plots(book):
    values, _ = analysed(book.assign(y=np.exp(book["y"] / 10)), factors=FACTORS, transform="log")
    assert_allclose(10 * values, blues(book, factors=FACTORS)[GENOTYPED], rtol=1e-6)
    with pytest.raises(InputError, match=r'y of L7 is "0.*--transform log needs values above 0'):
        analysed(book.assign(y=np.exp(book["y"] / 10) * (book["line"] != "L7")), factors=FACTORS, transform="log")


def test_plots_that_lack_a_level_are_not_lost_in_silence(book, capsys):
    book = book.dropna().reset_index(drop=True)
    analysed(book.assign(site=book["site"].mask(book.index.isin([4, 90]))), factors=FACTORS)
    assert (
        'row 5 has y, but lacks one of "site", "site:block". In all, that leaves out 2 rows.' in capsys.readouterr().err
    )


def test_a_sample_with_two_family_ids_is_refused(book):
    book = book.rename(columns={"line": "IID"})
    book.insert(0, "FID", np.where((book["IID"] == "L7") & (book["site"] == "S0"), "slip", "0"))
    with pytest.raises(InputError, match=r'"slip L7".* one genotyped sample'):
        analysed(book, factors=FACTORS)


def test_rows_that_no_factor_tells_apart_need_the_option(book):
    book = book.drop(columns="block")
    with pytest.raises(InputError, match=r"more than once.*--factors.*--average-repeats"):
        analysed(book, factors="site")
    assert_allclose(analysed(book, factors="site", average_repeats=True)[0], blues(book, factors="site")[GENOTYPED])


@pytest.mark.parametrize("name", ["site", "Standort", "Jahr"])
def test_an_unfitted_site_stops_the_run(book, name):
    sites = book["site"].str[1:].astype(int) + 2020 if name == "Jahr" else book["site"]
    book = book[["line", "y"]].assign(**{name: sites})
    with pytest.raises(InputError, match=f"{name} varies within samples and moves y.*Add {name} to --factors"):
        analysed(book, average_repeats=True)
    assert_allclose(analysed(book, average_repeats=True, plain=True)[0], book.groupby("line")["y"].mean()[GENOTYPED])


def test_unfitted_blocks_are_named_within_their_sites(book):
    with pytest.raises(InputError, match="Add site:block to --factors"):
        analysed(book, factors="site", average_repeats=True)


def test_what_cannot_bias_the_means_does_not_stop_the_run(book):
    balanced = field_book(0, n_lines=40, kept=1)
    score = book[["line", "y"]].assign(lodging=pd.qcut(book["y"], 5, labels=False))
    idle = book[["line", "y"]].assign(site=np.random.default_rng(0).permutation(book["site"]))
    trend = book[["line", "y"]].assign(row=book["site"].str[1:].astype(int))
    for table in balanced, score, idle, trend:
        assert_allclose(analysed(table, average_repeats=True)[0], table.groupby("line")["y"].mean()[GENOTYPED])


def test_a_slip_in_a_samples_family_is_refused(book):
    book.loc[book.index[book["line"] == "L7"][-1], "family"] = "even"
    with pytest.raises(InputError, match='family of L7 is "even", but "odd"'):
        analysed(book, factors=f"family,{FACTORS}")


def test_a_status_that_is_repeated_in_every_row_stays_one(book):
    values, _ = analysed(book.assign(y=(book["share"] > 0).astype(int)), factors=FACTORS, model="auto")
    assert set(values) == {0, 1}


def test_factors_nest_with_one_row_a_sample_too(book):
    once = book.sample(frac=1, random_state=0).drop_duplicates("line")
    assert analysed(once, factors="site:block")[1] == {"site:block"}


def test_tassels_own_table_goes_straight_to_a_scan(data):
    pheno = data / "maize/mdp_phenotype.txt"
    options = {"genotypes": data / "maize/mdp_numeric.txt.gz", "trait": "EarDia", "kinship": "none", "quiet": True}
    expected = plm_cluster.scan(pheno=plm_cluster.means(pheno=pheno, quiet=True).means, mode="cpu", **options)
    pd.testing.assert_frame_equal(plm_cluster.scan(pheno=pheno, mode="cpu", **options).scan, expected.scan)


def test_correlations_of_traits_do_not_take_a_site_for_a_likeness(book):
    book = book.assign(z=book["y"][::-1].to_numpy()).set_index("line")
    with pytest.raises(InputError, match=r"site varies within samples.*`plm means`"):
        plm_cluster.cor(pheno=book[["site", "y", "z"]], average_repeats=True, mode="cpu", quiet=True)
