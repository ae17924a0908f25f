"""The store: what goes in comes out, old stores open, and damage is always noticed."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.store import Store

from .helpers import ROOT, plm, read_store


def read_all(path):
    with Store(path) as store:
        rows = np.empty((store.n_markers, store.row_bytes), np.uint8)
        store.read(np.arange(store.n_markers), rows)
        pages = [
            {name: repr(list(column)) for name, column in vars(store.page(p)).items()} for p in range(store.n_pages)
        ]
        return rows.tobytes(), pages, store.samples, store.coding, store.checksum


@pytest.mark.parametrize("m", [1, 255, 4096, 4097, 9000])
def test_any_markers_can_be_read_back(tmp_path, monkeypatch, m):
    monkeypatch.setattr("plm_cluster.store.writer.BATCH_GENOTYPES", 7 * 768)
    monkeypatch.setattr("plm_cluster.store.reader._READ_BYTES", 1024)
    rng = np.random.default_rng(m)
    table = pd.DataFrame(rng.integers(3, size=(7, m)), columns=[f"é{'x' * (j % 5)}{j}" for j in range(m)])
    with Store(plm_cluster.convert(table, out=tmp_path / "a.h5", quiet=True)) as store:
        for share in (0.002, 0.5, 1):
            indices = np.flatnonzero(rng.random(m) < share)
            rows = np.empty((len(indices), 2), np.uint8)
            store.read(indices, rows)
            np.testing.assert_array_equal(store.coding.unpack(rows, 7), table.to_numpy().T[indices])
            shuffled = rng.permutation(indices)[:50].tolist()
            assert store.markers(shuffled).name == table.columns[shuffled].tolist()


@pytest.mark.parametrize(("kind", "step"), [("calls", 1), ("dosages", 0.3125)])
def test_stores_of_format_1_open(kind, step):
    """These files were written by the first release. They are never written again."""
    path = ROOT / f"tests/stored/{kind}-1.h5"
    expected = step * (np.arange(9)[:, None] * np.arange(1, 6) % 3)
    dosages, markers = read_store(path)
    np.testing.assert_allclose(dosages, np.where(np.eye(9, 5, dtype=bool), np.nan, expected))
    with Store(path) as store:
        assert store.samples.ids == [f"s{i}" for i in range(9)]
        assert (store.page(0).chrom, store.page(0).pos.tolist()) == (["1", "1", "X", "X", ""], [10, 20, 5, -1, -1])
    result = plm_cluster.forward(
        path, pheno=pd.Series(np.arange(9.0) ** 2, dosages.index), enter=1, steps=1, quiet=True
    )
    x = dosages.fillna(dosages.mean()).drop(columns="m2")
    r2 = x.corrwith(pd.Series(np.arange(9.0) ** 2, dosages.index)) ** 2
    assert result.steps.loc[0, ["marker", "r2"]].tolist() == [r2.idxmax(), pytest.approx(r2.max())]
    assert markers["name"].tolist() == [f"m{j}" for j in range(5)]


def test_a_result_of_format_1_is_known_as_ours(tmp_path, sim):
    out = shutil.copytree(ROOT / "tests/stored/forward-1", tmp_path / "run")
    options = {"pheno": sim / "pheno.tsv", "out": out, "quiet": True}
    with pytest.raises(plm_cluster.InputError, match="finished run"):
        plm_cluster.forward(sim / "genotypes.h5", **options)
    old = {name: (out / name).read_text().partition("\n")[0].split("\t") for name in ("steps.tsv", "model.tsv")}
    result = plm_cluster.forward(sim / "genotypes.h5", overwrite=True, **options)
    assert set(old["steps.tsv"]) <= set(result.steps) and set(old["model.tsv"]) <= set(result.model)


def test_pairs_can_be_conditioned_on_a_result_of_format_1(tmp_path):
    out = shutil.copytree(ROOT / "tests/stored/epistasis-1", tmp_path / "run")
    stored = ROOT / "tests/stored"
    pheno = pd.DataFrame({"height": np.arange(9.0) ** 2}, [f"s{i}" for i in range(9)])
    options = {"pheno": pheno, "condition": stored / "forward-1", "out": out, "quiet": True}
    with pytest.raises(plm_cluster.InputError, match="finished run"):
        plm_cluster.epistasis(stored / "calls-1.h5", **options)
    old = {path.stem: path.read_text().partition("\n")[0].split("\t") for path in out.glob("*.tsv")}
    result = plm_cluster.epistasis(stored / "calls-1.h5", overwrite=True, **options)
    assert result.run["traits"]["height"]["conditioned_on"] == [2]
    assert len(old) == 4 and all(set(columns) <= set(getattr(result, name)) for name, columns in old.items())
    assert not (out / "permutations.tsv").exists()


def test_a_changed_byte_is_noticed_or_harmless(sim, tmp_path):
    content = (sim / "genotypes.h5").read_bytes()
    whole = read_all(sim / "genotypes.h5")
    rng = np.random.default_rng(0)
    noticed = 0
    for place in np.r_[rng.integers(4000, size=80), rng.integers(len(content), size=120)]:
        changed = bytearray(content)
        changed[place] ^= 1 << rng.integers(8)
        (tmp_path / "a.h5").write_bytes(changed)
        try:
            assert read_all(tmp_path / "a.h5") == whole
        except plm_cluster.InputError as error:
            assert "is damaged" in str(error)
            noticed += 1
    assert noticed > 100


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_cut_store_is_refused(sim, tmp_path, share):
    content = (sim / "genotypes.h5").read_bytes()
    (tmp_path / "a.h5").write_bytes(content[: int(share * len(content))])
    with pytest.raises(plm_cluster.InputError, match="cut short" if share else "damaged"):
        read_all(tmp_path / "a.h5")


def test_rows_that_were_never_written_are_noticed(sim, tmp_path):
    with h5py.File(shutil.copy(sim / "genotypes.h5", tmp_path / "a.h5"), "r+") as file:
        file["genotypes"][256:512] = 0
    with pytest.raises(plm_cluster.InputError, match="markers 257 to 512"):
        read_all(tmp_path / "a.h5")


def test_newer_and_foreign_files_are_refused(sim, tmp_path):
    with h5py.File(shutil.copy(sim / "genotypes.h5", tmp_path / "a.h5"), "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(plm_cluster.InputError, match=r"newer plm-cluster.*version 3"):
        Store(tmp_path / "a.h5")
    h5py.File(tmp_path / "b.h5", "w").close()
    with pytest.raises(plm_cluster.InputError, match="not a store"):
        Store(tmp_path / "b.h5")


def test_info(sim):
    shown = plm("info", sim / "genotypes.h5", "--verify").stdout
    missing = read_store(sim / "genotypes.h5")[0].isna().to_numpy().mean()
    for phrase in ("203: ", "1,500: ", "10 (150)", "calls from 0 to 2", f"{missing:.2%}", "every checksum is right"):
        assert phrase in shown
