"""A finished run, as a report reads it. No table is parsed further than is needed."""

import re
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
        self.options: dict[str, Any] = self.record.get("options", {})
        self.traits: dict[str, dict[str, Any]] = self.record.get("traits", {})

    def rows(self, name: str, trait: str | None = None, max_rows: int = 10_000) -> pd.DataFrame:
        """The first rows of a table, or the first rows about one trait. A missing chromosome is ""."""
        path = self.folder / name
        if name not in self._checked_files:
            check_unchanged(path, self.record)
            self._checked_files.add(name)
        try:
            with reading(path):
                table = _read_first_rows(path, trait, max_rows)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{path} is not as plm wrote it. Copy it again, or repeat the run.") from None
        texts = {column: table[column].map(as_name) for column in table if _TEXT_COLUMN.fullmatch(column)}
        missing_chromosomes = {column: {"NA": ""} for column in texts if column.startswith("chrom")}
        return table.assign(**texts).replace(missing_chromosomes)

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


def _read_first_rows(path: Path, trait: str | None, max_rows: int) -> pd.DataFrame:
    header = pd.read_csv(path, sep="\t", nrows=0).columns
    types = {column: str if _TEXT_COLUMN.fullmatch(column) else float for column in header}
    missing = {column: ["NA"] for column in header if types[column] is float}
    kept = []
    n_rows = 0
    with pd.read_csv(
        path, sep="\t", dtype=types, na_values=missing, keep_default_na=False, chunksize=_CHUNK_ROWS
    ) as chunks:
        for chunk in chunks:
            rows = chunk if trait is None else chunk[chunk["trait"] == as_text(trait)]
            kept.append(rows)
            n_rows += len(rows)
            is_past_trait = n_rows > 0 and len(rows) == 0  # A trait's rows are consecutive.
            if n_rows >= max_rows or is_past_trait:
                break
    return pd.concat(kept, ignore_index=True)[:max_rows]
