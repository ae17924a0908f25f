"""The tables of `epistasis`, and the names and types of their columns for each test."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ...engine.pairs.statistic import Statistic
from ..labels import REAL, TEXT, WHOLE, WHOLE_OR_MISSING
from ..model import NOMINAL_COLUMNS
from ..permutations import PERMUTATIONS

PAIRS = "pairs.tsv"
LOCI = "loci.tsv"
STEPS = "pair_steps.tsv"
FOLDS = "folds.tsv"
SEPARATED = "separated.tsv"
NAMES = (PAIRS, LOCI, STEPS, PERMUTATIONS, FOLDS, SEPARATED)
CELLS = [f"{a}{b}" for a in range(3) for b in range(3)]  # the copies at the first marker, and at the second


def _of_both_markers(**kinds: str) -> dict[str, str]:
    return {f"{name}{side}": kind for side in (1, 2) for name, kind in kinds.items()}


MARKER_COLUMNS = _of_both_markers(marker=TEXT, index=WHOLE, chrom=TEXT, pos=WHOLE_OR_MISSING)
P_COLUMNS = {"p": REAL, "neg_log10_p": REAL}
_ECHO_COLUMNS = {"p_conditional": REAL, "neg_log10_p_conditional": REAL, "passes": WHOLE, "one_locus": WHOLE}
_CELL_COLUMNS = {f"n_{cell}": WHOLE for cell in CELLS} | {f"mean_{cell}": REAL for cell in CELLS}
_LOCUS_COLUMNS = {
    "trait": TEXT,
    "locus": WHOLE,
    "n_pairs": WHOLE,
    **MARKER_COLUMNS,
    **_of_both_markers(start=WHOLE_OR_MISSING, end=WHOLE_OR_MISSING),
    "stat": REAL,
    **P_COLUMNS,
    **NOMINAL_COLUMNS,
    "p_adjusted": REAL,
    **_ECHO_COLUMNS,
    **_of_both_markers(given_marker=TEXT, given_index=WHOLE_OR_MISSING),
    "stat_given": REAL,
    "p_given": REAL,
    "neg_log10_p_given": REAL,
}
_FOLD_COLUMNS = {"trait": TEXT, "fold": WHOLE, **MARKER_COLUMNS, "train_accuracy": REAL, "test_accuracy": REAL}
_SEPARATED_COLUMNS = {
    "trait": TEXT,
    **MARKER_COLUMNS,
    "n": WHOLE,
    "lrt": REAL,
    "p_lrt": REAL,
    "neg_log10_p_lrt": REAL,
    **_CELL_COLUMNS,
}


def columns_of(test: type[Statistic], is_plain: bool) -> dict[str, dict[str, str]]:
    """For each table, the type of each of its columns. A plain run has only the textbook's p, and mdr has none."""
    absent = {*NOMINAL_COLUMNS, *_ECHO_COLUMNS} if is_plain or not test.has_p else set()
    return {
        table: {name: kind for name, kind in kinds.items() if name not in absent}
        for table, kinds in _all_columns(test).items()
    }


def _all_columns(test: type[Statistic]) -> dict[str, dict[str, str]]:
    df_kind = WHOLE if test.label == "F" else WHOLE_OR_MISSING
    of_pair = {
        **MARKER_COLUMNS,
        "n": WHOLE,
        "stat": REAL,
        "df": df_kind,
        "df_resid": df_kind,
        **P_COLUMNS,
        **NOMINAL_COLUMNS,
        "beta": REAL,
        "se": REAL,
        **_of_both_markers(effect_allele=TEXT),
        "ld_r2": REAL,
        "distance": WHOLE_OR_MISSING,
        "min_cell": WHOLE,
        **test.extra_columns,
    }
    of_permutation = {"trait": TEXT, "permutation": WHOLE, **P_COLUMNS}
    if not test.has_p:
        of_permutation["stat"] = REAL
    return {
        PAIRS: {"trait": TEXT, **of_pair, "p_adjusted": REAL, "locus": WHOLE_OR_MISSING, **_CELL_COLUMNS},
        LOCI: _LOCUS_COLUMNS,
        STEPS: {"trait": TEXT, "step": WHOLE, **of_pair, "rss": REAL, "r2": REAL, **_CELL_COLUMNS},
        PERMUTATIONS: of_permutation,
        FOLDS: _FOLD_COLUMNS,
        SEPARATED: _SEPARATED_COLUMNS,
    }


def empty_tables(test: type[Statistic], is_plain: bool) -> dict[str, pd.DataFrame]:
    return {name: frame_from_columns({}, kinds) for name, kinds in columns_of(test, is_plain).items()}


def frame_from_columns(columns: Mapping[str, Any], kinds: Mapping[str, str]) -> pd.DataFrame:
    """A table with just the columns in `kinds`. One that is shorter than `trait`, or absent, ends in missing values."""
    if not columns:
        return _empty_frame(tuple(kinds.items())).copy()
    return _frame(columns, kinds)


@cache
def _empty_frame(kinds: tuple[tuple[str, str], ...]) -> pd.DataFrame:
    """Most of a trait's tables are empty, and one is much sooner copied than made."""
    return _frame({}, dict(kinds))


def _frame(columns: Mapping[str, Any], kinds: Mapping[str, str]) -> pd.DataFrame:
    n_rows = len(columns.get("trait", ()))
    arrays = {name: _array(columns.get(name, ()), kind, n_rows) for name, kind in kinds.items()}
    return pd.DataFrame(arrays, copy=False)


def _array(values: Any, kind: str, n_rows: int) -> Any:
    """Making a column from its numbers and its mask spares pandas from looking at each value."""
    if kind == WHOLE:
        return np.array(values, np.int64)
    padded = np.full(n_rows, np.nan, object if kind == TEXT else float)
    padded[: len(values)] = values
    if kind == TEXT:
        return pd.array(padded, TEXT)
    if kind == REAL:
        return padded
    is_missing = np.isnan(padded)
    padded[is_missing] = 0
    return pd.arrays.IntegerArray(padded.astype(np.int64), is_missing)
