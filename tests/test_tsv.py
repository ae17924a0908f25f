"""The writer of tables gives the text that Python's own formatting would, cell by cell."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plm_cluster import tsv
from plm_cluster.numerals import real_texts, whole_texts
from plm_cluster.tsv import as_text, in_quotes, matrix_bytes, p_text, table_text


@pytest.fixture(scope="module", params=["kernels", "python"])
def either_way(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tsv, "_FEW_CELLS", 0 if request.param == "kernels" else math.inf)
        patch.setattr(tsv, "_PIECE_CELLS", 100_000)
        yield


def naive_cell(value):
    if pd.isna(value):
        return "NA"
    if isinstance(value, float):
        return f"{value:.12g}"
    text = as_text(value) if isinstance(value, str) else str(value)
    return in_quotes(text) if "\t" in text or '"' in text else text


def naive_text(table):
    rows = [list(table), *zip(*(column.tolist() for _, column in table.items()), strict=True)]
    return "".join("\t".join(map(naive_cell, row)) + "\n" for row in rows)


def assert_reals(values):
    assert real_texts(values).strings() == [naive_cell(value) for value in values.tolist()]


@settings(deadline=None)
@given(st.lists(st.floats(), min_size=1))
def test_any_reals(values):
    assert_reals(np.array(values))


def test_reals_of_every_size():
    random = np.random.default_rng(0)
    assert_reals(random.integers(-(2**63), 2**63, 50_000).view(float))
    assert_reals(random.normal(size=50_000) * 10.0 ** random.integers(-8, 15, 50_000))
    assert_reals(random.integers(-(10**6), 10**6, 20_000) / 10.0 ** random.integers(0, 12, 20_000))


def test_reals_beside_ties_and_powers_of_ten():
    random = np.random.default_rng(1)
    digits = [*random.integers(10**11, 10**12, 20).tolist(), 10**11, 10**12 - 1]
    ties = [float(f"{number}.5e{exponent}") for number in digits for exponent in range(-335, 297)]
    centres = np.array([*ties, *(float(f"1e{exponent}") for exponent in range(-323, 309))])
    for steps in -2, -1, 0, 1, 2, 700, -700:
        assert_reals(np.maximum(centres.view(np.int64) + steps, 0).view(float))


@settings(deadline=None)
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-10_001, 10_001), min_size=1))
def test_any_integers(values):
    assert whole_texts(np.array(values)).strings() == list(map(str, values))


@settings(deadline=None)
@given(st.lists(st.none() | st.text() | st.text('=@+-#1. \t\r\n"\0é'), min_size=1))
def test_any_texts(either_way, texts):
    table = pd.DataFrame({"first": pd.Series(texts, dtype=object), "x": 0.5, "last": pd.Series(texts, dtype=object)})
    assert table_text(table) == naive_text(table)


@pytest.mark.parametrize("n_rows", [0, 1, 40_000])
def test_a_table_with_every_kind_of_column(either_way, n_rows):
    random = np.random.default_rng(2)
    columns = {
        "name": pd.array([f"m{row}" if row % 7 else None for row in range(n_rows)], "string"),
        "pos": pd.array([row**2 if row % 5 else None for row in range(n_rows)], "Int64"),
        "small": random.integers(-128, 128, n_rows, np.int8),
        "beta": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
        "single": random.random(n_rows, np.float32),
        "flag": random.random(n_rows) < 0.5,
    }
    table = pd.DataFrame(columns)
    assert table_text(table) == naive_text(table)


def test_a_p_is_written_from_its_logarithm(either_way):
    scores = [0.0, 2.0, 299.5, 300.0, 1234.5, math.nan]
    lines = table_text(
        pd.DataFrame({"p": 10.0 ** -np.array(scores), "neg_log10_p": scores}), has_header=False
    ).splitlines()
    assert [line.split("\t")[0] for line in lines] == list(map(p_text, scores))
    assert lines[4] == "3.16227766017e-1235\t1234.5"


def test_one_long_allele_does_not_take_its_length_for_every_row(either_way):
    alleles = ["A"] * 20_000
    alleles[12_345] = "ACGT" * 250_000
    table = pd.DataFrame({"allele": alleles, "index": np.arange(20_000)})
    tracemalloc.start()
    text = table_text(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text == naive_text(table)
    assert peak < 100e6


def test_a_matrix(monkeypatch):
    monkeypatch.setattr(tsv, "_PIECE_CELLS", 10_000)
    matrix = np.random.default_rng(3).normal(size=(300, 300))
    matrix[5, 7] = np.nan
    labels = ["nan", "=1+1", *(f"s{number}" for number in range(298))]
    table = pd.DataFrame(matrix, columns=labels)
    table.insert(0, "id", pd.Series(labels, dtype=object))
    assert b"".join(matrix_bytes(labels, matrix, threads=3)).decode() == naive_text(table)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("name", ["IC50", "p", "p_leaf", "hwe_p"])
def test_a_trait_beside_its_logarithm_keeps_its_values(name):
    """The mean of a logarithm is not the logarithm of the mean."""
    means = pd.DataFrame({name: [0.0505, 7], f"neg_log10_{name}": [2.0, 400]})
    assert table_text(means, has_header=False) == "0.0505\t2\n7\t400\n"
    with_factor = means.assign(**{f"neg_log10_{name}": "high"})
    assert table_text(with_factor, has_header=False) == "0.0505\thigh\n7\thigh\n"
