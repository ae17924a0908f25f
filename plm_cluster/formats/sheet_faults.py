"""The cells of an .xlsx sheet that have an error such as #REF!, or a formula whose value was never saved.

python-calamine gives both as empty cells, which would pass for missing values. ECMA-376, part 1, section 18.3.1.4
describes a cell's XML.
"""

import posixpath
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

UNSAVED = "#FORMULA WITH NO SAVED VALUE!"
_SUSPECT = re.compile(rb't="e"|<(?:\w+:)?f[ >]')
_REFERENCE = re.compile(r"([A-Z]+)(\d+)")


def faulty_cells(path: Path, sheet: str) -> dict[int, dict[int, str]]:
    """Their texts, by row and column, both from 0."""
    faults: dict[int, dict[int, str]] = {}
    with zipfile.ZipFile(path) as book:
        part = _part_of(book, sheet)
        if not _SUSPECT.search(book.read(part)):
            return faults
        with book.open(part) as file:
            for _, row in ElementTree.iterparse(file):
                if row.tag.endswith("}row"):
                    for cell in row:
                        if (text := _fault(cell)) and (place := _REFERENCE.fullmatch(cell.get("r", ""))):
                            faults.setdefault(int(place[2]) - 1, {})[_column_number(place[1])] = text
                    row.clear()
    return faults


def _fault(cell: ElementTree.Element) -> str | None:
    value = cell.findtext("{*}v")
    if cell.get("t") == "e":
        return value
    is_unsaved = cell.find("{*}f") is not None and not value and cell.get("t") not in ("str", "inlineStr")
    return UNSAVED if is_unsaved else None


def _part_of(book: zipfile.ZipFile, sheet: str) -> str:
    """The name, within the archive, of a sheet's XML."""
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = next(own.attrib for own in sheets if own.get("name") == sheet)
    link = next(value for name, value in attributes.items() if name.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(own.attrib["Target"] for own in links if own.get("Id") == link)
    return posixpath.join("/xl", target).lstrip("/")


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
