"""Whole runs on files as geneticists have them.

Each folder in inputs/ is a small invented case. Its case.json gives the options, and either the best marker with the F
of R's lm and anova, or words of which the refusal must have one. A case marked `either` is ambiguous: it has both, and
either passes. Line ends and byte order marks are as they are meant.
"""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.errors import InputError
from plm_cluster.formats import text
from plm_cluster.study import markers

from .helpers import ROOT, read_table
from .test_genotype_formats import HAPMAP_HEADER, save

CASES = ROOT / "tests/inputs"


def run_case(name):
    case = json.loads((CASES / name / "case.json").read_text())
    options = {key: case[key] for key in ("trait", "covariates", "factors")}
    files = {key: CASES / name / case[key] for key in ("genotypes", "pheno")}
    return plm_cluster.forward(**files, **options, steps=1, enter=1, mode="cpu", quiet=True).steps.iloc[0]


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_case(either_reader, name):
    case = json.loads((CASES / name / "case.json").read_text())
    assert case.get("either", False) == ("expect" in case and "error" in case)
    try:
        found = run_case(name)[["n", "marker", "F"]].to_dict()
    except InputError as error:
        assert any(words in str(error).lower() for words in case.get("error", ())), error
    else:
        assert "expect" in case, "the files must be refused"
        assert found == case["expect"] | {"F": pytest.approx(case["expect"]["F"], rel=1e-4)}


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("vcf-phased", "cyvcf2"),
        ("pgen-iid-only", "pgenlib"),
        ("bgen-with-sample-file", "bgen"),
        ("pheno-xlsx", "python_calamine"),
    ],
)
def test_a_missing_reader_names_the_install_command(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"`pip install {module.replace('_', '-')}`"):
        run_case(name)


def test_the_tassel_tutorial_at_two_locations(data):
    maize = data / "maize"
    options = {"trait": "EarHT", "covariates": "Q1,Q2", "steps": 3, "enter": 1, "quiet": True}
    options |= {"genotypes": maize / "mdp_genotype.hmp.txt.gz", "pheno": maize / "mdp_phenotype.txt", "mode": "cpu"}
    options["plain"] = True
    with pytest.raises(InputError, match="--average-repeats"):
        plm_cluster.forward(**options)
    means = pd.read_csv(options["pheno"], sep="\t", skiprows=2).groupby("Taxa").mean(numeric_only=True)
    ours, theirs = (plm_cluster.forward(**options | more) for more in ({"average_repeats": True}, {"pheno": means}))
    pd.testing.assert_frame_equal(ours.steps, theirs.steps)


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    ids = [f"s{sample}" for sample in range(40)]
    genotypes = pd.DataFrame(rng.integers(0, 3, (40, 9)).astype(float), ids, [f"m{marker}" for marker in range(1, 10)])
    pheno = pd.DataFrame({name: rng.normal(size=40) for name in ("y", "z", "age")}, ids)
    return genotypes, pheno


@pytest.mark.parametrize("command", ["forward", "epistasis"])
def test_all_that_is_left_out_is_named(tmp_path, study, mode, command):
    genotypes, pheno = study
    genotypes["m2"] = 1
    genotypes["m5"] = [1] + [0] * 39
    genotypes.loc["s20":, "m3"] = np.nan
    genotypes["m7"] = pheno["age"] = np.arange(40) % 3
    genotypes["m8"] = np.where(genotypes.index.isin(["s10", "s11", "s12"]), 0, 2)  # rare once z loses those
    pheno.loc["s3", "age"] = np.nan
    pheno.loc["s10":"s12", "z"] = np.nan
    pheno = pheno.rename({"s1": "other"})
    options = {"covariates": "age", "remove": ["s2"], "exclude": ["m1"], "min_maf": 0.05, "max_missing": 0.2}
    result = getattr(plm_cluster, command)(genotypes, pheno=pheno, trait="y,z", **options, mode=mode, out=tmp_path)
    found = read_table(tmp_path / "left_out.tsv").fillna({"trait": "all", "index": 0})
    assert found.to_numpy().tolist() == [
        ["all", "sample", "other", 0, "not_genotyped"],
        ["all", "sample", "s1", 2, "no_phenotype_row"],
        ["all", "sample", "s2", 3, "in_remove"],
        ["all", "sample", "s3", 4, "missing_covariate"],
        *(["z", "sample", f"s{sample}", sample + 1, "missing_trait"] for sample in (10, 11, 12)),
        ["all", "marker", "m1", 1, "in_exclude"],
        ["all", "marker", "m2", 2, "constant"],
        ["all", "marker", "m3", 3, "max_missing"],
        ["all", "marker", "m5", 5, "min_maf"],
        *[["all", "marker", "m7", 7, "aliased"]] * (command == "forward"),
        ["z", "marker", "m8", 8, "min_maf"],
    ]
    assert list(result.run["traits"]) == ["y", "z"]
    for trait, record in result.run["traits"].items():
        counts = found[found["trait"].isin(["all", trait]) & (found["index"] > 0)]["reason"].value_counts().to_dict()
        assert counts == {k: n for k, n in (record["samples_left_out"] | record["markers_left_out"]).items() if n}


