"""A user's files survive whatever a run does. Damage is seen, and the advice that it gets works."""

import itertools
import random
import re
import shlex
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError, PlmError, conversion
from plm_cluster.run.saved import Damaged, Saved

from .helpers import ROOT, assert_same_tables, plm, read_store, stop_at
from .test_restart import stopped

STORED = ROOT / "tests/stored"
NAMES = [
    *("steps.tsv", "model.tsv", "residuals.tsv", "left_out.tsv", "plots.json.gz", "converted.h5", "run.log"),
    *("run.json", "report.html", "figures/path.png", ".report", ".unfinished", ".written/notes.of.mine"),
    *(f"parts/{job}.{kind}" for job in ("run", "1-of-2", "2-of-2") for kind in ("part", "checkpoint", "previous")),
    *("parts/1-of-2.output", "parts/run.traits-0a1b2c3d"),
]


@pytest.fixture
def study(tmp_path):
    """Options for a tiny run, whose genotypes are a table that must be converted."""
    rng = np.random.default_rng(0)
    calls = pd.DataFrame(rng.integers(3, size=(40, 12))).add_prefix("m").add_prefix("s", axis=0).rename_axis("id")
    calls.to_csv(tmp_path / "g.csv")
    traits = pd.DataFrame({name: calls["m3"] + rng.normal(size=40) for name in ("a", "b")})
    traits.to_csv(tmp_path / "p.csv")
    pd.DataFrame({"marker": calls.columns, "chrom": np.arange(12) // 4 + 1, "pos": 1 + np.arange(12)}).to_csv(
        tmp_path / "map.csv", index=False
    )
    files = {"genotypes": "g.csv", "pheno": "p.csv", "map": "map.csv", "out": "out"}
    options = {name: tmp_path / file for name, file in files.items()}
    return options | {"trait": "a,b", "enter": 1, "steps": 3, "mode": "cpu", "quiet": True}


def contents(folder):
    """Each path inside it, with a file's bytes. Two folders that hold the same have equal contents."""
    return frozenset((path.relative_to(folder), path.is_file() and path.read_bytes()) for path in folder.rglob("*"))


def refused_run(study):
    """It converts the genotypes, and is then refused for its trait."""
    with pytest.raises(InputError, match="typo"):
        plm_cluster.forward(**study | {"trait": "typo"})


def flip_bit(path, place, bit=0):
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << bit
    path.write_bytes(data)


@contextmanager
def before_each_change(act, monkeypatch):
    """Call `act` with the number of each rename or deletion, just before it."""
    numbers = itertools.count()

    def preceded(change):
        def wrapper(path, *arguments, **settings):
            act(next(numbers))
            return change(path, *arguments, **settings)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", preceded(Path.replace))
        patch.setattr(Path, "unlink", preceded(Path.unlink))
        yield


def killed(run, out, n_changes, monkeypatch):
    """Leave the folder as `kill -9` would just before the run's next rename or deletion but so many."""
    snapshot = out.with_name("snapshot")

    def copy(number):
        if number == n_changes and out.exists():
            shutil.copytree(out, snapshot)

    try:
        with before_each_change(copy, monkeypatch):
            run()
    finally:
        if snapshot.exists():
            shutil.rmtree(out, ignore_errors=True)
            snapshot.rename(out)


@pytest.mark.parametrize("n_jobs", [100, pytest.param(300, marks=pytest.mark.slow)])
def test_users_files_survive_any_sequence_of_jobs(study, n_jobs, tmp_path, monkeypatch):
    out = study["out"]
    store = plm_cluster.convert(study["genotypes"], out=tmp_path / "g.h5", quiet=True)
    other_store = plm_cluster.convert(np.eye(3), out=tmp_path / "other.h5", quiet=True).read_bytes()
    page = SimpleNamespace(files=lambda: {"report.html": b"page", "figures/path.png": b"figure"})
    monkeypatch.setattr("plm_cluster.commands.report.page_of", lambda *_: page)  # drawing takes seconds
    rng = random.Random(0)

    def forward(**options):
        plm_cluster.forward(**study | {"residuals": rng.random() < 0.5, "steps": 1} | options)

    def part(number):
        forward(genotypes=store, part=f"{number}/2", residuals=True, overwrite=True)

    def perhaps_save_a_file():
        if rng.random() < 0.4:
            path = out / rng.choice(NAMES)
            path.parent.mkdir(parents=True, exist_ok=True)
            mine[path] = other_store if path.suffix == ".h5" else f"mine\t{rng.random()}\n".encode()
            path.write_bytes(mine[path])

    jobs = {
        "refused": lambda: forward(trait="typo", overwrite=rng.random() < 0.5),
        "run": forward,
        "overwrite": lambda: forward(overwrite=True, genotypes=rng.choice([store, study["genotypes"]])),
        "part": lambda: part(rng.choice([1, 2])),
        "merge": lambda: (part(1), part(2), perhaps_save_a_file(), plm_cluster.merge(out, quiet=True)),
        "kill": lambda: killed(lambda: forward(overwrite=True), out, rng.randrange(30), monkeypatch),
        "report": lambda: plm_cluster.report(out, quiet=True),
    }
    mine = {}
    succeeded_beside_mine = Counter()
    for step in range(n_jobs):
        if step % 10 == 0:
            shutil.rmtree(out, ignore_errors=True)
            mine.clear()
        if mine and rng.random() < 0.3:
            mine.popitem()[0].unlink()
        perhaps_save_a_file()
        name = rng.choice(list(jobs))
        with suppress(InputError):
            jobs[name]()
            succeeded_beside_mine[name] += bool(mine)
        assert {path: path.read_bytes() for path in mine} == mine, f"{name}, at step {step}"
    assert set(+succeeded_beside_mine) == set(jobs) - {"refused"}


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_run_that_is_killed_at_any_rename_goes_on(study, is_finished, tmp_path, monkeypatch):
    out = study["out"]
    plm_cluster.forward(**study | {"out": tmp_path / "plain"})
    plm_cluster.forward(**study | {"out": tmp_path / "older", "steps": 1}, residuals=True)
    if is_finished:
        shutil.copytree(tmp_path / "older", out)
    snapshots = []
    with before_each_change(lambda number: snapshots.append(shutil.copytree(out, tmp_path / str(number))), monkeypatch):
        plm_cluster.forward(**study, overwrite=True)
    assert len(snapshots) > 10
    for snapshot in {contents(snapshot): snapshot for snapshot in snapshots}.values():  # some changes change nothing
        shutil.rmtree(out)
        snapshot.rename(out)
        plm_cluster.forward(**study, overwrite=True)
        assert_same_tables(out, tmp_path / "plain")


@pytest.mark.parametrize("name", ["residuals.tsv", "model.tsv", "run.log"])
def test_a_file_saved_after_a_refusal_is_not_taken_for_ours(study, name):
    refused_run(study)
    (study["out"] / name).write_text("mine")
    with pytest.raises(InputError, match=f'"{name}", which plm did not write.*Move it away'):
        plm_cluster.forward(**study, overwrite=True)
    assert (study["out"] / name).rename(study["out"] / "moved").read_text() == "mine"
    assert len(plm_cluster.forward(**study).steps) == 6


def test_a_file_saved_while_the_run_computes_survives(study, monkeypatch):
    convert = conversion.convert

    def convert_and_save(*arguments):
        convert(*arguments)
        (study["out"] / "model.tsv").write_text("mine")

    monkeypatch.setattr(conversion, "convert", convert_and_save)
    with pytest.raises(InputError, match="did not write"):
        plm_cluster.forward(**study)
    assert (study["out"] / "model.tsv").read_text() == "mine"


def test_a_refused_run_leaves_no_claim(study):
    refused_run(study)
    assert not (study["out"] / ".unfinished").exists()
    plm_cluster.simulate(markers=20, samples=30, families=2, qtl=1, out=study["out"], quiet=True)
    assert sorted(path.name for path in study["out"].iterdir()) == [
        *("genotypes.h5", "pheno.tsv", "run.json", "run.log", "truth.tsv")
    ]


def test_saved_work_keeps_other_commands_out(study, monkeypatch):
    stop_at(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        plm_cluster.forward(**study)
    with pytest.raises(InputError, match="a run of `plm forward`"):
        plm_cluster.dist(study["genotypes"], out=study["out"], overwrite=True)


def test_a_run_never_replaces_its_input(study, tmp_path):
    out = study["out"]
    plm_cluster.forward(**study, residuals=True)
    before = contents(out)
    (tmp_path / "link.tsv").symlink_to(out / "residuals.tsv")
    for inputs in ({"pheno": out / "residuals.tsv"}, {"pheno": tmp_path / "link.tsv"}, {"condition": out}):
        with pytest.raises(InputError, match="is an input of this run"):
            plm_cluster.forward(**study | inputs | {"trait": "all"}, overwrite=True)
    assert contents(out) == before


def test_a_copied_folder_and_one_of_0_1_0_can_be_overwritten(study, tmp_path):
    plm_cluster.forward(**study)
    for source in (study["out"], STORED / "forward-1"):
        copy = shutil.copytree(source, tmp_path / f"copy of {source.name}", copy_function=shutil.copyfile)
        plm_cluster.forward(**study | {"out": copy}, overwrite=True)
        assert_same_tables(copy, study["out"])


@pytest.mark.parametrize("name", ["g.h5", "g.tsv"])
@pytest.mark.parametrize("has_locks", [True, False])
@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_writers_only_one_succeeds(tmp_path, monkeypatch, name, has_locks, overwrite):
    """The second starts while the first is at work. Where locks do not work, it takes over."""
    write_store = conversion.write_store
    winners = []

    def convert(n_samples):
        with suppress(PlmError):
            plm_cluster.convert(np.eye(n_samples), out=tmp_path / name, overwrite=overwrite, quiet=True)
            winners.append(n_samples)

    def interrupted(*arguments):
        monkeypatch.setattr(conversion, "write_store", write_store)
        convert(4)
        write_store(*arguments)

    monkeypatch.setattr("plm_cluster.lock._TRIES", 1)
    if not has_locks:
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(conversion, "write_store", interrupted)
    convert(3)
    assert winners == [3 if has_locks else 4]
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert len(read_store(plm_cluster.convert(tmp_path / name, min_maf=0.01, out=tmp_path / "x.h5"))[0]) == winners[0]


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("damage", ["cut", "a call", "a name", "the header"])
def test_a_damaged_conversion_is_made_again(study, damage, is_finished, tmp_path):
    plm_cluster.forward(**study | {"out": tmp_path / "plain"})
    if is_finished:
        plm_cluster.forward(**study)
    else:
        refused_run(study)
    path = study["out"] / "converted.h5"
    with h5py.File(path) as file:
        places = {
            "a call": file["genotypes"].id.get_offset(),
            "a name": file["markers/name"].id.get_chunk_info(0).byte_offset + 5,
            "the header": 30,
        }
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:3000])
    else:
        flip_bit(path, places[damage])
    (warning,) = [text for text in plm_cluster.forward(**study, overwrite=is_finished).run["warnings"] if "h5" in text]
    assert "converted again" in warning
    assert_same_tables(study["out"], tmp_path / "plain")


