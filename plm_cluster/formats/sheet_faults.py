"""The cells of an .xlsx sheet that have an error such as #REF!, or a formula whose value was never saved.

python-calamine gives both as empty cells, which would pass for missing values. ECMA-376, part 1, section 18.3.1.4
describes a cell's XML.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

UNSAVED = "#FORMULA WITH NO SAVED VALUE!"
_SUSPECT = re.compile(rb't="e"|<(?:\w+:)?f[ >]')  # the XML of an error or of a formula
_REFERENCE = re.compile(r"([A-Z]+)(\d+)")


def faulty_cells(path: Path, sheet: str) -> dict[int, dict[int, str]]:
    """The text of each faulty cell, by its row and then its column. Both are counted from 0."""
    faults: dict[int, dict[int, str]] = {}
    with zipfile.ZipFile(path) as book:
        part = _part_of(book, sheet)
        if not _SUSPECT.search(book.read(part)):
            return faults
        with book.open(part) as file:
            for cell in _xml_cells(file):
                text = _fault(cell)
                reference = _REFERENCE.fullmatch(cell.get("r", "")) if text else None
                if text and reference:
                    letters, row_number = reference.groups()
                    faults.setdefault(int(row_number) - 1, {})[_column_number(letters)] = text
    return faults


def _xml_cells(file: IO[bytes]) -> Iterator[ElementTree.Element]:
    """The cells of a sheet's XML. Each row is dropped from memory once its cells have been given."""
    for _, element in ElementTree.iterparse(file):
        if element.tag.endswith("}row"):
            yield from element
            element.clear()


def _fault(cell: ElementTree.Element) -> str | None:
    value = cell.findtext("{*}v")
    if cell.get("t") == "e":
        return value
    is_unsaved = cell.find("{*}f") is not None and not value and cell.get("t") not in ("str", "inlineStr")
    return UNSAVED if is_unsaved else None


def _part_of(book: zipfile.ZipFile, sheet: str) -> str:
    """The name, within the archive, of a sheet's XML."""
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = next(entry.attrib for entry in sheets if entry.get("name") == sheet)
    link = next(value for name, value in attributes.items() if name.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    return posixpath.join("/xl", target).lstrip("/")


def _column_number(letters: str) -> int:
    """The number, from 0, of a column such as A or BC."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
