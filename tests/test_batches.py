"""Batches of traits, permutations and replicates shrink to fit the memory, and no result changes with that."""

import tracemalloc
from unittest import mock

import pytest

import plm_cluster as plm
from plm_cluster.errors import InputError
from plm_cluster.run.ledger import Ledger
from plm_cluster.run.saved import Deferred
from plm_cluster.study import batches, passes

from . import helpers
from .helpers import assert_same_tables, read_table

MODELS = {
    "linear": {"trait": "trait", "kinship": "none", "factors": "family"},
    "mixed": {"trait": "trait"},
    "logistic": {"trait": "status", "kinship": "none"},
}
COMMANDS = {
    "scan": {"permutations": 20},
    "forward": {"permutations": 20, "steps": 3},
    "resample": {"replicates": 3, "steps": 2, "enter": 0.1},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    plm.simulate(markers=600, samples=200, families=10, qtl=2, missing=0.01, quiet=True, out=folder)
    pheno = read_table(folder / "pheno.tsv").eval("status = (trait > 0) * 1")
    pheno = pheno.assign(**{f"power{power}": pheno["trait"].abs() ** (power / 10) for power in range(1, 21)})
    plm.kinship(folder / "genotypes.h5", mode="cpu", quiet=True, out=folder / "kinship")
    return {"genotypes": folder / "genotypes.h5", "pheno": pheno, "kinship": folder / "kinship", "quiet": True}


@pytest.fixture
def chosen(monkeypatch):
    """The batches of each run."""
    found = []

    def noting(*arguments):
        found.append(batches.batches_for(*arguments))
        return found[-1]

    monkeypatch.setattr(passes, "batches_for", noting)
    return found


def in_both_ways(command, options, folder, monkeypatch):
    """With ample memory, and with none for the batches."""
    getattr(plm, command)(**options, out=folder / "ample")
    monkeypatch.setattr(batches, "ALLOWANCE", -(1 << 50))
    getattr(plm, command)(**options, out=folder / "short")
    assert_same_tables(folder / "short", folder / "ample")


@pytest.mark.parametrize(
    "model", ["linear", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mixed", "logistic"))]
)
@pytest.mark.parametrize("command", COMMANDS)
def test_small_batches_give_the_same_tables(study, chosen, monkeypatch, tmp_path, mode, command, model):
    in_both_ways(command, study | MODELS[model] | COMMANDS[command] | {"mode": mode}, tmp_path, monkeypatch)
    ample, short = chosen
    assert (ample.n_columns, ample.n_models) == (128, 4 if command == "resample" else 1)
    assert (short.n_columns, short.n_models) == (8, 1)


@pytest.mark.parametrize(("command", "options"), [("scan", {}), ("forward", {"steps": 12, "enter": 1})])
def test_small_batches_of_traits_give_the_same_tables(study, chosen, monkeypatch, tmp_path, mode, command, options):
    monkeypatch.setenv("PLM_SEARCH", "few-pass")
    traits = [f"power{power}" for power in range(1, 21 if command == "scan" else 3)]
    in_both_ways(command, study | options | {"trait": traits, "kinship": "none", "mode": mode}, tmp_path, monkeypatch)
    assert [batch.n_models for batch in chosen] == [len(traits), 1]


@pytest.mark.parametrize(
    ("command", "remedy"), [("scan", "traits' rows .* smaller --max-p"), ("forward", "model's columns .* --steps")]
)
def test_what_cannot_shrink_is_refused_with_its_remedy(study, monkeypatch, command, remedy):
    monkeypatch.setattr(batches, "ALLOWANCE", 0)
    monkeypatch.setattr(passes, "ALLOWANCE", 0)
    with pytest.raises(InputError, match=remedy):
        getattr(plm, command)(**study | {"kinship": "none"}, trait="all", mode="cpu", host_memory="300K", dry_run=True)


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("fit", {"trait": "all", "plain": True}, "the results of 4 traits"),
        ("fit", {"trait": "trait", "plain": True, "factors": "family", "products": "family:m1"}, "8 coefficients"),
        ("forward", {"trait": "all", "plain": True, "residuals": True}, "--residuals of 4 traits .* fewer traits"),
        ("cor", {"pheno": None, "chrom": "1"}, "Correlating 150 markers in 203 samples"),
    ],
)
def test_what_a_command_holds_beside_a_slice_is_held_to_the_cap(traits, command, options, cause):
    given = {name: traits[name] for name in ("genotypes", "pheno", "quiet")}
    with pytest.raises(InputError, match=cause):
        getattr(plm, command)(**given | options, host_memory="80K")


