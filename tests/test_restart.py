"""Checkpoints: a run that is stopped anywhere goes on to the same result, and two jobs do not harm each other."""

import errno
import fcntl
import itertools
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

import plm_cluster
from plm_cluster import InputError, PlmError
from plm_cluster.engine.pairs.queue import TileQueue
from plm_cluster.engine.plan import plan_slice
from plm_cluster.lock import Lock
from plm_cluster.methods.pairs.sampling import Inflation
from plm_cluster.run.ledger import Ledger
from plm_cluster.run.status import describe

from .helpers import (
    ROOT,
    assert_same_run,
    assert_same_tables,
    keep_candidates,
    read_store,
    read_table,
    small_tiles,
    stop_at,
)

RUNS = {
    "forward": ("forward", {"trait": "trait,noisy", "factors": "family", "enter": 1, "steps": 7}),
    "stepwise": ("forward", {"permutations": 130, "alpha": 0.5, "exit": 1e-3, "support": True, "chrom": ()}),
    "related": ("forward", {"trait": "trait,noisy,noise", "enter": 1, "steps": 3, "plain": False}),
    "nested": ("forward", {"nest": "family", "enter": 1, "steps": 4}),
    "scan": ("scan", {"trait": "trait,noisy,noise", "permutations": 20}),
    "resample": ("resample", {"replicates": 4, "steps": 3, "enter": 1}),
    "kinship": ("kinship", {"pheno": None, "trait": None, "plain": None, "chrom": ()}),
    "dist": ("dist", {"pheno": None, "trait": None, "plain": None, "chrom": (), "metric": "ibs"}),
    "linear": ("epistasis", {"trait": "trait,noisy", "top": 20, "permutations": 1, "pair_steps": 2, "chrom": 1}),
    "one set": ("epistasis", {"top": 20, "set1": ["m3", "m800"], "chrom": ()}),
    "boost": ("epistasis", {"trait": "status", "test": "boost", "top": 20}),
    "two scans": ("epistasis", {"test": "genotype-full", "factors": "family", "top": 20}),
}


def stopped(monkeypatch, n_entries, run, **options):
    """Whether it was."""
    with monkeypatch.context() as patch:
        stop_at(patch, n_entries)
        try:
            run(**options, checkpoint_interval=0)
        except KeyboardInterrupt:
            return True
    return False


def stop_until_done(monkeypatch, run, **options):
    """Stop a run at each entry that it saves, and start it again."""
    n_stops = 0
    while stopped(monkeypatch, 0, run, **options):
        n_stops += 1
        assert n_stops < 30
    assert n_stops


def scattered(*arguments):
    """A plan with a third of the slice in each of its homes."""
    plan = plan_slice(*arguments)
    n = plan.on_device + plan.on_host
    homes = {"on_device": plan.on_device // 3, "on_host": n // 3, "in_store": n - n // 3 - plan.on_device // 3}
    return replace(plan, **homes, block=40, mode="hybrid" if plan.on_device else plan.mode)


@pytest.mark.parametrize("case", RUNS)
@pytest.mark.slow
def test_a_run_stopped_again_and_again_ends_the_same(case, traits, mode, tmp_path, monkeypatch):
    """Each start has other tiles, memory, search and, if there is a GPU, back end."""
    run = getattr(plm_cluster, RUNS[case][0])
    options = traits | RUNS[case][1]
    options = {name: value for name, value in options.items() if value is not None}
    monkeypatch.setattr("plm_cluster.engine.products._BLOCK_VALUES", 1)
    keep_candidates(monkeypatch, 25)
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 8)
    run(**options, mode=mode, out=tmp_path / "plain")
    shares = []
    for start in range(40):
        small_tiles(monkeypatch, (64, 128)[start % 2])
        monkeypatch.setenv("PLM_SEARCH", ("plain", "few-pass")[start % 2])
        monkeypatch.setattr("plm_cluster.engine.machine.plan_slice", (plan_slice, scattered)[start % 3 > 0])
        of_start = {"mode": "cpu" if start % 3 == 2 else mode, "out": tmp_path / "run"}
        if not stopped(monkeypatch, 1 + start % 2, run, **options, **of_start):
            break
        shares.append(int(describe(tmp_path / "run")["done"].partition("%")[0]))
    assert len(set(shares)) > 1 and shares == sorted(shares)
    assert_same_run(tmp_path / "run", tmp_path / "plain")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "maximum", "minkowski", "ibs"])
