"""The kernel that reads numbers gives what `text.number` gives, or leaves the cell to that function."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from plm_cluster.formats import text
from plm_cluster.formats.packed import PackedRows, plain_numbers
from plm_cluster.texts import Texts


@settings(deadline=None)
@given(st.lists(st.text("0123456789.-+eENAxp, ", max_size=6) | st.from_regex(text.NUMBER, fullmatch=True), min_size=1))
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


def test_packed_rows_have_the_cells_of_their_lines():
    rows = [["é", "1,5", ""], ["b", " 2", "x,y"]]
    packed = PackedRows(["\n".join(row) for row in rows])
    assert list(packed) == rows and len(packed) == 2
    assert packed.cells(np.array([1, 0]), 1) == [" 2", "1,5"]
    assert list(packed.cells_with_commas()) == ["1,5", "x,y"]
