"""Numbers and names as the report writes them."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from ..log import printable, span_text
from ..tsv import p_text


def short_label(name: object, max_length: int = 24) -> str:
    """A name that is short enough for a figure. A longer name loses its middle."""
    text = printable(str(name)).replace("\n", " ")
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[:half]}…{text[-(half - 1) :]}"


def join_with_and(names: Iterable[object], max_names: int = 12) -> str:
    """A list as in "a, b and c", or as in "a, b and 5 more" if there are too many names."""
    texts = [str(name) for name in names]
    if len(texts) > max_names:
        texts[max_names:] = [f"{len(texts) - max_names:,} more"]
    if len(texts) == 1:
        return texts[0]
    return f"{', '.join(texts[:-1])} and {texts[-1]}"


def neg_log10(p: float) -> float:
    """−log₁₀ p, which stays finite for a p of 0."""
    return -math.log10(max(p, 1e-323))


def format_p(neg_log10_p: float) -> str:
    """A p-value with two digits, given its −log₁₀. A missing value is empty."""
    if math.isnan(neg_log10_p):
        return ""
    return p_text(neg_log10_p, 2)


def percent(share: float) -> str:
    """A percentage with enough digits to tell one model in thousands from none, and all but one from all."""
    digits = 4 if share > 0.99 else 2
    return f"{100 * share:.{digits}g}%"


def number_cells(values: Iterable[Any], spec: str = ".3g") -> list[str]:
    """A table's column of numbers. A missing value is empty."""
    return ["" if pd.isna(value) else format(value, spec) for value in values]


def sample_names(table: pd.DataFrame) -> list[str]:
    return list(table["id"] if "id" in table else table["FID"] + " " + table["IID"])


def extremes(table: pd.DataFrame, by: list[str], n: int) -> pd.DataFrame:
    """The n highest rows and the n lowest, from the highest down."""
    ranked = table.sort_values(by, ascending=False, kind="stable")
    return ranked if len(ranked) <= 2 * n else pd.concat([ranked[:n], ranked[-n:]])


def p_cells(neg_log10_ps: Iterable[float]) -> list[str]:
    """A table's column of p-values, given their −log₁₀."""
    return [format_p(value) for value in neg_log10_ps]


def span_cells(starts: Iterable[float], ends: Iterable[float]) -> list[str]:
    """A table's column of intervals."""
    return ["" if pd.isna(start) else span_text(start, end) for start, end in zip(starts, ends, strict=True)]


def place_cells(markers: pd.DataFrame, side: str = "") -> list[str]:
    """Each marker's place, as in 3:12,500,000. In a table of pairs, `side` is "1" or "2"."""
    chromosomes = markers[f"chrom{side}"].fillna("")
    positions = number_cells(markers[f"pos{side}"].astype(float), ",.0f")
    return [f"{chrom}:{pos or '?'}" if chrom else pos for chrom, pos in zip(chromosomes, positions, strict=True)]


def first_marker(markers: pd.DataFrame, side: str = "") -> str:
    """The name of the first row's marker, with its place if that is known."""
    name = markers[f"marker{side}"].iloc[0]
    place = place_cells(markers[:1], side)[0]
    return f"{name} ({place})" if place else name