@pytest.mark.parametrize("are_dosages", [False, True])
def test_distances_in_parts_or_after_a_stop_are_those_of_one_run(metric, are_dosages, mode, tmp_path, monkeypatch):
    """There are three blocks. The markers are rare enough that the maximum differs among pairs and among parts."""
    rng = np.random.default_rng(0)
    values = rng.binomial(2, rng.choice([0.001, 0.02], 700), size=(12, 700)).astype(float)
    if are_dosages:
        values = np.round(values * rng.uniform(0.5, 1, values.shape), 3)
    values[rng.random(values.shape) < 0.05] = np.nan
    values[0, :350] = values[1, 350:] = np.nan  # These two samples share no marker.
    store = plm_cluster.convert(values, out=tmp_path / "genotypes.h5", quiet=True)
    options = {"genotypes": store, "metric": metric, "max_missing": 0.2, "mode": mode, "quiet": True}
    if metric == "minkowski":
        options["power"] = 2.5
    monkeypatch.setattr("plm_cluster.engine.products._BLOCK_VALUES", 1)
    whole = plm_cluster.dist(**options, out=tmp_path / "whole")
    assert whole.dist.isna().sum().sum() == 2 and whole.run["markers_left_out"]["max_missing"]

    for part in ("3/3", "1/3", "2/3"):
        plm_cluster.dist(**options, part=part, out=tmp_path / "parts")
    merged = plm_cluster.merge(tmp_path / "parts", quiet=True)
    monkeypatch.setattr("plm_cluster.run.checkpoint_writer._TRAITS_BYTES", 1)  # as if the sum were a large one
    for done in ("73%", "99%"):  # The second stop comes once the sum is complete.
        assert stopped(monkeypatch, 0, plm_cluster.dist, **options, out=tmp_path / "stopped")
        assert describe(tmp_path / "stopped")["done"].startswith(done)
    assert any(b'"markers":700' in path.read_bytes() for path in tmp_path.glob("stopped/parts/run.*"))
    continued = plm_cluster.dist(**options, out=tmp_path / "stopped")
    for name, result in (("parts", merged), ("stopped", continued)):
        assert_same_run(tmp_path / name, tmp_path / "whole")
        np.testing.assert_allclose(result.dist, whole.dist, rtol=1e-12)


@pytest.fixture
def pairs(traits, tmp_path, monkeypatch):
    """Options for a scan of nine steps."""
    small_tiles(monkeypatch, 64)
    return traits | {"top": 20, "mode": "cpu", "out": tmp_path / "run"}


@pytest.fixture(scope="module")
def plain(traits, tmp_path_factory):
    plm_cluster.epistasis(**traits, top=20, mode="cpu", out=(out := tmp_path_factory.mktemp("plain")))
    return out


def test_no_tile_is_done_twice(pairs, monkeypatch):
    tiles = []
    put = TileQueue.put
    monkeypatch.setattr(TileQueue, "put", lambda *arguments: (tiles.append(1), put(*arguments)))
    monkeypatch.setattr("plm_cluster.methods.pairs.search.PairSearch.inflation", lambda *_: Inflation(1.0, 0))
    monkeypatch.setattr("plm_cluster.methods.pairs.search.PairSearch.rehearse", lambda *_: None)
    plm_cluster.epistasis(**pairs | {"out": None})
    n_tiles = len(tiles)
    assert stopped(monkeypatch, 3, plm_cluster.epistasis, **pairs)
    assert n_tiles < len(tiles) < 2 * n_tiles
    plm_cluster.epistasis(**pairs)
    assert len(tiles) == 2 * n_tiles


