"""The rows of `scan.tsv`. They are held as numbers, and named only as they are written."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..methods.scan import exact_flags
from ..numerals import real_texts, whole_texts
from ..run.saved import PlainTable
from ..study.study import Study
from ..study.traits import Traits
from ..texts import Texts
from ..tsv import name_texts, p_texts, table_bytes
from .labels import TEXT, marker_columns, marker_texts
from .model import NOMINAL_COLUMNS, nominal_cells

SCAN = "scan.tsv"
EXACT = "exact"
NOMINAL = "neg_log10_p_nominal"
_NUMBERS = "index", "freq", "beta", "se", "F", "neg_log10_p"
# Each is held under its own name or, if it is a p, as its -log10.
_MORE = "df", "beta_dominance", "se_dominance", "F_joint", "p_joint", "p_joint_nominal"
_PIECE_ROWS = 1 << 15

# The columns in `_NUMBERS`; `NOMINAL` if the model is calibrated; and `EXACT` if some tests are only estimates.
# A marker of several columns has some of `_MORE` too.
Rows = dict[str, np.ndarray]


class TraitRows(NamedTuple):
    n_samples: int
    rows: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, n_samples: int, table: PlainTable | pd.DataFrame) -> "TraitRows":
        """From the table that `ScanTables.frames` gives, or that a checkpoint recalls."""
        return cls(n_samples, columns_of(table))


def columns_of(table: PlainTable | pd.DataFrame) -> Mapping[str, np.ndarray]:
    if isinstance(table, PlainTable):
        return table.columns
    return {name: np.asarray(column) for name, column in table.items()}


def taken(rows: Rows, which: np.ndarray | slice) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def scan_bytes(study: Study[Traits], traits: Mapping[str, TraitRows], threads: int) -> Iterator[bytes | memoryview]:
    """The text of `scan.tsv`, some rows at a time."""
    names = list(scan_frame(study, {}))
    if _has(NOMINAL, traits):
        names += NOMINAL_COLUMNS
    if _has(EXACT, traits):
        names.append(EXACT)
    names += _more_names(traits)
    yield from table_bytes(names, partial(_texts, study, names), pieces_of(traits), threads)


def scan_frame(study: Study[Traits], traits: Mapping[str, TraitRows]) -> pd.DataFrame:
    """The rows of `scan.tsv` as a data frame."""
    piece = _joined(traits)
    table = marker_columns(study.store, study.map, piece.numbers["index"])
    table.insert(0, "trait", pd.array(piece.traits, TEXT).take(piece.trait_of_row))
    table = table.assign(
        freq=piece.numbers["freq"],
        n=piece.n_samples[piece.trait_of_row],
        beta=piece.numbers["beta"],
        se=piece.numbers["se"],
        F=piece.numbers["F"],
        p=10.0 ** -piece.numbers["neg_log10_p"],
        neg_log10_p=piece.numbers["neg_log10_p"],
    )
    if _has(NOMINAL, traits):
        table = table.assign(**nominal_cells(_nominal_column(traits)))
    if _has(EXACT, traits):
        table[EXACT] = _exact_column(traits)
    for name in _more_names(traits):
        column = _more_column(name, traits)
        table[name] = 10.0**-column if name.startswith("p_") else column
    return table


def _has(column: str, traits: Mapping[str, TraitRows]) -> bool:
    return any(column in trait.rows for trait in traits.values())


def _nominal_column(traits: Mapping[str, TraitRows]) -> np.ndarray:
    return np.concatenate([[], *(trait.rows.get(NOMINAL, trait.rows["neg_log10_p"]) for trait in traits.values())])


def _exact_column(traits: Mapping[str, TraitRows]) -> np.ndarray:
    return np.concatenate([[], *(exact_flags(trait.rows) for trait in traits.values())]).astype(np.int64)


def _held_name(name: str) -> str:
    return f"neg_log10_{name}" if name.startswith("p_") else name


def _more_names(traits: Mapping[str, TraitRows]) -> list[str]:
    return [name for name in _MORE if _has(_held_name(name), traits)]


def _more_column(name: str, traits: Mapping[str, TraitRows]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(trait.rows[_held_name(name)] for trait in traits.values())])


class _RowPiece(NamedTuple):
    """Some rows of some traits."""

    traits: list[str]
    n_samples: np.ndarray  # of each trait
    trait_of_row: np.ndarray
    numbers: Rows


def _texts(study: Study[Traits], names: list[str], traits: Mapping[str, TraitRows]) -> list[Texts]:
    """The columns of `scan_frame` as text, in the same order."""
    piece = _joined(traits)
    columns = [
        name_texts(piece.traits).take(piece.trait_of_row),
        *marker_texts(study.store, study.map, piece.numbers["index"]),
        real_texts(piece.numbers["freq"]),
        whole_texts(piece.n_samples).take(piece.trait_of_row),
        real_texts(piece.numbers["beta"]),
        real_texts(piece.numbers["se"]),
        real_texts(piece.numbers["F"]),
        p_texts(piece.numbers["neg_log10_p"]),
        real_texts(piece.numbers["neg_log10_p"]),
    ]
    if NOMINAL in names:
        nominal = _nominal_column(traits)
        is_same = np.array_equal(nominal, piece.numbers["neg_log10_p"])
        columns += columns[-2:] if is_same else [p_texts(nominal), real_texts(nominal)]
    if EXACT in names:
        columns.append(whole_texts(_exact_column(traits)))
    for name in filter(_MORE.__contains__, names):
        texts_of = p_texts if name.startswith("p_") else real_texts
        columns.append(texts_of(_more_column(name, traits)))
    return columns


def pieces_of(traits: Mapping[str, TraitRows]) -> Iterator[dict[str, TraitRows]]:
    """The rows in pieces of about `_PIECE_ROWS`. A piece may hold a part of one trait, or many traits."""
    waiting: dict[str, TraitRows] = {}
    n_waiting = 0
    for trait, (n_samples, held_rows) in traits.items():
        rows = dict(held_rows)  # which reads any that are not in memory
        for start in range(0, len(rows["index"]), _PIECE_ROWS):
            waiting[trait] = TraitRows(n_samples, taken(rows, slice(start, start + _PIECE_ROWS)))
            n_waiting += len(waiting[trait].rows["index"])
            if n_waiting >= _PIECE_ROWS:
                yield waiting
                waiting = {}
                n_waiting = 0
    yield waiting


def _joined(traits: Mapping[str, TraitRows]) -> _RowPiece:
    """There may be no traits. Every column of numbers is float64, which holds an index exactly."""
    numbers = {name: np.concatenate([[], *(trait.rows[name] for trait in traits.values())]) for name in _NUMBERS}
    n_samples = np.array([trait.n_samples for trait in traits.values()], np.int64)
    trait_of_row = np.repeat(np.arange(len(traits)), [len(trait.rows["index"]) for trait in traits.values()])
    return _RowPiece(list(traits), n_samples, trait_of_row, numbers)
