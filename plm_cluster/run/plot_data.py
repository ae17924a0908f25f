"""`plots.json.gz`: the small tables that a run keeps for its report, in the JSON of `saved`."""

import gzip
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..files import reading, synced
from ..threads import map_in_order
from .saved import decode, encode

PLOTS = "plots.json.gz"
FORMAT_VERSION = 1
MOST_TRAITS = 20
MANHATTAN = "manhattan"
QQ = "qq"
MEANS = "means"
LEADS = "leads"
_OF_A_TRAIT = MANHATTAN, QQ, MEANS, LEADS
_PIECE_BYTES = 1 << 20  # that a thread compresses; gzip reads such members as one stream
Tables = Mapping[str, pd.DataFrame]


def write_plots(path: Path, genome: pd.DataFrame, traits: Mapping[str, Tables], threads: int) -> None:
    """Of each trait's tables, only those for figures are kept."""
    kept = []
    for trait, tables in traits.items():
        if for_figures := {name: tables[name] for name in _OF_A_TRAIT if name in tables}:
            kept.append([trait, for_figures])
    content = {"format_version": FORMAT_VERSION, "genome": genome, "traits": kept}
    text = memoryview(encode(content))
    pieces = (text[start : start + _PIECE_BYTES] for start in range(0, len(text), _PIECE_BYTES))
    with synced(path) as file:
        file.writelines(map_in_order(partial(gzip.compress, compresslevel=1, mtime=0), pieces, threads))


def read_plots(path: Path) -> tuple[pd.DataFrame, dict[str, Tables]]:
    with reading(path):
        packed = path.read_bytes()
    try:
        content = decode(gzip.decompress(packed))
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        raise InputError(f"{path} is damaged. Copy it again, or delete it for a report with fewer figures.") from None
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer plm-cluster. Upgrade to read it.")
    return content["genome"], dict(content["traits"])