def test_checkpoints_come_no_later_than_the_interval(traits, tmp_path, monkeypatch):
    """Each step takes 25 s of a clock that is ours."""
    now = [0]
    saves = []
    keep = Ledger.keep
    save = Ledger.save
    monkeypatch.setattr("plm_cluster.run.ledger.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(Ledger, "keep", lambda *arguments: (now.insert(0, now[0] + 25), keep(*arguments)))
    monkeypatch.setattr(Ledger, "save", lambda self: (saves.append(now[0]), save(self)))
    plm_cluster.forward(**traits, enter=1, steps=6, mode="cpu", out=tmp_path)
    assert saves == [0, 50, 100, 150]


@pytest.mark.parametrize("damage", ["cut", "changed", "both cut"])
def test_a_damaged_checkpoint_is_passed_over(damage, pairs, plain, monkeypatch, capsys):
    assert stopped(monkeypatch, 3, plm_cluster.epistasis, **pairs)
    for path in pairs["out"].glob("parts/*" if damage == "both cut" else "parts/*.checkpoint"):
        content = path.read_bytes()
        path.write_bytes(content.replace(b'"tested":', b'"tested":1') if damage == "changed" else content[:-40])
    plm_cluster.epistasis(**pairs)
    assert ("without it" if damage == "both cut" else "the one before") in capsys.readouterr().err
    assert (pairs["out"] / "pairs.tsv").read_text() == (plain / "pairs.tsv").read_text()


def test_changed_inputs_are_refused_unless_overwritten(pairs, plain, tmp_path, monkeypatch):
    table = read_table(pairs["pheno"])
    pheno = tmp_path / "pheno.tsv"
    table[1:].to_csv(pheno, sep="\t", index=False)
    assert stopped(monkeypatch, 2, plm_cluster.epistasis, **pairs | {"pheno": pheno})
    before = (pairs["out"] / "parts/run.checkpoint").read_bytes()
    other = plm_cluster.simulate(markers=60, samples=203, families=4, quiet=True, out=tmp_path / "other")
    with pytest.raises(InputError, match=r"GENOTYPES .* differs from"):
        plm_cluster.epistasis(**pairs | {"pheno": pheno, "genotypes": other / "genotypes.h5"})
    shutil.copy(pairs["pheno"], pheno)
    with pytest.raises(InputError, match=r"--pheno .*pheno.tsv has changed"):
        plm_cluster.epistasis(**pairs | {"pheno": pheno})
    with pytest.raises(InputError, match="a run of `plm epistasis`"):
        plm_cluster.forward(pairs["genotypes"], pheno=pheno, trait="trait", out=pairs["out"], overwrite=True)
    assert (pairs["out"] / "parts/run.checkpoint").read_bytes() == before

    assert stopped(monkeypatch, 2, plm_cluster.epistasis, **pairs, overwrite=True)
    plm_cluster.epistasis(**pairs | {"pheno": pheno}, overwrite=True)  # the same table in another place
    assert "Continuing" in (pairs["out"] / "run.log").read_text()
    assert_same_run(pairs["out"], plain)


@pytest.mark.parametrize(
    ("name", "n_parts", "options"),
    [
        ("forward", 0, {"trait": "a,b", "steps": 3, "enter": 1}),
        ("steps", 0, {"trait": "a,b", "top": 3, "pair_steps": 2}),
        ("traits", 4, {"trait": "a,b,c", "top": 3, "permutations": 39}),
        ("strips", 5, {"trait": "a", "top": 3}),
    ],
)
def test_parts_and_checkpoints_of_format_1_are_taken_up(name, n_parts, options, tmp_path, capsys):
    """These files were written by the first release that had them. They are never written again."""
    stored = ROOT / "tests/stored/parts-1"
    inputs = {"genotypes": stored / "genotypes.h5", "pheno": stored / "pheno.tsv"}
    out = tmp_path / "run"
    run = plm_cluster.forward if name == "forward" else plm_cluster.epistasis
    shutil.copytree(stored / name, out)
    with pytest.raises(InputError, match="it is plain, and so needs --plain"):
        run(**inputs, **options, mode="cpu", part=f"1/{n_parts}" if n_parts else None, out=out)
    options = options | {"plain": True}
    for part in [f"{number}/{n_parts}" for number in range(1, n_parts + 1)] or [None]:
        run(**inputs, **options, mode="cpu", part=part, out=out)
    if n_parts:
        plm_cluster.merge(out, **inputs)
    shown = capsys.readouterr().out
    assert "Continuing" in shown and ("was done before" in shown) == bool(n_parts)
    run(**inputs, **options, mode="cpu", out=tmp_path / "plain")
    assert_same_run(out, tmp_path / "plain", is_older=True)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("scan", {"trait": "a,b", "permutations": 19, "max_p": 0.05}),
        ("resample", {"trait": "a", "replicates": 3, "steps": 2, "enter": 1}),
        ("kinship", {"components": 2}),
        ("dist", {"metric": "manhattan"}),
        ("align", {"both": True}),
    ],
)
def test_the_other_commands_parts_of_format_1_are_merged(command, options, tmp_path):
    stored = ROOT / "tests/stored/parts-1"
    run = getattr(plm_cluster, command)
    inputs = {"genotypes": stored / "genotypes.h5"} | ({"pheno": stored / "pheno.tsv"} if "trait" in options else {})
    if "trait" in options:
        options = options | {"plain": True}
    if command == "align":
        inputs = dict.fromkeys(("reference", "queries"), stored / "sequences.fa")
    run(**inputs, **options, mode="cpu", part="2/2", out=shutil.copytree(stored / command, out := tmp_path / "run"))
    plm_cluster.merge(out, **inputs)
    run(**inputs, **options, mode="cpu", out=tmp_path / "plain")
    assert_same_run(out, tmp_path / "plain")