@pytest.mark.parametrize("size", [0, 50, 200, 5000, -1])
def test_the_advice_for_a_cut_store_works(study, size, tmp_path):
    store = plm_cluster.convert(study["genotypes"], out=tmp_path / "g.h5", quiet=True)
    store.write_bytes(store.read_bytes()[:size])
    with pytest.raises(InputError, match="is damaged") as refusal:
        plm_cluster.forward(**study | {"genotypes": store})
    advice = str(refusal.value)
    assert ("--overwrite" in advice) == (size not in (0, 50))
    if "delete it" in advice:
        store.unlink()
    plm_cluster.convert(study["genotypes"], out=store, overwrite="--overwrite" in advice, quiet=True)
    assert len(plm_cluster.forward(**study | {"genotypes": store}).steps) == 6


def test_any_flipped_bit_of_a_header_is_seen_as_damage(tmp_path):
    path = Path(shutil.copy(STORED / "parts-1/forward/parts/run.checkpoint", tmp_path))
    for place in range(path.read_bytes().index(b"\n") + 1):
        for bit in range(8) if place < 30 else [place % 8]:
            flip_bit(path, place, bit)
            with pytest.raises(Damaged, match=r"run\.checkpoint is damaged"):
                Saved(path)
            flip_bit(path, place, bit)