def test_a_choice_of_few_markers_does_not_list_all_the_others(tmp_path, study, monkeypatch):
    monkeypatch.setattr(markers, "MOST_UNCHOSEN", 5)
    genotypes, pheno = study
    plm_cluster.forward(genotypes, pheno=pheno, trait="y", extract=["m1"], mode="cpu", out=tmp_path)
    assert read_table(tmp_path / "left_out.tsv").empty
    assert "more than 5 markers, so left_out.tsv does not name those" in (tmp_path / "run.log").read_text()


@pytest.mark.parametrize(
    ("values", "option", "warning"),
    [
        (np.arange(40) % 4 + 1, "covariates", "only 4 whole values, from 1 to 4"),
        (np.arange(40) % 3 + 2019, "covariates", "give it in --factors"),
        (np.arange(40) % 15 + 1, "covariates", "give it in --factors"),
        (np.arange(40) % 2, "covariates", None),
        (np.arange(40) % 15 + 20, "covariates", None),
        (np.arange(40) % 4 / 2, "covariates", None),
        (np.arange(40) % 34, "factors", "34 levels for the 40 samples"),
        (np.arange(40) % 4, "factors", None),
    ],
)
def test_a_column_in_the_wrong_role_gets_a_warning(study, values, option, warning):
    genotypes, pheno = study
    run = plm_cluster.forward(genotypes, pheno=pheno.assign(x=values), trait="y", mode="cpu", **{option: "x"}).run
    about_x = [text for text in run["warnings"] if " x " in text]
    if warning:
        assert len(about_x) == 1 and warning in about_x[0]
    else:
        assert about_x == []


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "a\tb", 'a"b', "a\rb", "<b>[red]x</b>", "\x1b[2Jx"])
def test_names_stay_text_in_every_output(tmp_path, study, capsys, name):
    genotypes, pheno = study
    genotypes = genotypes.rename(index={"s0": name}, columns={"m1": name}).assign(**{f"{name}2": 0})
    pheno[name] = pheno["y"] + 9 * genotypes[name].to_numpy()
    pheno[f"{name}f"] = [f"{name}{level}" for level in "ab" * 20]
    places = pd.DataFrame({"chrom": name, "pos": range(10)}, genotypes.columns)
    options = {"pheno": pheno, "trait": [name], "factors": [f"{name}f"], "map": places, "mode": "cpu"}
    plm_cluster.forward(genotypes, **options, out=tmp_path / "forward")
    plm_cluster.epistasis(genotypes, **options, condition=tmp_path / "forward", out=tmp_path / "pairs")
    tables = {path.name: pd.read_csv(path, sep="\t", dtype=str) for path in tmp_path.glob("*/*.tsv")}
    shown = "'" * (name[0] in "=@") + name.replace("\r", " ")
    assert tables["steps.tsv"].loc[0, ["trait", "marker", "chrom"]].tolist() == [shown] * 3
    assert {shown, f"{shown}2"} <= set(tables["left_out.tsv"]["name"])
    for table in tables.values():
        assert set(table["trait"]) == {shown}
        assert not any(cell.startswith(("=", "@")) for cell in table.fillna("").to_numpy().ravel())
    assert not set("\x1b\t\r") & set("".join(capsys.readouterr()) + (tmp_path / "pairs/run.log").read_text())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.txt", "marker a b c d\nm 0 1 2 x\n"),
        ("g.txt", "id m\na 0\nb 1\nc 2\nd 0\ne x\n"),
        ("g.txt", f"{HAPMAP_HEADER} a b c d\nm A/C 1 5 + {'NA ' * 6}A C A 7\n"),
        ("g.vcf", "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d\nx\n".replace(" ", "\t")),
    ],
)
def test_too_many_samples_are_refused_before_the_rest_is_read(tmp_path, convert, monkeypatch, name, content):
    for module in ("genotypes", "formats.tables"):
        monkeypatch.setattr(f"plm_cluster.{module}.MAX_SAMPLES", 3)
    with pytest.raises(InputError, match="more than 3 samples, which is the limit"):
        convert(save(tmp_path / name, content))


@pytest.mark.parametrize("end", ["", "\n", "\r\nz"])
def test_a_line_may_be_as_long_as_the_limit(tmp_path, end):
    path = save(tmp_path / "long.txt", "a\n\n" + "b" * 100_000 + end)
    assert [(number, len(line)) for number, line in text.lines(path, 100_000)][:2] == [(1, 1), (3, 100_000)]
    with pytest.raises(InputError, match="line 3: the line has more than 99,999 characters"):
        list(text.lines(path, 99_999))


def test_too_many_levels_are_refused():
    pheno = pd.DataFrame({"y": np.arange(4100.0), "plot": np.arange(4100) // 2})
    with pytest.raises(InputError, match="2,050 levels, and the limit is 2,000"):
        plm_cluster.forward(np.arange(4100) % 3, pheno=pheno, factors="plot", mode="cpu")
