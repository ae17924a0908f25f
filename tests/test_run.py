"""`plm run`: config files, options that override them, and repeating a run from its record."""

import json
import shutil
import time

import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.cli.commands import plm as group
from plm_cluster.log import Log
from plm_cluster.options import RUNS
from plm_cluster.options.config import read_config

from .helpers import ROOT, read_table


def run(*words):
    group.main(["run", *map(str, words)], "plm", standalone_mode=False)


@pytest.fixture
def config(sim, tmp_path, monkeypatch):
    """It lies in a folder of its own, below the working one."""
    folder = shutil.copytree(sim, tmp_path / "study")
    keys = 'genotypes = "genotypes.h5"\npheno = "pheno.tsv"\nfactors = ["family"]\nsteps = 2\nenter = 1\nmode = "cpu"'
    (folder / "run.toml").write_text(f'command = "forward"\nout = "first"\noverwrite = true\n{keys}\n')
    monkeypatch.chdir(tmp_path)
    return folder / "run.toml"


def options_of(folder):
    return json.loads((folder / "run.json").read_text())["options"]


def test_overrides_replace_only_what_they_name(config, sim, tmp_path):
    run(config)
    run(
        config,
        "--steps=3",
        "--factors",
        "",
        "--seed",
        4,
        "--mode",
        "",
        "--genotypes",
        sim / "genotypes.h5",
        "--quiet",
        "-o",
        "second",
    )
    changed = {
        "steps": 3,
        "factors": [],
        "seed": 4,
        "mode": "auto",
        "genotypes": str(sim / "genotypes.h5"),
        "quiet": True,
    }
    assert options_of(tmp_path / "second") == options_of(config.parent / "first") | changed | {
        "out": str(tmp_path / "second")
    }
    with pytest.raises(InputError, match="holds a finished run"):
        run(config, "--no-overwrite")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("minmaf = 0.1", 'run.toml: `plm forward` has no key "minmaf". Did you mean "min_maf"'),
        ("max-missing = 0.1", 'Did you mean "max_missing"'),
        ('seed = "ten"', 'run.toml: seed must be a whole number from 0 to .*, not "ten"'),
        ('quiet = "yes"', "quiet must be true or false"),
        ('markers_in = "Row"', 'Did you mean "rows"'),
        ('id_column = ["id"]', "id_column must be text"),
        ('trait = [["a"]]', "trait must be a list of names"),
        ("[covariates]\nage = 1", "covariates must be a list of names"),
        ('map = ""', "map must be a path"),
    ],
)
def test_a_wrong_key_or_value_is_named(config, line, message):
    config.write_text(config.read_text() + line)
    with pytest.raises(InputError, match=message):
        run(config)


@pytest.mark.parametrize("command", ["scan", "epistasis"])
@pytest.mark.parametrize("written", ['["m1", "m9"]', '"m1,m9"'])
def test_a_config_can_name_the_markers_of_condition(tmp_path, command, written):
    path = tmp_path / "run.toml"
    path.write_text(f'command = "{command}"\ngenotypes = "g.h5"\npheno = "p.tsv"\ncondition = {written}')
    assert RUNS[command].of(read_config(path, RUNS)[1]).condition == ("m1", "m9")


def test_a_record_repeats_its_run_and_tells_what_changed(config, tmp_path, capsys):
    run(config)
    first = (config.parent / "first").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="moved holds a finished run"):
        run(first / "run.json")
    run(first / "run.json", "-o", "again")
    assert (tmp_path / "again/steps.tsv").read_bytes() == (first / "steps.tsv").read_bytes()
    assert "changed" not in capsys.readouterr().err

    pheno = config.with_name("pheno.tsv")
    store = config.with_name("genotypes.h5")
    shutil.copy(pheno, "kept.tsv")
    read_table(pheno)[1:].to_csv(pheno, sep="\t", index=False)
    plm_cluster.simulate(markers=50, samples=203, families=4, seed=9, quiet=True, out="other")
    shutil.copy("other/genotypes.h5", store)
    for words, changed in (((), [store, pheno]), (("--pheno", "kept.tsv"), [store])):
        run(first / "run.json", "-o", "again", "--overwrite", *words)
        warnings = [line.split()[1] for line in capsys.readouterr().err.splitlines() if "has changed" in line]
        assert warnings == list(map(str, changed))


def test_a_record_of_a_data_frame_needs_a_file(sim, tmp_path):
    pheno = pd.read_csv(sim / "pheno.tsv", sep="\t")
    found = plm_cluster.epistasis(sim / "genotypes.h5", pheno=pheno, set1=["m5"], top=3, quiet=True, out=tmp_path)
    with pytest.raises(InputError, match=r"pheno was a DataFrame in Python\. Give a file with --pheno"):
        run(tmp_path / "run.json", "--overwrite")
    run(tmp_path / "run.json", "--overwrite", "--pheno", sim / "pheno.tsv")
    assert options_of(tmp_path)["pheno"] == str(sim / "pheno.tsv")  # so the table is not that of the first run
    assert len(found.pairs) == 3
    assert read_table(tmp_path / "pairs.tsv")["marker2"].tolist() == found.pairs["marker2"].tolist()


@pytest.mark.parametrize("name", ["forward-1", "epistasis-1"])
def test_the_records_of_earlier_releases_are_taken(name, sim, tmp_path):
    inputs = ["--genotypes", sim / "genotypes.h5", "--pheno", sim / "pheno.tsv", "--trait", "trait", "--chrom", 1]
    run(ROOT / "tests/stored" / name / "run.json", *inputs, "-o", tmp_path)
    before = options_of(ROOT / "tests/stored" / name)
    after = options_of(tmp_path)
    assert after["plain"] and after["condition"] in (None, "auto")  # which a plain run takes as none
    assert {key for key in before if before[key] != after[key]} - {"threads", "condition"} == {
        "genotypes",
        "pheno",
        "trait",
        "chrom",
        "out",
    }


def test_another_programs_json_is_refused(tmp_path):
    (tmp_path / "run.json").write_text("[1]")
    with pytest.raises(InputError, match="that plm did not write"):
        run(tmp_path / "run.json")


def test_a_bar_appears_once_work_proves_long(monkeypatch, capsys):
    now = [time.time()]
    monkeypatch.setattr("plm_cluster.log.time.time", lambda: now[0])
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    with Log().progress("Counting", 10, "things") as done:
        done(3)
        assert not capsys.readouterr().err
        now[0] += 11
        done(1)
        assert "4/10 [00:11<" in capsys.readouterr().err
