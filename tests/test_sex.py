"""Sex is fitted where the store has a sex chromosome, and nowhere else."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.engine.pairs.statistic import Adjusts
from plm_cluster.methods.pairs.choices import TESTS
from plm_cluster.options import EpistasisOptions

from .crosses import as_bed, cross

QUIET = {"mode": "cpu", "quiet": True}


def traits_of(calls, is_male):
    noise = np.random.default_rng(1).normal(size=len(calls))
    traits = {"y": 3.0 * is_male + noise, "gender": np.where(is_male, "M", "F"), "male": is_male.astype(int)}
    return pd.DataFrame(traits | {"status": (is_male + noise > 0.5).astype(int)}, calls.index)


@pytest.fixture(scope="module")
def f2(tmp_path_factory):
    calls, places, is_male = cross()
    bed = as_bed(tmp_path_factory.mktemp("f2") / "f2.bed", calls, places, np.where(is_male, 1, 2))
    return {"genotypes": bed, "pheno": traits_of(calls, is_male), "trait": "y", **QUIET}


def n_hits_on_x(result):
    scan = result.scan
    return ((scan["chrom"] == "X") & (scan["p"] < 0.05 / len(scan))).sum()


def test_a_sex_effect_gives_no_hits_on_x(f2):
    result = plm_cluster.scan(**f2)
    assert n_hits_on_x(result) == 0
    assert n_hits_on_x(plm_cluster.scan(**f2, plain=True)) >= 17
    assert n_hits_on_x(plm_cluster.scan(**f2, sex="none")) >= 17
    n_male = f2["pheno"]["male"].sum()
    expected = {"chrom": "X", "is_inferred": False, "male": n_male, "female": 300 - n_male, "unknown": 0}
    assert result.run["choices"]["sex"] == expected


COMMANDS = {
    "scan": ("scan", {"chrom": "1"}),
    "forward": ("steps", {"enter": 1, "steps": 2}),
    "resample": ("replicates", {"enter": 1, "steps": 1, "replicates": 2}),
    "epistasis": ("pairs", {"top": 5}),
    "fit": ("fitted", {"marker_terms": "m110"}),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_it_is_the_model_that_a_factor_gives(f2, command):
    table, more = COMMANDS[command]
    options = f2 | more
    if command == "fit":
        del options["mode"]
    automatic = getattr(plm_cluster, command)(**options)
    by_hand = getattr(plm_cluster, command)(**options, factors="gender")
    assert len(getattr(by_hand, table))
    pd.testing.assert_frame_equal(getattr(automatic, table), getattr(by_hand, table), rtol=1e-9)
    assert "sex" in automatic.run["choices"] and "sex" not in by_hand.run["choices"]


@pytest.mark.usefixtures("rough_figures")
def test_an_unknown_sex_is_a_level(tmp_path):
    calls, places, is_male = cross(last="20")
    sexes = np.where(is_male, 1, 2)
    sexes[:9] = 0
    bed = as_bed(tmp_path / "f2.bed", calls, places, sexes)
    result = plm_cluster.forward(bed, pheno=traits_of(calls, is_male), trait="y", out=tmp_path / "out", **QUIET)
    assert result.run["traits"]["y"]["n"] == 300
    assert result.model.query("term == 'sex'")["level"].tolist() == ["male", "unknown"]
    assert "no heterozygotes on chromosome 20" in (tmp_path / "out" / "run.log").read_text()
    plm_cluster.report(tmp_path / "out", quiet=True)
    assert "Sex was fitted as a factor" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(("name", "is_backcross"), [("X", False), ("chrX", True), ("23", False), ("Z", False)])
def test_with_no_sexes_in_the_file_the_heterozygotes_tell(name, is_backcross):
    calls, places, is_single = cross(last=name, is_backcross=is_backcross)
    result = plm_cluster.scan(calls, map=places, pheno=traits_of(calls, is_single), trait="y", **QUIET)
    choice = result.run["choices"]["sex"]
    n_without = (calls.iloc[:, -21:] == 1).mean(axis=1).le(0.15).sum()
    assert choice["is_inferred"] and choice["female" if name == "Z" else "male"] == n_without >= is_single.sum()


@pytest.mark.parametrize("is_backcross", [False, True])
@pytest.mark.parametrize("has_sexes", [False, True])
def test_a_roman_ten_is_no_sex_chromosome(is_backcross, has_sexes, tmp_path):
    for seed in range(5):
        calls, places, is_male = cross(seed, n=120, is_last_sexed=False, is_backcross=is_backcross)
        bed = as_bed(tmp_path / f"{seed}.bed", calls, places, np.where(is_male, 1, 2) * has_sexes)
        result = plm_cluster.scan(bed, pheno=traits_of(calls, is_male), trait="y", **QUIET)
        assert "sex" not in result.run["choices"]


def test_inbred_lines_have_no_sexes_to_tell_apart():
    calls, places, is_male = cross(is_last_sexed=False, is_backcross=True)
    result = plm_cluster.scan(2 * calls, map=places, pheno=traits_of(calls, is_male), trait="y", **QUIET)
    assert "sex" not in result.run["choices"]


def test_sex_itself_is_no_trait(f2):
    with pytest.raises(InputError, match=r"male is the samples' sex.*--sex none"):
        plm_cluster.scan(**f2 | {"trait": "male"})
    assert list(plm_cluster.scan(**f2 | {"trait": "all"}).run["traits"]) == ["y", "status"]


def test_a_test_that_cannot_fit_sex_stops_if_that_matters(f2):
    options = f2 | {"trait": "status", "test": "odds-ratio", "top": 3}
    with pytest.raises(InputError, match=r"status differs between the sexes.*--test logistic"):
        plm_cluster.epistasis(**options)
    assert len(plm_cluster.epistasis(**options, chrom="1,2").pairs) == 3
    for name, test in TESTS.items():
        parsed = EpistasisOptions(genotypes="g", pheno="p", test=name)
        assert parsed.takes_factors == (test.adjusts != Adjusts.NOTHING)
