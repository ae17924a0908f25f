"""The page, built as a tree of elements so that whatever is put in it stays text."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from matplotlib.figure import Figure
from PIL import Image

from ..log import printable
from ..results import FIGURES, REPORT

_DPI, _SHOWN_DPI, _CSS_DPI = 300, 200, 128
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NUMBER = re.compile(r"-?[\d,.]+(e[-+]\d+)?%?|")


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name.rstrip("_").replace("_", "-"): own for name, own in attributes.items()})
    element.text = printable(text)
    return element


class Page:
    def __init__(self, title: str) -> None:
        self._root, self._figures = Element("html", lang="en"), dict[str, bytes]()
        head = _add(self._root, "head")
        _add(head, "meta", charset="utf-8")
        _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
        _add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
        _add(head, "title", title)
        _add(head, "link", rel="icon", href="data:,")
        _add(head, "style", files(__package__).joinpath("style.css").read_text())
        self._body = _add(self._root, "body")
        self.heading(1, title)

    def heading(self, level: int, text: str, anchor: str = "") -> None:
        _add(self._body, f"h{level}", text, **{"id": anchor} if anchor else {})

    def link(self, text: str, anchor: str) -> None:
        _add(_add(self._body, "h3"), "a", text, href=f"#{anchor}")

    def text(self, text: str) -> None:
        _add(self._body, "p", text)

    def note(self, text: str) -> None:
        _add(self._body, "p", text, class_="note")

    def code(self, text: str) -> None:
        _add(self._body, "pre", text)

    def items(self, texts: Iterable[str], are_warnings: bool = False) -> None:
        listed = _add(self._body, "ul", **{"class_": "warnings"} if are_warnings else {})
        for text in texts:
            _add(listed, "li", text)

    def table(self, columns: Mapping[str, Sequence[str]], note: str = "") -> None:
        """An empty column is left out."""
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        table = _add(_add(self._body, "div", class_="table"), "table")
        kinds = [
            "number" if all(map(_NUMBER.fullmatch, cells)) else "long" if max(map(len, cells)) > 50 else "short"
            for cells in columns.values()
        ]
        for tag, cells in [("th", columns), *(("td", row) for row in zip(*columns.values(), strict=True))]:
            row = _add(table, "tr")
            for cell, kind in zip(cells, kinds, strict=True):
                _add(row, tag, cell, class_=kind)
        if note:
            self.note(note)

    def figure(self, figure: Figure, name: str, caption: str) -> None:
        """The page holds a smaller copy, and links to the files."""
        stem = f"{FIGURES}/{len(self._figures) // 2 + 1:02}-{'_'.join(re.findall('[A-Za-z0-9-]+', name))[-80:]}"
        for kind, metadata in ("png", None), ("pdf", {"CreationDate": None}):
            figure.savefig(out := io.BytesIO(), format=kind, dpi=_DPI, metadata=metadata)
            figure.set_layout_engine("none")
            self._figures[f"{stem}.{kind}"] = out.getvalue()
        inches, image = figure.get_size_inches(), Image.open(io.BytesIO(self._figures[f"{stem}.png"])).convert("RGB")
        image = image.resize(tuple((inches * _SHOWN_DPI).astype(int)), Image.Resampling.HAMMING)
        image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(out := io.BytesIO(), "png")
        element, source = _add(self._body, "figure"), base64.b64encode(out.getvalue()).decode()
        size = dict(zip(("width", "height"), map(str, (inches * _CSS_DPI).astype(int)), strict=True))
        _add(element, "img", src=f"data:image/png;base64,{source}", alt=printable(caption.split(". ")[0]), **size)
        below = _add(element, "figcaption", caption)
        for kind in "png", "pdf":
            _add(below, "a", kind.upper(), href=f"{stem}.{kind}")

    def files(self) -> dict[str, bytes]:
        return self._figures | {REPORT: f"<!DOCTYPE html>\n{tostring(self._root, 'unicode', method='html')}\n".encode()}
