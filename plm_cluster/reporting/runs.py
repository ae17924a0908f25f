"""A finished run, as a report reads it. No table is parsed further than is needed."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..files import reading
from ..results import LOG, RECORD, check_sealed, check_unchanged, read_record
from ..tsv import as_name, as_text
from ..work.plots import PLOTS, Tables, read_plots

_TEXT = re.compile(
    r"trait|term|level|component|action|twins|kind|name|reason|id|[FI]ID|high_risk|chrom\d?|(\w+_)?(marker|allele)\d?"
)
_CHUNK_ROWS = 50_000


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.resolve().name
        self.record = read_record(folder / RECORD, "give the --out folder of a finished run")
        check_sealed(folder, self.record)
        self._checked: set[str] = set()
        self.command: str = self.record["command"]
        self.options: dict[str, Any] = self.record.get("options", {})
        self.traits: dict[str, dict[str, Any]] = self.record.get("traits", {})

    def rows(self, name: str, trait: str | None = None, most: int = 10_000) -> pd.DataFrame:
        """The first of a table's, or of one trait's. A missing chromosome is ""."""
        path, parts = self.folder / name, list[pd.DataFrame]()
        if name not in self._checked:
            check_unchanged(path, self.record)
            self._checked.add(name)
        try:
            with reading(path):
                header = pd.read_csv(path, sep="\t", nrows=0).columns
                kinds = {column: str if _TEXT.fullmatch(column) else float for column in header}
                missing = {column: ["NA"] for column, kind in kinds.items() if kind is float}
                with pd.read_csv(
                    path, sep="\t", dtype=kinds, na_values=missing, keep_default_na=False, chunksize=_CHUNK_ROWS
                ) as chunks:
                    for chunk in chunks:
                        parts.append(chunk if trait is None else chunk[chunk["trait"] == as_text(trait)])
                        if (n := sum(map(len, parts))) >= most or (n and not len(parts[-1])):
                            break
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{path} is not as plm wrote it. Copy it again, or repeat the run.") from None
        table = pd.concat(parts, ignore_index=True)[:most]
        texts = {column: table[column].map(as_name) for column, kind in kinds.items() if kind is str}
        return table.assign(**texts).replace({column: {"NA": ""} for column in texts if column.startswith("chrom")})

    def has(self, name: str) -> bool:
        return name in self.record["files"] and (self.folder / name).exists()

    @cached_property
    def _plots(self) -> tuple[pd.DataFrame, dict[str, Tables]]:
        return read_plots(self.folder / PLOTS) if self.has(PLOTS) else (pd.DataFrame(), {})

    @property
    def genome(self) -> pd.DataFrame:
        return self._plots[0]

    def plots(self, trait: str) -> Tables:
        return self._plots[1].get(trait, {})

    @property
    def command_line(self) -> str:
        """It ends the log's first line."""
        if not self.has(LOG):
            return f"plm run {RECORD}"
        with reading(self.folder / LOG), (self.folder / LOG).open(encoding="utf-8", errors="replace") as file:
            return file.readline().rstrip("\n").partition(": ")[2]
