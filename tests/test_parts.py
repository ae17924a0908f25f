"""`--part` and `merge`: every unit is done once, the result is that of one run, and nothing foreign gets in."""

import shutil
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster
from plm_cluster import InputError
from plm_cluster.engine.pairs.scan import PairScan
from plm_cluster.engine.pairs.space import Space
from plm_cluster.errors import ranges_text
from plm_cluster.lock import Lock
from plm_cluster.run.parts_folder import PartsFolder
from plm_cluster.run.split import ALL, Part, shares_of
from plm_cluster.run.status import describe

from .helpers import assert_refused, assert_same_run, keep_candidates, plm, read_table


@settings(max_examples=150)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 70), st.sampled_from([None, 1, 1.5, 40]))
def test_the_parts_cover_each_unit_once_and_evenly(n_units, n_parts, aspect):
    space = Space(np.arange(7), np.arange(3, 14))
    seen = [np.zeros((n, 7, 11), int) for n in n_units]
    firsts = Counter()
    loads = []
    for number in range(1, n_parts + 1):
        loads.append(Fraction(0))
        for trait, duty in enumerate(shares_of(Part(number, n_parts), n_units, aspect)):
            firsts[trait] += duty.is_first
            assert duty.is_whole == (duty.strip == ALL and list(duty.units.values()) == [ALL] * n_units[trait])
            for unit, stretch in duty.units.items():
                top, bottom, left, right = space.patch(stretch, duty.strip)
                seen[trait][unit, top:bottom, left:right] += 1
                loads[-1] += (stretch.stop - stretch.start) * (duty.strip.stop - duty.strip.start)
                assert aspect or stretch == duty.strip == ALL
    assert all((counts == 1).all() for counts in seen) and set(firsts.values()) == {1}
    assert max(loads) - min(loads) <= (aspect is None)


def test_missing_parts_are_written_as_a_scheduler_takes_them():
    assert [ranges_text(numbers) for numbers in ([4], [9, 3, 8, 7], [1, 2, 5, 6])] == ["4", "3,7-9", "1-2,5-6"]


def in_parts(command, options, n_parts, out, only=None):
    for number in only or range(n_parts, 0, -1):
        getattr(plm_cluster, command)(**options, part=f"{number}/{n_parts}", out=out)


