"""A sheet of a workbook, read as the text table that it would be saved as."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted, some
from ..log import Log
from .readers import require, understood
from .sheet_faults import faulty_cells
from .text import Line, TextTable

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class SheetTable(TextTable):
    """Its lines have the numbers of the sheet's rows."""

    delimiters = "\t"

    def __init__(self, path: Path, wanted: Sequence[str], log: Log) -> None:
        calamine = require("python_calamine", path)
        with understood(path, path.suffix), calamine.CalamineWorkbook.from_path(path) as book:
            sheets = [own for own in book.sheets_metadata if own.typ == calamine.SheetTypeEnum.WorkSheet]
            names = [name for name in wanted if name in book.sheet_names][:1]
            names = names or [own.name for own in sheets if own.visible == calamine.SheetVisibleEnum.Visible]
            filled = [name for name in names if book.get_sheet_by_name(name).height] if len(names) > 1 else names
            if not filled:
                raise InputError(f"{path} is empty.")
            if wanted and len(filled) > 1:
                raise InputError(f"--sheet names none of the sheets of {path}, which are {some(filled, 12)}.")
            self._sheet = book.get_sheet_by_name(filled[0])
            self._faults = faulty_cells(path, filled[0]) if path.suffix.lower() in (".xlsx", ".xlsm") else {}
        if len(filled) > 1:
            log.warn(f"{path}: the sheet {quoted(filled[0])} is read, and not {some(filled[1:])}. --sheet chooses.")
        elif len(sheets) > 1 or wanted:
            log.say(f"{path}: the sheet {quoted(filled[0])} is read.")
        super().__init__(path)

    def _records(self) -> Iterator[Line]:
        first_column = self._sheet.start[1] if self._sheet.height else 0
        for number, row in enumerate(self._sheet.iter_rows() if self._sheet.height else (), 1):
            for column, fault in self._faults.get(number - 1, {}).items():
                if column >= first_column:
                    row += [""] * (column - first_column + 1 - len(row))
                    row[column - first_column] = fault
            if row.count("") < len(row) and (text := "\t".join(map(_cell, row))).strip():
                yield number, text


def _cell(value: Any) -> str:
    """A workbook holds every number as a float, the ID 7 too."""
    if isinstance(value, float | bool):
        return repr(float(value)).removesuffix(".0")
    text = " ".join(str(value).splitlines())
    return '"' + text.replace('"', '""') + '"' if "\t" in text or '"' in text else text
