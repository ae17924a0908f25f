"""A sheet of a workbook, read as the text table that it would be saved as."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted, some
from ..log import Log
from ..tsv import in_quotes
from .delimited import TextTable
from .readers import require, understood
from .sheet_faults import faulty_cells
from .text import Line

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BYTES_PER_XML_BYTE = 3  # a cell takes 26 bytes of a sheet's XML or more, and 74 while calamine reads it


class SheetTable(TextTable):
    """One sheet of a workbook. Its line numbers are those of the sheet's rows."""

    delimiters = "\t"

    def __init__(self, path: Path, wanted: Sequence[str], log: Log) -> None:
        calamine = require("python_calamine", path)
        with understood(path, path.suffix), calamine.CalamineWorkbook.from_path(path) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
            visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
            candidates = _candidate_sheets(book, wanted, visible)
            if not candidates:
                raise InputError(f"{path} is empty.")
            if wanted and len(candidates) > 1:
                raise InputError(f"--sheet names none of the sheets of {path}, which are {some(candidates, 12)}.")
            self._sheet = book.get_sheet_by_name(candidates[0], load_merged_cells=False)
            self._faults = faulty_cells(path, candidates[0]) if path.suffix.lower() in (".xlsx", ".xlsm") else {}
        if len(candidates) > 1:
            log.warn(
                f"{path}: the sheet {quoted(candidates[0])} is read, and not {some(candidates[1:])}. --sheet chooses."
            )
        elif len(sheets) > 1 or wanted:
            log.say(f"{path}: the sheet {quoted(candidates[0])} is read.")
        super().__init__(path)

    def _records(self) -> Iterator[Line]:
        """The rows that hold anything, with tabs between their cells, and with the text of each cell's error."""
        if not self._sheet.height:
            return
        first_column = self._sheet.start[1]  # calamine leaves out the empty columns before it
        for number, row in enumerate(self._sheet.iter_rows(), 1):
            for column, fault in self._faults.get(number - 1, {}).items():
                place = column - first_column
                if place >= 0:
                    row += [""] * (place + 1 - len(row))
                    row[place] = fault
            if row.count("") == len(row):
                continue
            text = "\t".join(map(_cell_as_saved, row))
            if text.strip():
                yield number, text


def workbook_bytes(path: Path) -> int:
    """The memory in which a workbook's largest sheet can be read. It is 0 for other files, and for the small .xls."""
    if path.suffix.lower() not in WORKBOOKS or not zipfile.is_zipfile(path):
        return 0
    with understood(path, path.suffix), zipfile.ZipFile(path) as book:
        return _BYTES_PER_XML_BYTE * max((part.file_size for part in book.infolist()), default=0)


def _candidate_sheets(book: Any, wanted: Sequence[str], visible: list[str]) -> list[str]:
    """The first wanted sheet that the workbook has, or else the visible sheets that are not empty."""
    for name in wanted:
        if name in book.sheet_names:
            return [name]
    if len(visible) <= 1:
        return visible
    return [name for name in visible if book.get_sheet_by_name(name, load_merged_cells=False).height]


def _cell_as_saved(value: Any) -> str:
    """A cell as it would stand in a text file. A workbook holds every number as a float, even the ID 7."""
    if isinstance(value, float | bool):
        return repr(float(value)).removesuffix(".0")
    text = " ".join(str(value).splitlines())
    return in_quotes(text) if "\t" in text or '"' in text else text