@pytest.mark.parametrize("after", [b'{"form', b'"format_version":', b'"steps":', b'"command":"', b'"pheno":"'])
def test_the_older_checkpoint_serves_when_a_header_is_damaged(study, after, tmp_path, monkeypatch):
    plm_cluster.forward(**study | {"out": tmp_path / "plain"})
    assert stopped(monkeypatch, 2, plm_cluster.forward, **study)
    path = study["out"] / "parts/run.checkpoint"
    header = path.read_bytes().partition(b"\n")[0]
    flip_bit(path, header.rindex(after) + len(after), bit=1)
    assert any("goes on from the one before" in text for text in plm_cluster.forward(**study).run["warnings"])
    assert_same_tables(study["out"], tmp_path / "plain")


@pytest.mark.parametrize(
    ("name", "place"),
    [("loco.npy", 128), *(pytest.param(name, -2, marks=pytest.mark.slow) for name in ("kinship.tsv", "kinship.npy"))],
)
def test_the_advice_for_a_damaged_kinship_works(study, name, place, tmp_path):
    folder = tmp_path / "my kinship"
    plm_cluster.kinship(study["genotypes"], map=study["map"], loco=True, mode="cpu", out=folder, quiet=True)
    options = {name: study[name] for name in ("genotypes", "pheno", "map", "mode", "quiet")}
    expected = plm_cluster.scan(**options, trait="a", kinship=folder, loco=True).scan
    flip_bit(folder / name, place)
    with pytest.raises(InputError, match=f"{name} is damaged.*delete it") as refusal:
        plm_cluster.scan(**options, trait="a", kinship=folder, loco=True)
    (folder / name).unlink()
    done = plm(*shlex.split(re.search("`plm (.*)`", str(refusal.value))[1]))
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(plm_cluster.scan(**options, trait="a", kinship=folder, loco=True).scan, expected)