def test_logistic_permutations_that_shared_their_scans_are_taken_up(tmp_path):
    """The stored part has the first 23 replicates whole, and half of the pairs of the next 24."""
    stored = ROOT / "tests/stored/parts-1"
    inputs = {"genotypes": stored / "genotypes.h5", "pheno": stored / "status.tsv"}
    options = {"test": "logistic", "permutations": 70, "top": 3, "extract": stored / "five.txt", "plain": True}
    out = shutil.copytree(stored / "logistic", tmp_path / "run")
    plm_cluster.epistasis(**inputs, **options, mode="cpu", part="2/2", out=out)
    plm_cluster.merge(out, **inputs, extract=options["extract"])
    plm_cluster.epistasis(**inputs, **options, mode="cpu", out=tmp_path / "plain")
    assert_same_tables(out, tmp_path / "plain")


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    stored = ROOT / "tests/stored/parts-1"
    path = shutil.copytree(stored / "forward", tmp_path / "run") / "parts/run.checkpoint"
    path.write_bytes(newer := path.read_bytes().replace(b'"format_version":1', b'"format_version":2'))
    with pytest.raises(InputError, match="newer plm-cluster"):
        plm_cluster.forward(stored / "genotypes.h5", pheno=stored / "pheno.tsv", out=tmp_path / "run", overwrite=True)
    assert path.read_bytes() == newer


