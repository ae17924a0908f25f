"""Long lists of markers' names, and long maps: they are read in batches, held compactly, and count in the plan."""

import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import plm_cluster as plm
from plm_cluster.errors import InputError
from plm_cluster.formats import frames, lists
from plm_cluster.formats.lists import listed_markers
from plm_cluster.formats.maps import MarkerMap
from plm_cluster.genotypes import Markers
from plm_cluster.log import Log
from plm_cluster.names import ABSENT, Names
from plm_cluster.study import listed

QUIET = Log(speaks=False)
N_LONG = 30_000


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_CELLS", 6)
    monkeypatch.setattr(lists, "BATCH", 2)
    monkeypatch.setattr(listed, "_NAMES_AT_ONCE", 3)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Forty markers, named from m1; and a list and a map that name far more."""
    folder = tmp_path_factory.mktemp("names")
    rng = np.random.default_rng(0)
    ids = pd.Index([f"s{number}" for number in range(30)], name="id")
    names = [f"m{number}" for number in range(1, N_LONG + 1)]
    plm.convert(pd.DataFrame(rng.integers(0, 3, (30, 40)), ids, names[:40]), out=folder / "g.h5", quiet=True)
    pd.DataFrame({"y": rng.normal(size=30)}, ids).to_csv(folder / "p.csv")
    (folder / "extract").write_text("\n".join(names))
    pd.DataFrame({"marker": names, "chrom": 1, "pos": range(N_LONG)}).to_csv(folder / "map", index=False)
    return folder


def dry_run(study, **options):
    return plm.scan(study / "g.h5", pheno=study / "p.csv", plain=True, mode="cpu", dry_run=True, **options)


def test_names_are_numbered_as_a_dictionary_numbers_them():
    rng = np.random.default_rng(1)
    pool = ["", "é", "a\nb", "\udc80", *(f"rs{number}" for number in range(3000))]
    names = Names()
    numbers = {}
    for size in (0, 1, 1, 5, 100, 2000, 3, 2000):
        batch = [pool[place] for place in rng.integers(0, max(6, size), size)]
        names.add(batch)
        for name in batch:
            numbers.setdefault(name, len(numbers))
        assert list(names) == list(numbers)
        assert names.numbers(pool).tolist() == [numbers.get(name, ABSENT) for name in pool]


@pytest.mark.usefixtures("small_batches")
def test_batches_of_a_list_may_be_plain_or_need_parsing(tmp_path):
    path = tmp_path / "list"
    path.write_text('# made by hand\nSNP\na\nb\nc\nd,1\n"e f"\n# g\n\'=h\ni\na\n')
    assert list(listed_markers(path)) == ["a", "b", "c", "d", "e f", "=h", "i"]


@pytest.mark.usefixtures("small_batches")
def test_the_unit_of_a_map_is_judged_from_all_its_batches():
    names = list("abcde")
    markers = Markers.named(names)
    table = pd.DataFrame({"marker": names, "chrom": [1, 1, 2, 2, 3], "pos": [1, 2, 3, 4, 4.5]})
    assert MarkerMap(table, (), QUIET).place(markers) == 5
    assert markers.chrom == list("11223")
    assert markers.cm.tolist() == [1, 2, 3, 4, 4.5]
    with pytest.raises(InputError, match=r'row 3: the position "3\.5" is not a plain whole number'):
        MarkerMap(table.assign(pos=[1, 2, 3.5, 4, 50_000]), (), QUIET)


@pytest.mark.usefixtures("small_batches")
def test_two_places_of_a_marker_are_found_across_batches(tmp_path):
    path = tmp_path / "map.csv"
    path.write_text("marker,chrom,pos\na,1,1\nb,1,2\nc,1,3\n\na,1,1\nb,2,2\n")
    with pytest.raises(InputError, match='lines 3 and 7: the marker "b" has two places'):
        MarkerMap(path, (), QUIET)


@pytest.mark.usefixtures("small_batches")
def test_unknown_names_are_counted_and_the_first_in_order_are_shown(study, capsys):
    dry_run(study, extract=["z", "m1", "y", "x", "b", "m2", "w", "a", "z", "c"])
    printed = "".join(capsys.readouterr())
    assert '7 names in --extract matched no marker: "a", "b", "c", "w", "x" and 2 more.' in printed


@pytest.mark.parametrize("option", ["extract", "map"])
def test_a_name_takes_few_bytes_and_they_are_counted(study, option):
    read = listed_markers if option == "extract" else lambda path: MarkerMap(path, (), QUIET)
    read(study / option)  # the kernels are loaded
    tracemalloc.start()
    held = read(study / option)
    gc.collect()
    n_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert n_bytes < 50 * N_LONG
    assert held.n_bytes == pytest.approx(n_bytes, rel=0.1)


@pytest.mark.parametrize("option", ["extract", "map"])
def test_names_are_inside_the_plan_and_the_cap(study, option):
    (without,) = dry_run(study).run["ranks"]
    (with_names,) = dry_run(study, **{option: study / option}).run["ranks"]
    assert with_names["host_bytes"] > without["host_bytes"] + 20 * N_LONG
    with pytest.raises(InputError, match=rf"--{option} .*needs at least .* 524 kB may .* larger --host-memory"):
        dry_run(study, host_memory="512K", **{option: study / option})