FEW = [f"m{index}" for index in (3, 40, 90, 800, 850)]
CASES = {
    "linear": ({"factors": "family", "min_distance": 5_000_000}, (1, 3, 7)),
    "more parts than pairs": ({"extract": FEW}, (13,)),
    "traits and permutations": ({"trait": "trait,noisy", "permutations": 19, "max_p": 1e-3}, (2, 7)),
    "one set": ({"set1": FEW, "test": "genotype-interaction"}, (7,)),
    "steps": ({"trait": "trait,noisy", "pair_steps": 2, "permutations": 1}, (3,)),
    "one step": ({"pair_steps": 1}, (2,)),
    "folds": ({"trait": "status", "test": "mdr", "folds": 3, "permutations": 1}, (3,)),
    "candidates": ({"trait": "status", "test": "logistic", "candidates": 60, "permutations": 1}, (3,)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_merged_pairs_equal_one_run(case, traits, mode, tmp_path):
    options = traits | {"top": 20, "mode": mode} | CASES[case][0]
    whole = plm_cluster.epistasis(**options, out=tmp_path / "whole")
    assert len(whole.pairs)
    for n_parts in CASES[case][1]:
        in_parts("epistasis", options, n_parts, out := tmp_path / str(n_parts))
        merged = plm_cluster.merge(out, quiet=True)
        assert_same_run(out, tmp_path / "whole")
        for table in ("pairs", "loci", "pair_steps", "permutations", "folds", "separated"):
            pd.testing.assert_frame_equal(getattr(merged, table), getattr(whole, table), rtol=1e-9)
        assert sum(rank["pairs"] for rank in merged.run["ranks"]) == whole.run["ranks"][0]["pairs"]
        assert merged.run["options"] == whole.run["options"] | {"out": str(out)}


def test_a_part_takes_the_cut_and_the_survey_of_a_finished_one(traits, tmp_path, monkeypatch):
    cuts = []
    start = PairScan.__init__
    monkeypatch.setattr(PairScan, "__init__", lambda *given: (cuts.append(given[3][0].cut), start(*given))[1])
    plm_cluster.epistasis(**traits, top=5, mode="cpu", part="2/3", out=tmp_path)
    assert max(cuts) < 0
    monkeypatch.delattr("plm_cluster.commands.pairs.survey.Surveyor._read_markers")
    plm_cluster.epistasis(**traits, top=5, mode="cpu", part="3/3", out=tmp_path)
    assert max(cuts) > 2


def test_a_merge_goes_as_deep_as_a_second_scan_would(traits, mode, tmp_path, monkeypatch):
    keep_candidates(monkeypatch, 25)
    options = traits | {"test": "genotype-full", "factors": "family", "top": 20, "mode": mode}
    assert plm_cluster.epistasis(**options, out=tmp_path / "whole").run["traits"]["trait"]["candidates"] > 25
    in_parts("epistasis", options, 2, tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("scan", {"trait": "trait,noisy", "permutations": 130, "max_p": 0.1}),
        ("resample", {"trait": "trait,noisy", "replicates": 3, "steps": 2, "enter": 1}),
        ("scan", {"trait": "trait,noisy,noise", "permutations": 130, "plain": False}),
        ("epistasis", {"trait": "trait,noisy,noise", "top": 10, "plain": False}),
        ("kinship", {"pheno": None, "trait": None, "plain": None, "loco": True, "components": 2}),
    ],
)
@pytest.mark.slow
def test_other_merged_runs_equal_one_run(command, options, traits, mode, tmp_path):
    options = {name: value for name, value in (traits | options | {"mode": mode}).items() if value is not None}
    getattr(plm_cluster, command)(**options, out=tmp_path / "whole")
    in_parts(command, options, 3 if command == "resample" else 4, tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize("n_parts", [1, 3, 7])
def test_merged_forward_runs_equal_one_run(n_parts, traits, mode, tmp_path, capsys):
    options = traits | {"trait": "all", "factors": "family", "enter": 0.01, "steps": 4, "mode": mode}
    whole = plm_cluster.forward(**options, out=tmp_path / "whole")
    in_parts("forward", options, n_parts, tmp_path / "parts")
    assert ("only 4 of the 7 parts" in capsys.readouterr().err) == (n_parts == 7)
    merged = plm_cluster.merge(tmp_path / "parts", quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    pd.testing.assert_frame_equal(merged.model, whole.model)
    assert (merged.run["passes"] == whole.run["passes"]) == (n_parts == 1)  # traits share passes

    def logged_steps(folder):
        _, from_first_trait = (folder / "run.log").read_text().split("\n\ntrait:", 1)
        return from_first_trait.partition("Done in")[0]

    assert logged_steps(tmp_path / "parts") == logged_steps(tmp_path / "whole")


def test_a_trait_with_no_pairs_costs_no_other_its_result(tmp_path):
    rng = np.random.default_rng(0)
    genotypes = rng.integers(3, size=(60, 6)) * (np.arange(60) < 40)[:, None]
    pheno = pd.DataFrame({"flat": np.where(np.arange(60) < 40, np.nan, rng.normal(size=60)), "y": rng.normal(size=60)})
    store = plm_cluster.convert(genotypes, out=tmp_path / "g.h5", quiet=True)
    options = {"genotypes": store, "pheno": pheno, "trait": "all", "quiet": True}
    assert "flat has no pair" in plm_cluster.epistasis(**options, out=tmp_path / "whole").run["warnings"][0]
    in_parts("epistasis", options, 3, tmp_path / "parts")
    with pytest.raises(InputError, match="pheno was a DataFrame"):
        plm_cluster.merge(tmp_path / "parts")
    with pytest.raises(InputError, match="--pheno <DataFrame> has changed"):
        plm_cluster.merge(tmp_path / "parts", pheno=pheno + 1e-9, quiet=True)
    plm_cluster.merge(tmp_path / "parts", pheno=pheno, quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.fixture
def small(traits, tmp_path):
    """Its table of traits is its own."""
    return traits | {"pheno": shutil.copy(traits["pheno"], tmp_path), "extract": FEW, "mode": "cpu"}


@pytest.mark.slow
def test_missing_and_damaged_parts_are_named(small, tmp_path, capsys):
    out = tmp_path / "a b"
    in_parts("epistasis", small, 9, out, only=(1, 2, 4, 5, 6))
    cut = out / "parts/4-of-9.part"
    copied = out / "parts/9-of-9.part"
    cut.write_bytes(cut.read_bytes()[:-1])
    shutil.copy(out / "parts/1-of-9.part", copied)
    assert_refused(plm("merge", out), "lacks 5 of its 9 parts (damaged: 4,9)", "--array=3-4,7-9\n")
    (running := Lock(out, "7-of-9")).take()
    with pytest.raises(InputError, match=r"running: 7\. .* --array=3-4,8-9$"):
        PartsFolder(out).all_parts(9)
    running.release()
    shown = plm("info", out).stdout
    assert all(line in shown for line in ("in 9 parts", "44%", "finished     1-2,5-6", "not begun    3,7-8"))
    before = (out / "parts/2-of-9.part").read_bytes()
    in_parts("epistasis", small, 9, out)
    assert (out / "parts/2-of-9.part").read_bytes() == before
    assert capsys.readouterr().err.count("The part is done again") == 2
    assert describe(out)["next"] == "plm merge"
    assert len(plm_cluster.merge(out, quiet=True).pairs)
    assert "finished on" in describe(out)["result"] and "done" not in describe(out)
    with pytest.raises(InputError, match="a finished run, and no parts"):
        plm_cluster.merge(out)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top": 7}, "--top was 1000, and is now 7"),
        ({"seed": 1}, "--seed was 0"),
        ({"extract": FEW[1:]}, "--extract has changed"),
        ({"covariates": "noise"}, '--covariates was not given, and is now ."noise".'),
        ({"part": "2/3"}, "it has 2 parts, and this one has 3 parts"),
        ({"part": None}, "this one is not split.*`plm merge"),
    ],
)
def test_another_run_is_refused_before_it_starts(small, tmp_path, change, message):
    options = small | {"out": tmp_path / "run"}
    plm_cluster.epistasis(**options, part="1/2")
    with pytest.raises(InputError, match=message):
        plm_cluster.epistasis(**options | {"part": "2/2"} | change)
    plm_cluster.epistasis(**options | {"part": "2/2", "extract": FEW[::-1], "threads": 1, "host_memory": "1G"})
    plm_cluster.merge(options["out"], quiet=True)


def test_a_merge_refuses_foreign_parts_and_changed_inputs(small, tmp_path):
    out = tmp_path / "run"
    other = tmp_path / "other"
    in_parts("epistasis", small, 2, out)
    in_parts("epistasis", small | {"min_cell": 2}, 2, other)
    shutil.copytree(out, tmp_path / "kept")
    shutil.copy(other / "parts/2-of-2.part", out / "parts")
    with pytest.raises(InputError, match=r"part 2 .*--min-cell"):
        plm_cluster.merge(out, overwrite=True)
    (out / "parts/2-of-2.part").rename(out / "parts/2-of-3.part")
    with pytest.raises(InputError, match="several runs"):
        plm_cluster.merge(out)

    moved = shutil.copy(small["pheno"], tmp_path / "moved.tsv")
    read_table(moved)[1:].to_csv(small["pheno"], sep="\t", index=False)
    with pytest.raises(InputError, match=r"--pheno .* has changed"):
        plm_cluster.merge(tmp_path / "kept", overwrite=True, quiet=True)
    assert len(plm_cluster.merge(tmp_path / "kept", pheno=moved, quiet=True).pairs)


def test_overwrite_keeps_the_old_result_until_the_merge(small, tmp_path):
    out = tmp_path / "run"
    plm_cluster.epistasis(**small, top=1, out=out)
    with pytest.raises(InputError, match="finished run"):
        plm_cluster.epistasis(**small, part="1/2", out=out)
    in_parts("epistasis", small | {"top": 2, "overwrite": True}, 5, out, only=(1, 5))
    (out / "parts/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="no column"):
        plm_cluster.epistasis(**small | {"trait": "typo"}, overwrite=True, out=out)
    assert describe(out)["finished"] == "1,5"
    in_parts("epistasis", small | {"top": 3, "overwrite": True}, 2, out)
    assert len(read_table(out / "pairs.tsv")) == 1
    assert len(plm_cluster.merge(out, quiet=True).pairs) == len(read_table(out / "pairs.tsv")) == 3
    assert [path.name for path in (out / "parts").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("part", ["0/4", "5/4", "3", "/4", "1/2/3", "1/1e9", 2, "1.5/2"])
def test_a_wrong_part_is_refused(small, tmp_path, part):
    with pytest.raises(InputError, match="--part must be I/N"):
        plm_cluster.epistasis(**small, part=part, out=tmp_path / "run")


def test_a_part_needs_a_store_and_a_folder(small, tmp_path):
    with pytest.raises(InputError, match="needs --out"):
        plm_cluster.forward(**small, part="1/2")
    for genotypes in (small["pheno"], np.eye(3)):
        with pytest.raises(InputError, match="needs a store"):
            plm_cluster.forward(**small | {"genotypes": genotypes}, part="1/2", out=tmp_path / "run")
    with pytest.raises(InputError, match="no column"):
        plm_cluster.forward(**small | {"trait": "typo"}, part="1/2", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    (tmp_path / "run/parts").mkdir(parents=True)  # the user's own
    with pytest.raises(InputError, match="no rows below its header"):
        plm_cluster.forward(**small | {"pheno": np.array([])}, out=tmp_path / "run")
    assert not (tmp_path / "run/.unfinished").exists()


@pytest.mark.parametrize("is_of_0_1_0", [False, True])
def test_tables_in_memory_are_known_by_their_values(traits, tmp_path, monkeypatch, is_of_0_1_0):
    kinship = plm_cluster.kinship(traits["genotypes"], chrom="1", components=0, mode="cpu", quiet=True).kinship
    pheno = pd.read_csv(traits["pheno"], sep=None, engine="python")
    tables = {"kinship": kinship, "pheno": pheno}
    options = traits | tables | {"mode": "cpu", "out": tmp_path}
    with monkeypatch.context() as patch:
        if is_of_0_1_0:
            patch.setattr("plm_cluster.run.saved.__version__", "0.1.0")
            patch.setattr(
                "plm_cluster.study.checksums._memory_checksums",
                lambda table, _: xxhash.xxh3_64_hexdigest(table.to_csv().encode()),
            )
        else:
            patch.setattr(pd.DataFrame, "to_csv", lambda *_: pytest.fail("a large matrix's text takes minutes"))
        plm_cluster.scan(**options, part="1/1")
    with pytest.raises(InputError, match="--kinship <DataFrame> has changed"):
        plm_cluster.merge(tmp_path, pheno=pheno, kinship=kinship + np.eye(len(kinship)) * 1e-9)
    first, *_, before_last, last = pheno
    other_ids = pheno.assign(**{first: pheno[first].to_numpy()[::-1]})
    for other in other_ids, pheno.rename(columns={last: before_last, before_last: last}), pheno[:-1]:
        with pytest.raises(InputError, match="--pheno <DataFrame> has changed"):
            plm_cluster.merge(tmp_path, pheno=other, kinship=kinship)
    assert len(plm_cluster.merge(tmp_path, pheno=pheno.copy(), kinship=kinship.copy(), quiet=True).scan)