def test_a_model_that_was_cut_short_is_not_conditioned_on(study):
    plm_cluster.forward(**study)
    path = study["out"] / "model.tsv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=r"model\.tsv is damaged"):
        plm_cluster.forward(**study | {"out": None}, condition=study["out"])


def test_parts_are_safe_in_a_folder_that_was_copied_without_its_hidden_files(study, tmp_path):
    store = plm_cluster.convert(study["genotypes"], out=tmp_path / "g.h5", quiet=True)
    plm_cluster.forward(**study | {"genotypes": store}, part="1/2")
    (study["out"] / ".unfinished").unlink()
    with pytest.raises(InputError, match="a run of `plm forward`"):
        plm_cluster.dist(store, out=study["out"])


def test_any_damage_to_a_conversion_is_mended(study):
    refused_run(study)
    path = study["out"] / "converted.h5"
    dosages, markers = read_store(path)
    assert dosages.shape == (40, 12)
    whole = path.read_bytes()
    damaged = [whole[:size] for size in (0, 100, len(whole) - 1)]
    damaged += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 450)]
    for data in damaged:
        path.write_bytes(data)
        refused_run(study)
        mended_dosages, mended_markers = read_store(path)
        assert mended_dosages.equals(dosages) and mended_markers.equals(markers)


def test_a_conversion_that_the_user_added_to_is_not_ours(study):
    plm_cluster.forward(**study)
    with h5py.File(study["out"] / "converted.h5", "r+") as file:
        file["notes"] = np.arange(99)
    with pytest.raises(InputError, match="changed after it did"):
        plm_cluster.forward(**study, overwrite=True)


@pytest.mark.parametrize(("name", "old", "new"), [("run.json", b'"n": 40', b'"n": 44'), ("steps.tsv", b"m3", b"m2")])
def test_a_report_sees_damage(study, name, old, new):
    plm_cluster.forward(**study)
    path = study["out"] / name
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        plm_cluster.report(study["out"])


def test_a_conversion_of_0_1_0_is_ours_only_in_its_unfinished_run(study, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("plm_cluster.store.writer.__version__", "0.1.0")
        refused_run(study)
    shutil.rmtree(study["out"] / ".written")
    with pytest.raises(InputError, match="did not write"):
        plm_cluster.forward(**study)
    (study["out"] / ".unfinished").write_text("forward")
    assert len(plm_cluster.forward(**study).steps) == 6


def test_parts_of_0_1_0_are_not_merged_if_they_left_out_rewritten_ids(study, tmp_path, monkeypatch):
    options = study | {"genotypes": plm_cluster.convert(study["genotypes"], out=tmp_path / "g.h5", quiet=True)}
    study["pheno"].write_text(study["pheno"].read_text().replace("\ns1", "\n0_s1"))
    with monkeypatch.context() as patch:
        patch.setattr("plm_cluster.run.saved.__version__", "0.1.0")
        patch.setattr("plm_cluster.formats.ids._REWRITES", [])
        plm_cluster.forward(**options, part="1/2")
    plm_cluster.forward(**options, part="2/2")
    with pytest.raises(InputError, match=r"1-of-2\.part.* came from plm-cluster 0\.1\.0"):
        plm_cluster.merge(study["out"])