def test_finished_traits_are_written_once(traits, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("plm_cluster.run.checkpoint_writer._TRAITS_BYTES", 1)
    options = traits | {"trait": "trait,noisy,noise", "enter": 1, "steps": 2, "mode": "cpu"}
    monkeypatch.setattr("plm_cluster.study.batches.MOST_IN_TEAM", 1)
    assert stopped(monkeypatch, 6, plm_cluster.forward, **options, out=tmp_path / "run")
    assert b'"tables"' not in (tmp_path / "run/parts/run.checkpoint").read_bytes()
    (damaged,) = (path for path in tmp_path.glob("run/parts/run.traits-*") if b'["trait"]\t' in path.read_bytes())
    assert b'"tables"' in damaged.read_bytes()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert plm_cluster.forward(**options, out=tmp_path / "run").run["passes"] == 2 + 2 + 1
    assert "Its traits are done again" in capsys.readouterr().err
    plm_cluster.forward(**options, out=tmp_path / "plain")
    assert_same_tables(tmp_path / "run", tmp_path / "plain")
    assert not (tmp_path / "run/parts").exists()


def test_a_refused_run_leaves_the_conversion_alone(pairs, sim, tmp_path, monkeypatch):
    table = read_store(sim / "genotypes.h5")[0].iloc[:, :300]
    path = tmp_path / "calls.csv"
    options = pairs | {"genotypes": path, "chrom": ()}
    converted = pairs["out"] / "converted.h5"
    table.to_csv(path)
    assert stopped(monkeypatch, 2, plm_cluster.epistasis, **options)
    before = converted.read_bytes()
    table.iloc[:, 1:].to_csv(path)
    for dry_run in (True, False):
        with pytest.raises(InputError, match=r"calls\.csv has changed"):
            plm_cluster.epistasis(**options, dry_run=dry_run)
    assert converted.read_bytes() == before
    assert plm_cluster.epistasis(**options | {"genotypes": converted}).run["n_markers"] == 300
    assert "Continuing" in (pairs["out"] / "run.log").read_text()


def meanwhile(monkeypatch, rival):
    """Call `rival` in the middle of a run's scan, on a thread of its own, and list what it raised."""
    keep = Ledger.keep
    calls = itertools.count()
    raised = []

    def attempt():
        try:
            rival()
        except PlmError as error:
            raised.append(error)

    def interrupted(*arguments):
        keep(*arguments)
        if next(calls) == 2:
            (thread := threading.Thread(target=attempt)).start()
            thread.join()

    monkeypatch.setattr(Ledger, "keep", interrupted)
    monkeypatch.setattr("plm_cluster.engine.pairs.scan._ROUND", 0)
    monkeypatch.setattr("plm_cluster.lock._TRIES", 1)
    return raised


def test_a_second_job_on_the_same_part_is_refused(pairs, plain, monkeypatch):
    states = []

    def rival():
        plm_cluster.epistasis(**pairs, part="2/2")
        states.append(describe(pairs["out"]))
        with pytest.raises(InputError, match="Another job"):
            plm_cluster.epistasis(**pairs, overwrite=True)
        plm_cluster.epistasis(**pairs, part="1/2")

    raised = meanwhile(monkeypatch, rival)
    plm_cluster.epistasis(**pairs, part="1/2", checkpoint_interval=0)
    assert "Another job is at work" in str(*raised) and "part 1-of-2" in str(*raised)
    assert (states[0]["running"], states[0]["finished"]) == ("1", "2")
    plm_cluster.merge(pairs["out"], quiet=True)
    assert_same_run(pairs["out"], plain)


@pytest.mark.parametrize("interval", [0, 60])
def test_without_locks_the_older_job_gives_way(interval, pairs, plain, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "as on Lustre without its flock option")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    raised = meanwhile(monkeypatch, lambda: plm_cluster.epistasis(**pairs, overwrite=True))
    with pytest.raises(PlmError, match="Another job has taken over"):
        plm_cluster.epistasis(**pairs | {"top": 5, "pair_steps": 3}, checkpoint_interval=interval)
    assert not raised
    assert (pairs["out"] / "pairs.tsv").read_text() == (plain / "pairs.tsv").read_text()
    assert sorted(path.name for path in pairs["out"].iterdir()) == sorted(path.name for path in plain.iterdir())


def test_of_jobs_that_start_together_one_gets_the_folder(tmp_path):
    locks = [Lock(tmp_path, "run") for _ in range(4)]
    winners = []
    start = threading.Barrier(4)

    def take(lock):
        start.wait()
        try:
            lock.take()
            winners.append(lock)
        except InputError:
            pass

    threads = [threading.Thread(target=take, args=(lock,)) for lock in locks]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert len(winners) == len(list(tmp_path.iterdir())) == 1 and winners[0].is_held
