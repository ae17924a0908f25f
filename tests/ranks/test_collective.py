"""These run on every rank of a real mpiexec; test_mpi.py starts them."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.comm import Comm, connect
from plm_cluster.engine.machine import Machine
from plm_cluster.methods.kinship_bands import BandedProductSum
from plm_cluster.models.search import Offer, elect
from plm_cluster.sharing import shared_from_root
from plm_cluster.store import Store

from .. import naive
from ..helpers import (
    R_CASES,
    assert_same_run,
    check_r_case,
    check_r_pairs,
    read_store,
    screen_toy_problems,
    small_tiles,
    stop_at,
)
from ..naive_models import population
from ..test_calibrated_cases import families
from ..test_choice import two_peoples

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.fixture
def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.mark.parametrize("name", R_CASES)
def test_forward_equals_r(data, name, mode, world, mpi_tmp_path):
    result = check_r_case(data, name, mode=mode, out=mpi_tmp_path / "run")
    sizes = [rank["markers"] for rank in result.run["ranks"]]
    assert len(sizes) == world.size
    assert sum(sizes) == result.run["n_markers"]
    assert max(sizes) - min(sizes) <= 1
    assert {rank["mode"] for rank in result.run["ranks"]} == {mode}


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("forward", {"trait": "y,z", "nest": "family", "permutations": 19, "support": True, "residuals": True}),
        ("forward", {"trait": "y,z", "enter": 0.5, "exit": 0.1, "kinship": True, "extract": ["m3", "m30"]}),
        ("scan", {"trait": "y,z", "permutations": 19, "max_p": 0.01, "kinship": True, "loco": True}),
        ("forward", {"trait": "y,z", "enter": 0.1, "kinship": True, "screened": True}),
        ("scan", {"trait": "y,z", "kinship": True, "screened": True}),
        ("resample", {"trait": "z", "replicates": 2, "enter": 0.1, "kinship": True, "screened": True}),
        ("forward", {"trait": "y", "steps": 1}),
        ("scan", {"trait": "y,z", "extract": ["m3", "m30"]}),  # a rank has no marker
        ("resample", {"trait": "z", "replicates": 3, "enter": 0.01, "exit": 0.01}),
        ("kinship", {"components": 2}),
        ("dist", {"metric": "maximum"}),
        ("cor", {"method": "spearman", "extract": ["m3", "m30"]}),
    ],
)
def test_other_analyses_are_those_of_one_rank(command, options, mode, world, mpi_tmp_path, monkeypatch):
    from mpi4py import MPI

    monkeypatch.setattr("plm_cluster.methods.outline.WINDOWS", 7)
    monkeypatch.setattr("plm_cluster.methods.outline.SAMPLED", 9)
    x, pheno, places = population(0)
    given = {"genotypes": x, "map": places, "mode": mode, "quiet": True}
    options = dict(options)
    if options.pop("screened", False):
        screen_toy_problems(monkeypatch)
    if options.get("kinship"):
        plm_cluster.kinship(**given, loco=True, out=mpi_tmp_path / "kinship")
        options = options | {"kinship": mpi_tmp_path / "kinship"}
    given |= options | ({"pheno": pheno} if "trait" in options else {})
    shared = getattr(plm_cluster, command)(**given, out=mpi_tmp_path / "run")
    alone = getattr(plm_cluster, command)(**given, comm=MPI.COMM_SELF, out=mpi_tmp_path / f"rank{world.rank}")
    assert_same_run(mpi_tmp_path / "run", mpi_tmp_path / f"rank{world.rank}")
    assert all(rank["seconds"]["total"] > 0 for rank in shared.run["ranks"])
    for name, table in vars(alone).items():
        if name != "run":
            pd.testing.assert_frame_equal(getattr(shared, name), table, rtol=1e-9)


@pytest.mark.parametrize(("command", "options"), [("forward", {"enter": 0.01}), ("scan", {"loco": True}), ("fit", {})])
def test_the_choices_and_the_matrix_are_those_of_one_rank(command, options, mode):
    from mpi4py import MPI

    x, pheno, places = two_peoples()
    given = {"map": places, "pheno": pheno, "trait": "y,one_people,half", "quiet": True} | options
    given |= {} if command == "fit" else {"mode": mode}
    shared, alone = (getattr(plm_cluster, command)(x, comm=comm, **given) for comm in (None, MPI.COMM_SELF))
    assert shared.run.get("choices") == alone.run.get("choices")
    assert shared.run["traits"]["half"]["model"] == "mixed"
    for name, table in vars(alone).items():
        if name != "run":
            pd.testing.assert_frame_equal(getattr(shared, name), table, rtol=1e-6)


@pytest.mark.parametrize(("n", "m"), [(2, 1), (50, 300)])
def test_cpu_ranks_hold_one_copy_of_a_kinship_that_they_make(n, m, world, mpi_tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.methods.kinship_bands._MOST_BAND_ROWS", 4)
    x = np.random.default_rng(0).integers(3, size=(n + 1, m)).astype(float)
    x[:2, 0] = 0, 2
    x[5::7, ::3] = np.nan
    path = plm_cluster.convert(x, out=mpi_tmp_path / "g.h5", quiet=True)
    analysed = np.arange(n + 1) < n
    with Store(path) as store, Machine(connect(), "cpu") as machine:
        running = BandedProductSum(machine.backend, store, analysed, connect(), is_standardised=False)
        for indices in np.array_split(np.arange(m), min(m, 3)):
            running.add(indices)
        lower = running.entry(connect())["lower"]
    centred = np.nan_to_num(x[:n] - np.nanmean(x[:n], axis=0))
    expected = (centred @ centred.T)[np.tri(n, dtype=bool)]
    assert max(world.allgather(sum(band.size for band in running._products.values()))) <= max(n * n / world.size, 2)
    np.testing.assert_allclose(lower, expected if world.rank == 0 else [], atol=1e-10)


def test_the_ranks_of_a_host_map_one_copy_of_an_array(world, monkeypatch):
    """The last rank is on a host of its own."""
    monkeypatch.setattr("plm_cluster.sharing._PIECE_BYTES", 1000)
    monkeypatch.setattr("socket.gethostname", lambda: "far" if world.rank == max(world.size - 1, 2) else "near")
    arrays = np.arange(5000.0).reshape(50, 100), np.empty(0), np.arange(3)
    found, word = shared_from_root(connect(), lambda: (arrays, "word"))
    assert word == "word"
    for ours, theirs in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    (mapping,) = (
        line
        for line in Path("/proc/self/maps").read_text().splitlines()
        if line.startswith(f"{found[0].ctypes.data:x}-")
    )
    assert mapping.endswith("(deleted)")
    assert len(set(world.allgather(mapping.split()[4]))) == (1 if world.size == 2 else 2)  # of the files' inodes


def test_epistasis_equals_r(data, mode):
    check_r_pairs(data, mode=mode)


@pytest.mark.parametrize(
    "options",
    [
        {"factors": "family", "min_maf": 0.15, "permutations": 2, "pair_steps": 2},
        {"test": "genotype-interaction", "factors": "family", "candidates": 60, "set1": ["m7", "m800"]},
        {"extract": ["m1", "m790", "m1400"]},  # some ranks have no pair
        {"test": "mdr", "folds": 3, "permutations": 1},
        {"test": "logistic", "candidates": 100},
    ],
)
def test_pairs_are_those_of_one_rank(sim, options, mode):
    from mpi4py import MPI

    given = {"pheno": sim / "pheno.tsv", "top": 30, "mode": mode, "quiet": True, "chrom": "1,6,10", "plain": True}
    given |= options
    if options.get("test") in ("mdr", "logistic"):
        given["pheno"] = pd.read_csv(given["pheno"], sep="\t", index_col=0)[["trait"]] > 0.5
    shared, alone = (plm_cluster.epistasis(sim / "genotypes.h5", comm=comm, **given) for comm in (None, MPI.COMM_SELF))
    for table in ("pairs", "loci", "pair_steps", "permutations", "folds", "separated"):
        pd.testing.assert_frame_equal(getattr(shared, table), getattr(alone, table), rtol=1e-11)
    assert shared.run["traits"] == alone.run["traits"]
    loads = [rank["pairs"] for rank in shared.run["ranks"]]
    assert sum(loads) == alone.run["ranks"][0]["pairs"]
    assert max(loads) <= 1.05 * min(loads) or "extract" in options


@pytest.mark.parametrize("test", ["logistic", "boost"])
def test_pairs_of_a_status_in_relatives_are_those_of_one_rank(test, mode):
    from mpi4py import MPI

    x, pheno, kinship = families(effect=1.5)
    given = {"pheno": pheno, "trait": "status", "kinship": kinship, "test": test, "permutations": 2, "pair_steps": 2}
    shared, alone = (plm_cluster.epistasis(x, comm=comm, mode=mode, **given) for comm in (None, MPI.COMM_SELF))
    for table in ("pairs", "loci", "pair_steps", "permutations"):
        pd.testing.assert_frame_equal(getattr(shared, table), getattr(alone, table), rtol=1e-6)


@pytest.mark.parametrize("command", ["forward", "epistasis"])
def test_a_run_goes_on_with_other_ranks(command, traits, mode, world, mpi_tmp_path, monkeypatch):
    """All the ranks and one take turns, and only the last rank gets the signal."""
    from mpi4py import MPI

    run = getattr(plm_cluster, command)
    out = mpi_tmp_path / "run"
    options = traits | {"mode": mode, "checkpoint_interval": 0}
    options |= {"enter": 1, "steps": 12} if command == "forward" else {"top": 20, "chrom": "1,2,6,7"}
    small_tiles(monkeypatch, 64)
    monkeypatch.setenv("PLM_SEARCH", "plain")  # a batch of guessed steps is one entry, which leaves too few stops
    for together in (True, False, True):
        with monkeypatch.context() as patch:
            stop_at(patch, 1 if not together or world.rank == world.size - 1 else -1)
            if together or world.rank == 0:
                with pytest.raises(KeyboardInterrupt):
                    run(**options, out=out, comm=None if together else MPI.COMM_SELF)
        connect().barrier()
    run(**options, out=out)
    run(**options, out=mpi_tmp_path / "plain")
    assert "Continuing from the checkpoint" in (out / "run.log").read_text()
    assert_same_run(out, mpi_tmp_path / "plain")


def test_parts_and_their_merge_take_any_ranks(traits, mode, world, mpi_tmp_path):
    from mpi4py import MPI

    options = traits | {"mode": mode, "top": 20, "permutations": 2}
    for part in (1, 2, 4):
        plm_cluster.epistasis(**options, part=(part, 4), out=mpi_tmp_path / "parts")
    if world.rank == 0:
        plm_cluster.epistasis(**options, part="3/4", out=mpi_tmp_path / "parts", comm=MPI.COMM_SELF)
    merged = plm_cluster.merge(mpi_tmp_path / "parts", quiet=True)
    pd.testing.assert_frame_equal(merged.pairs, plm_cluster.epistasis(**options, out=mpi_tmp_path / "plain").pairs)
    assert_same_run(mpi_tmp_path / "parts", mpi_tmp_path / "plain")


@pytest.mark.parametrize("m", [1, 2, 3, 17, 40])  # some with more ranks than markers
def test_random_cases(mode, m):
    for dosages in (False, True):
        naive.check(*naive.random_case(m, 41, m, dosages), steps=5, mode=mode)


def test_twins_across_slices(mode, world):
    rng = np.random.default_rng(0)
    genotypes = rng.integers(3, size=(50, 10 * world.size)).astype(float)
    genotypes[:, 10] = 2 - genotypes[:, 9]
    genotypes[:, -1] = genotypes[:, 9]
    result = naive.check(genotypes, 3 * genotypes[:, 9] + rng.normal(size=50), steps=3, mode=mode)
    assert result.steps.loc[0, ["index", "twins"]].tolist() == [10, f"10,{10 * world.size - 1}"]


@pytest.mark.parametrize("search", ["plain", "few-pass"])
@pytest.mark.parametrize("plain", [True, False])
def test_the_steps_take_few_collectives_and_no_pickles(mode, world, sim, monkeypatch, search, plain):
    from mpi4py import MPI

    calls = []

    class Counting(MPI.Intracomm):
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

    monkeypatch.setenv("PLM_SEARCH", search)
    options = {"pheno": sim / "pheno.tsv", "factors": "family", "enter": 1, "mode": mode, "quiet": True}
    counts = []
    for steps in 1, 11:
        calls.clear()
        plm_cluster.forward(sim / "genotypes.h5", steps=steps, plain=plain, comm=Counting(world), **options)
        counts.append(Counter(calls))
    of_ten_steps = counts[1] - counts[0]
    assert set(of_ten_steps) <= {"Iallreduce", "Bcast", "Allgatherv"}
    of_search = of_ten_steps.total() - (0 if plain else 10)  # so few samples clear no p, and the ranks agree on each
    if search == "plain":
        assert of_search == 20
    else:
        assert of_search <= 4


def test_guessed_steps_of_a_normal_trait_take_no_collective_for_their_p(mode, monkeypatch):
    monkeypatch.setenv("PLM_SEARCH", "few-pass")
    rng = np.random.default_rng(0)
    given = {"pheno": rng.normal(size=3000), "enter": 1, "mode": mode, "quiet": True}
    genotypes = rng.binomial(2, 0.4, (3000, 60))
    maxima = []
    monkeypatch.setattr(Comm, "max", lambda *arguments, real=Comm.max: maxima.append(1) or real(*arguments))
    plm_cluster.forward(genotypes, steps=1, **given)
    of_one_step = len(maxima)
    plm_cluster.forward(genotypes, steps=11, **given)
    assert len(maxima) == 2 * of_one_step > 0


def test_a_tie_is_judged_against_the_best_of_all_the_ranks(world):
    """Rank 0's two values tie with each other, but only its second ties with the last rank's."""
    values = {0: [1 - 1.5e-9, 1 - 0.8e-9], world.size - 1: [0.5, 1]}.get(world.rank, [0.1, 0.2])

    def offer(place):
        return Offer(values[place], 0, 0, 0, 1, False, np.array([world.rank, place]))

    winner, column, *_ = elect(np.array(values), 2 * world.rank + np.arange(2), connect(), offer, n_in_column=2)
    assert (winner.index, winner.twins, winner.f, column.tolist()) == (1, [2 * world.size - 1], 1 - 0.8e-9, [0, 1])


def test_an_owner_that_fails_tells_the_others(world):
    def offer(place):
        raise plm_cluster.InputError("The store is gone.")

    comm = connect()
    with pytest.raises(plm_cluster.InputError, match="The store is gone"), comm.job():
        elect(np.array([float(world.rank)]), np.array([world.rank]), comm, offer, n_in_column=1)
    assert comm.max(world.rank) == world.size - 1


def test_every_rank_gets_the_result_of_one_rank(mode, world, sim):
    from mpi4py import MPI

    options = {"pheno": sim / "pheno.tsv", "factors": "family", "chrom": [2, 9], "enter": 1, "steps": 8, "quiet": True}
    together = plm_cluster.forward(sim / "genotypes.h5", mode=mode, **options)
    alone = plm_cluster.forward(sim / "genotypes.h5", mode="cpu", comm=MPI.COMM_SELF, **options)
    pd.testing.assert_frame_equal(together.steps, alone.steps, rtol=1e-10)
    pd.testing.assert_frame_equal(together.model, alone.model, rtol=1e-10)
    assert {rank["markers"] for rank in together.run["ranks"]} == {300 // world.size}
    assert all(other.equals(together.steps) for other in world.allgather(together.steps))


def test_a_rank_reads_only_its_slice(sim, monkeypatch):
    asked = []
    read = Store.read
    monkeypatch.setattr(Store, "read", lambda self, indices, out: (asked.extend(indices), read(self, indices, out)))
    plm_cluster.forward(sim / "genotypes.h5", pheno=sim / "pheno.tsv", factors="family", mode="cpu")
    assert sorted(asked) == list(connect().share(1500))


def test_bad_input_on_one_rank_is_raised_on_all(world, sim, mpi_tmp_path):
    """Only the last rank reads the damaged block."""
    damaged = mpi_tmp_path / "damaged.h5"
    if world.rank == 0:
        with Store(sim / "genotypes.h5") as store:
            content = bytearray(store.path.read_bytes())
            last = store._rows_offset + 1500 * store.row_bytes - 2
        content[last] ^= 1
        damaged.write_bytes(content)
    world.barrier()
    with pytest.raises(plm_cluster.InputError, match="checksum of markers 1,281 to 1,500"):
        plm_cluster.forward(damaged, pheno=sim / "pheno.tsv", mode="cpu", quiet=True, out=mpi_tmp_path / "run")
    world.barrier()
    assert not (mpi_tmp_path / "run").exists()
    assert len(plm_cluster.forward(sim / "genotypes.h5", pheno=sim / "pheno.tsv", mode="cpu", quiet=True).steps)


@pytest.mark.parametrize("collective", ["max", "broadcast", "gather", "allgather"])
def test_a_failure_meets_the_others_in_any_collective(collective):
    comm = connect()
    with pytest.raises(plm_cluster.PlmError, match="the last rank"), comm.job():
        if comm.rank == comm.size - 1:
            raise plm_cluster.PlmError("the last rank")
        getattr(comm, collective)(1.0)


@pytest.mark.parametrize("design", ["nam", "panel"])
def test_stores_do_not_depend_on_the_ranks(world, mpi_tmp_path, monkeypatch, design):
    from mpi4py import MPI

    options = {"design": design, "markers": 5000, "samples": 67, "missing": 0.1, "quiet": True}
    alone = plm_cluster.simulate(comm=MPI.COMM_SELF, out=mpi_tmp_path / f"alone{world.rank}", **options)
    monkeypatch.setattr("plm_cluster.store.writer.BATCH_GENOTYPES", 1)
    together = plm_cluster.simulate(out=mpi_tmp_path / "together", **options)
    assert (together / "pheno.tsv").read_text() == (alone / "pheno.tsv").read_text()
    with Store(alone / "genotypes.h5") as one, Store(together / "genotypes.h5") as many:
        assert one.checksum == many.checksum
    dosages = read_store(together / "genotypes.h5")[0]
    for name, table in (("wide.csv", dosages), ("long.csv", dosages.T.rename_axis("marker"))):
        if world.rank == 0:
            table.to_csv(mpi_tmp_path / name)
        world.barrier()
        store = plm_cluster.convert(mpi_tmp_path / name, out=mpi_tmp_path / f"{name}.h5", quiet=True)
        assert read_store(store)[0].equals(dosages)


@pytest.mark.parametrize("search", ["plain", "few-pass"])
def test_ranks_in_different_modes(mode, world, sim, monkeypatch, search):
    """The first rank has no GPU and little memory, the second little of either, and the rest all that they need."""
    from mpi4py import MPI

    options = {"pheno": sim / "pheno.tsv", "factors": "family", "enter": 1, "steps": 15, "quiet": True}
    alone = plm_cluster.forward(sim / "genotypes.h5", mode="cpu", comm=MPI.COMM_SELF, **options)
    monkeypatch.setenv("PLM_SEARCH", search)
    monkeypatch.setattr("plm_cluster.engine.shortlist.LEAST_MARKERS", 64)
    small = f"{120 // world.size}K"
    of_rank = [{"mode": "cpu", "host_memory": small}, {"device_memory": small}, {}][min(world.rank, 2)]
    mixed = plm_cluster.forward(
        sim / "genotypes.h5", **{"mode": "cpu" if mode == "cpu" else "auto"} | of_rank, **options
    )
    pd.testing.assert_frame_equal(mixed.steps, alone.steps, rtol=1e-9)
    modes = ["cpu"] * 4 if mode == "cpu" else ["cpu", "hybrid", "gpu", "gpu"]
    assert [rank["mode"] for rank in mixed.run["ranks"]] == modes[: world.size]
    assert mixed.run["ranks"][0]["markers_in_store"]
    assert (mixed.run["passes"] < 15) == (search == "few-pass")
