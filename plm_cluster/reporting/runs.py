"""A finished run, as a report reads it. No table is parsed further than is needed."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..files import reading
from ..results import LOG, RECORD, check_sealed, check_unchanged, read_record
from ..run.plot_data import PLOTS, Tables, read_plots
from ..tsv import as_name, as_text

# Every other column of a result table holds numbers.
_TEXT_COLUMN = re.compile(
    r"environment|fold|gene|strand|description|"
    r"trait|term|level|component|action|twins|kind|name|reason|id|[FI]ID|high_risk|closest|flags|(x_)?sex|chrom\d?|(\w+_)?(marker|allele)\d?"
)
_CHUNK_ROWS = 50_000


class FinishedRun:
    """A result folder. `record` is its run.json, and `traits` holds the part of the record about each trait."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.resolve().name
        self.record = read_record(folder / RECORD, "give the --out folder of a finished run")
        check_sealed(folder, self.record)
        self._checked_files: set[str] = set()
        self.command: str = self.record["command"]
        self.options: dict[str, Any] = {"plain": True} | self.record.get("options", {})  # as every run of 0.1.0 was
        self.traits: dict[str, dict[str, Any]] = self.record.get("traits", {})

    def rows(self, name: str, trait: str | None = None, max_rows: int = 10_000) -> pd.DataFrame:
        """The first rows of a table, or the first rows about one trait."""
        kept = []
        for chunk in self.chunks(name, trait):
            kept.append(chunk)
            if sum(map(len, kept)) >= max_rows:
                break
        return pd.concat(kept, ignore_index=True)[:max_rows]

    def chunks(
        self, name: str, trait: str | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pd.DataFrame]:
        """All of a table, or all of one trait's rows, in at least one chunk. A missing chromosome is ""."""
        path = self.folder / name
        if name not in self._checked_files:
            check_unchanged(path, self.record)
            self._checked_files.add(name)
        try:
            with reading(path):
                chunks = _read_chunks(path, columns)
                yield from map(_with_names, chunks if trait is None else _of_trait(chunks, trait))
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{path} is not as plm wrote it. Copy it again, or repeat the run.") from None

    def has(self, name: str) -> bool:
        """Whether the run wrote this file, and the file is still there."""
        return name in self.record["files"] and (self.folder / name).exists()

    @cached_property
    def _plots(self) -> tuple[pd.DataFrame, dict[str, Tables]]:
        if not self.has(PLOTS):
            return pd.DataFrame(), {}
        return read_plots(self.folder / PLOTS)

    @property
    def genome(self) -> pd.DataFrame:
        """Some markers that outline the whole map, from which an axis along the genome is made."""
        genome, _ = self._plots
        return genome

    def plots(self, trait: str) -> Tables:
        """The small tables that the run kept for this trait's figures."""
        _, by_trait = self._plots
        return by_trait.get(trait, {})

    @property
    def command_line(self) -> str:
        """The command as it was typed, which ends the log's first line."""
        if not self.has(LOG):
            return f"plm run {RECORD}"
        path = self.folder / LOG
        with reading(path), path.open(encoding="utf-8", errors="replace") as file:
            return file.readline().rstrip("\n").partition(": ")[2]


def _read_chunks(path: Path, columns: Sequence[str] | None) -> Iterator[pd.DataFrame]:
    header = pd.read_csv(path, sep="\t", nrows=0).columns
    types = {column: str if _TEXT_COLUMN.fullmatch(column) else float for column in header}
    missing = {column: ["NA"] for column in header if types[column] is float}
    with pd.read_csv(
        path, sep="\t", usecols=columns, dtype=types, na_values=missing, keep_default_na=False, chunksize=_CHUNK_ROWS
    ) as chunks:
        yield from chunks


def _of_trait(chunks: Iterator[pd.DataFrame], trait: str) -> Iterator[pd.DataFrame]:
    """A trait's rows are consecutive, so the reading ends after them. A trait with none gets an empty chunk."""
    has_begun = False
    for chunk in chunks:
        rows = chunk[chunk["trait"] == as_text(trait)]
        if len(rows):
            has_begun = True
            yield rows
        elif has_begun:
            return
    if not has_begun:
        yield rows


def _with_names(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its names as they were before they were written."""
    texts = {column: table[column].map(as_name) for column in table if _TEXT_COLUMN.fullmatch(column)}
    missing_chromosomes = {column: {"NA": ""} for column in texts if column.startswith("chrom")}
    return table.assign(**texts).replace(missing_chromosomes)
