"""The page of a report. It is built as a tree of elements, so that whatever is put in it stays text."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ..log import printable
from ..results import FIGURES, REPORT

_FILE_DPI = 300
_EMBEDDED_DPI = 200  # of the copy of a figure that the page holds
_CSS_DPI = 128  # sets the size at which a browser shows that copy
_FIGURE_METADATA = {"png": None, "pdf": {"CreationDate": None}}
_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NUMBER_OR_EMPTY = re.compile(r"-?[\d,.]+(e[-+]\d+)?%?|")
_LONG_CELL = 50  # characters


class ReportPage:
    """An HTML page and the files of its figures. Each method adds to the end of the page."""

    def __init__(self, title: str) -> None:
        self._root = Element("html", lang="en")
        self._figure_files: dict[str, bytes] = {}
        self._n_figures = 0
        head = _add(self._root, "head")
        _add(head, "meta", charset="utf-8")
        _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
        _add(head, "meta", http_equiv="Content-Security-Policy", content=_SECURITY_POLICY)
        _add(head, "title", title)
        _add(head, "link", rel="icon", href="data:,")
        _add(head, "style", files(__package__).joinpath("style.css").read_text())
        self._body = _add(self._root, "body")
        self.heading(1, title)

    def heading(self, level: int, text: str, anchor: str = "") -> None:
        heading = _add(self._body, f"h{level}", text)
        if anchor:
            heading.set("id", anchor)

    def link(self, text: str, anchor: str) -> None:
        """Add a heading that leads to the heading with this anchor."""
        heading = _add(self._body, "h3")
        _add(heading, "a", text, href=f"#{anchor}")

    def text(self, text: str) -> None:
        _add(self._body, "p", text)

    def note(self, text: str) -> None:
        _add(self._body, "p", text, class_="note")

    def code(self, text: str) -> None:
        _add(self._body, "pre", text)

    def items(self, texts: Iterable[str], are_warnings: bool = False) -> None:
        bullets = _add(self._body, "ul")
        if are_warnings:
            bullets.set("class", "warnings")
        for text in texts:
            _add(bullets, "li", text)

    def table(self, columns: Mapping[str, Sequence[str]], note: str = "") -> None:
        """Add a table, given each column's heading and cells. An empty column is left out."""
        columns = {heading: cells for heading, cells in columns.items() if any(cells)}
        css_classes = [_column_class(cells) for cells in columns.values()]
        frame = _add(self._body, "div", class_="table")
        table = _add(frame, "table")
        _add_row(table, "th", list(columns), css_classes)
        for cells in zip(*columns.values(), strict=True):
            _add_row(table, "td", cells, css_classes)
        if note:
            self.note(note)

    def figure(self, figure: Figure, name: str, caption: str) -> None:
        """Keep a figure as PNG and PDF files. The page holds a smaller copy, and links to the files."""
        stem = self._keep_files(figure, name)
        inches = figure.get_size_inches()
        source = _embedded_png(self._figure_files[f"{stem}.png"], inches)
        first_sentence = printable(caption.split(". ")[0])
        width, height = (inches * _CSS_DPI).astype(int)

        element = _add(self._body, "figure")
        _add(element, "img", src=source, alt=first_sentence, width=str(width), height=str(height))
        caption_element = _add(element, "figcaption", caption)
        for ending in _FIGURE_METADATA:
            _add(caption_element, "a", ending.upper(), href=f"{stem}.{ending}")

    def _keep_files(self, figure: Figure, name: str) -> str:
        """Draw a figure in each format, and return the files' path without its ending."""
        self._n_figures += 1
        safe_name = "_".join(re.findall("[A-Za-z0-9-]+", name))[-80:]
        stem = f"{FIGURES}/{self._n_figures:02}-{safe_name}"
        for ending, metadata in _FIGURE_METADATA.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format=ending, dpi=_FILE_DPI, metadata=metadata)
            figure.set_layout_engine("none")  # The first format's layout serves the next.
            self._figure_files[f"{stem}.{ending}"] = buffer.getvalue()
        return stem

    def files(self) -> dict[str, bytes]:
        """The contents of the figures' files and of the page, by their paths in the result folder."""
        html = tostring(self._root, "unicode", method="html")
        return self._figure_files | {REPORT: f"<!DOCTYPE html>\n{html}\n".encode()}


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """Add a child element. The attribute `class_` is written as class, and `http_equiv` as http-equiv."""
    in_html = {name.rstrip("_").replace("_", "-"): value for name, value in attributes.items()}
    element = SubElement(parent, tag, in_html)
    element.text = printable(text)
    return element


def _add_row(table: Element, tag: str, cells: Sequence[str], css_classes: Sequence[str]) -> None:
    row = _add(table, "tr")
    for cell, css_class in zip(cells, css_classes, strict=True):
        _add(row, tag, cell, class_=css_class)


def _column_class(cells: Sequence[str]) -> str:
    """The class in style.css that aligns and wraps a column."""
    if all(_NUMBER_OR_EMPTY.fullmatch(cell) for cell in cells):
        return "number"
    if any(len(cell) > _LONG_CELL for cell in cells):
        return "long"
    return "short"


def _embedded_png(png: bytes, inches: np.ndarray) -> str:
    """A data URL of a smaller copy of an image, in 256 colours."""
    pixels = tuple((inches * _EMBEDDED_DPI).astype(int))
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image = image.resize(pixels, Image.Resampling.HAMMING)
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
