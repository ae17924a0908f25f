"""`plots.json.gz`: the small tables that a run keeps for its report, in the JSON of `saved`."""

import gzip
import zlib
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..files import reading, synced
from .saved import decode, encode

PLOTS = "plots.json.gz"
FORMAT_VERSION = 1
MOST_TRAITS = 20
MANHATTAN, QQ, MEANS, LEADS = OF_A_TRAIT = "manhattan", "qq", "means", "leads"
Tables = Mapping[str, pd.DataFrame]


def write_plots(path: Path, genome: pd.DataFrame, traits: Mapping[str, Tables]) -> None:
    kept = [[trait, {name: own[name] for name in OF_A_TRAIT if name in own}] for trait, own in traits.items()]
    content = {"format_version": FORMAT_VERSION, "genome": genome, "traits": [own for own in kept if own[1]]}
    with synced(path) as file:
        file.write(gzip.compress(encode(content), 1, mtime=0))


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
