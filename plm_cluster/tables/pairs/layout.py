"""The tables of a pair run, and their columns for each test."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ...engine.pairs.statistic import Statistic
from ..permutations import PERMUTATIONS

PAIRS, LOCI, STEPS = "pairs.tsv", "loci.tsv", "pair_steps.tsv"
FOLDS, SEPARATED = "folds.tsv", "separated.tsv"
NAMES = (PAIRS, LOCI, STEPS, PERMUTATIONS, FOLDS, SEPARATED)
_TEXT, _WHOLE, _REAL = "string", "Int64", "float64"
CELLS = [f"{a}{b}" for a in range(3) for b in range(3)]


def _sides(**columns: str) -> dict[str, str]:
    return {f"{name}{side}": kind for side in (1, 2) for name, kind in columns.items()}


MARKERS = _sides(marker=_TEXT, index="int64", chrom=_TEXT, pos=_WHOLE)
P_COLUMNS = {"p": _REAL, "neg_log10_p": _REAL}
_TEST = {"n": "int64", "stat": _REAL, "df": "int64", "df_resid": "int64", **P_COLUMNS, "beta": _REAL, "se": _REAL}
_PAIR = {**MARKERS, **_TEST, **_sides(effect_allele=_TEXT), "ld_r2": _REAL, "distance": _WHOLE, "min_cell": "int64"}
_BY_CELL = {f"{name}_{cell}": kind for name, kind in (("n", "int64"), ("mean", _REAL)) for cell in CELLS}


def columns_of(test: type[Statistic]) -> dict[str, dict[str, str]]:
    own = {**test.own_columns, **({} if test.label == "F" else {"df": _WHOLE, "df_resid": _WHOLE})}
    return {
        PAIRS: {"trait": _TEXT, **_PAIR, **own, "p_adjusted": _REAL, "locus": _WHOLE, **_BY_CELL},
        LOCI: {
            **{"trait": _TEXT, "locus": "int64", "n_pairs": "int64", **MARKERS, **_sides(start=_WHOLE, end=_WHOLE)},
            **{"stat": _REAL, **P_COLUMNS, "p_adjusted": _REAL, **_sides(given_marker=_TEXT, given_index=_WHOLE)},
            **{"stat_given": _REAL, "p_given": _REAL, "neg_log10_p_given": _REAL},
        },
        STEPS: {"trait": _TEXT, "step": "int64", **_PAIR, **own, "rss": _REAL, "r2": _REAL, **_BY_CELL},
        PERMUTATIONS: {"trait": _TEXT, "permutation": "int64", **P_COLUMNS, **({} if test.has_p else {"stat": _REAL})},
        FOLDS: {"trait": _TEXT, "fold": "int64", **MARKERS, "train_accuracy": _REAL, "test_accuracy": _REAL},
        SEPARATED: {
            "trait": _TEXT,
            **MARKERS,
            "n": "int64",
            **dict.fromkeys(("lrt", "p_lrt", "neg_log10_p_lrt"), _REAL),
            **_BY_CELL,
        },
    }


def stack(tables: Sequence[Mapping[str, pd.DataFrame]], test: type[Statistic]) -> dict[str, pd.DataFrame]:
    """Each table for all the traits."""
    return {
        name: pd.concat([own[name] for own in tables], ignore_index=True) if tables else frame_of(kinds, {})
        for name, kinds in columns_of(test).items()
    }


def frame_of(kinds: Mapping[str, str], columns: Mapping[str, Any]) -> pd.DataFrame:
    """A column that is short ends in NA."""
    given = {name: pd.Series(pd.array(columns.get(name, []), kind)) for name, kind in kinds.items()}
    return pd.DataFrame(given, index=pd.RangeIndex(len(given["trait"])))