def test_sample_ids_and_workbooks_are_held_to_the_cap(traits, monkeypatch, tmp_path):
    monkeypatch.setattr("plm_cluster.study.study._FEW_SAMPLES", 0)
    with pytest.raises(InputError, match="Matching 203 samples"):
        plm.scan(**traits, host_memory="40K")
    monkeypatch.setattr("plm_cluster.run.job._SMALL_WORKBOOK_BYTES", 0)
    read_table(traits["pheno"]).to_excel(tmp_path / "traits.xlsx", index=False)
    with pytest.raises(InputError, match=r"Reading .*traits\.xlsx .* a text file"):
        plm.scan(**traits | {"pheno": tmp_path / "traits.xlsx"}, host_memory="40K")


def test_the_draws_are_written_in_pieces(study, monkeypatch, tmp_path):
    options = study | MODELS["linear"] | {"replicates": 3, "steps": 1, "bootstrap": True, "mode": "cpu"}
    whole = plm.resample(**options, out=tmp_path / "whole")
    monkeypatch.setattr("plm_cluster.tables.resample._DRAWS_AT_ONCE", 200)
    assert plm.resample(**options, out=tmp_path / "pieces").draws.equals(whole.draws)
    assert_same_tables(tmp_path / "pieces", tmp_path / "whole")


def test_the_residuals_are_written_in_pieces(study, monkeypatch, tmp_path):
    options = study | MODELS["linear"] | {"trait": "trait,power1", "steps": 1, "residuals": True, "mode": "cpu"}
    whole = plm.forward(**options, out=tmp_path / "whole")
    monkeypatch.setattr("plm_cluster.tables.residuals._CELLS_AT_ONCE", 500)
    assert plm.forward(**options, out=tmp_path / "pieces").residuals.equals(whole.residuals)
    assert (tmp_path / "pieces/residuals.tsv").read_bytes() == (tmp_path / "whole/residuals.tsv").read_bytes()


@pytest.mark.parametrize("traits_bytes", [1, 1 << 30], ids=["in files of traits", "in the checkpoint"])
def test_a_restart_does_not_hold_the_saved_work(study, monkeypatch, tmp_path, traits_bytes):
    options = study | {"trait": [f"power{power}" for power in range(1, 9)], "kinship": "none", "mode": "cpu"}
    monkeypatch.setattr("plm_cluster.run.checkpoint_writer._TRAITS_BYTES", traits_bytes)
    monkeypatch.setattr("plm_cluster.scratch._IN_MEMORY", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        helpers.stop_at(patch, 15)
        plm.scan(**options, out=tmp_path / "stopped")
    n_saved = sum(path.stat().st_size for path in tmp_path.glob("stopped/parts/*"))
    held = []

    def traced_ledger(*arguments):
        tracemalloc.start()
        ledger = Ledger(*arguments)
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        return ledger

    monkeypatch.setattr("plm_cluster.run.resuming.Ledger", traced_ledger)
    plm.scan(**options, out=tmp_path / "stopped")
    assert held[0] < n_saved / 10
    plm.scan(**options, out=tmp_path / "whole")
    assert_same_tables(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.slow
def test_rows_that_do_not_fit_wait_in_a_file_and_are_saved_from_there(study, tmp_path):
    study["pheno"].to_csv(tmp_path / "traits.csv", index=False)
    words = ["scan", study["genotypes"], "--pheno", tmp_path / "traits.csv", "--trait=all", "--kinship=none"]
    assert "TMPDIR" not in helpers.plm(*words, "-o", tmp_path / "ample").stdout
    short = [*words, "--host-memory=400K", "--checkpoint-interval=0.01"]
    assert "wait in TMPDIR" in helpers.plm(*short, "-o", tmp_path / "short").stdout
    for part in ("1/2", "2/2"):
        assert "wait in TMPDIR" in helpers.plm(*short, "--part", part, "-o", tmp_path / "parts", ranks=2).stdout
    assert helpers.plm("merge", tmp_path / "parts").returncode == 0
    assert_same_tables(tmp_path / "short", tmp_path / "ample")
    assert_same_tables(tmp_path / "parts", tmp_path / "ample")


def test_a_large_entry_is_saved_with_no_copy_of_its_text(study, monkeypatch, tmp_path):
    options = study | {"trait": ["trait", "power1"], "kinship": "none", "mode": "cpu"}
    plm.scan(**options, out=tmp_path / "whole")
    monkeypatch.setattr("plm_cluster.run.ledger._LARGE_ENTRY", 0)
    with mock.patch.object(Deferred, "__init__", autospec=True, side_effect=Deferred.__init__) as deferred:
        plm.scan(**options, part="1/1", out=tmp_path / "parts")
    assert deferred.called
    plm.merge(tmp_path / "parts", pheno=study["pheno"], quiet=True)
    assert_same_tables(tmp_path / "parts", tmp_path / "whole")
