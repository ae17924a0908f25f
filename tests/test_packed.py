"""The kernel that reads numbers gives what `text.number` gives, or leaves the cell to that function."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plm_cluster.formats import text
from plm_cluster.formats.frames import FrameRows
from plm_cluster.formats.packed import PackedRows, plain_numbers
from plm_cluster.genotypes import Samples
from plm_cluster.log import Log
from plm_cluster.options import ScanOptions
from plm_cluster.study.designs import Designs
from plm_cluster.texts import Texts


@settings(deadline=None)
@given(
    st.lists(
        st.text("0123456789.-+eENAxp, ", max_size=6)
        | st.from_regex(text.NUMBER, fullmatch=True, alphabet="0123456789.,-+eE"),
        min_size=1,
    )
)
def test_any_cells(cells):
    cells += ["inf", "nan", "0x10", "1e100", "-", ".", "-.", "1.2.3", "1e", "--1", " 1", "1_0", "\N{MINUS SIGN}1"]
    for cell, value in zip(cells, plain_numbers(Texts.of(cells)).tolist(), strict=True):
        assert value == np.inf or repr(value) == repr(text.number(cell)), cell


def test_plain_numbers_are_all_read_and_exactly():
    random = np.random.default_rng(0)
    values = (random.normal(size=5000) * 10.0 ** random.integers(-8, 17, 5000)).tolist()
    cells = [format(value, style) for style in ("", ".0f", ".4f", ".15g", ".16g", "+.3E") for value in values]
    assert plain_numbers(Texts.of(cells)).tolist() == list(map(float, cells))
    np.testing.assert_equal(plain_numbers(Texts.of(["", "NA", "-0", ".5", "5."])), [np.nan, np.nan, -0.0, 0.5, 5])
    assert np.signbit(plain_numbers(Texts.of(["-0", "0"]))).tolist() == [True, False]


@pytest.mark.parametrize("band_cells", [1, 6])
def test_packed_rows_have_the_cells_of_their_lines(monkeypatch, band_cells):
    monkeypatch.setattr("plm_cluster.formats.packed._BAND_CELLS", band_cells)
    monkeypatch.setattr("plm_cluster.scratch._IN_MEMORY", 20)
    rows = [["é", "1,5", ""], ["b", " 2", "x,y"]]
    packed = PackedRows(["\n".join(row) for row in rows], 3)
    assert list(packed) == rows and len(packed) == 2
    assert packed.cells(np.array([1, 0]), 1) == [" 2", "1,5"]
    assert list(packed.cells_with_commas()) == ["1,5", "x,y"]


def test_a_frame_gives_the_numbers_of_its_text():
    frame = pd.DataFrame(
        {
            "double": [0.1, np.nan, -0.0, 1e100, np.inf],
            "single": np.array([0.1, 1, 2, 3, 4], np.float32),
            "whole": [2**62 + 1, 1, 2, 3, 4],
        }
    )
    held = FrameRows(frame)
    rows = np.array([4, 0, 1, 2, 3])
    for place in range(4):
        np.testing.assert_array_equal(held.numbers(rows, place), text.numbers(held.cells(rows, place)))


def test_a_wide_table_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.formats.packed._BAND_CELLS", 10_000)
    monkeypatch.setattr("plm_cluster.formats.frames._FEW_CELLS", 1000)
    monkeypatch.setattr("plm_cluster.scratch._IN_MEMORY", 10_000)
    ids = [f"s{number}" for number in range(2000)]
    table = pd.DataFrame(np.random.default_rng(0).integers(99, size=(2000, 200)), ids).add_prefix("t")
    table.to_csv(tmp_path / "wide.csv", index_label="id")
    options = ScanOptions(genotypes=None, pheno=tmp_path / "wide.csv", trait=("all",))
    Designs(options, Samples(ids), Log(speaks=False))  # the kernels are loaded
    tracemalloc.start()
    designs = Designs(options, Samples(ids), Log(speaks=False))
    n_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert n_bytes < table.size * 8 / 3
    assert [design.values.tolist() for design in designs] == table.T.to_numpy().tolist()
