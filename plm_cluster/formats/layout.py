"""The layout of a table of genotypes: which way round it is, and where its labels and its genotypes stand."""

from collections.abc import Iterator
from itertools import islice

from . import roles, text
from .columns import (
    ABOUT_MARKER,
    ABOUT_SAMPLE,
    ALLELES,
    LIKELY_ID,
    OUR_TABLE,
    POSITIONS,
    SAMPLE_ID,
    SEX,
    is_counter_name,
    map_role,
)
from .rqtl import MapRows
from .text import Line, TextTable


class Layout:
    """What the header and the first rows show.

    `places` has the columns that are used as labels, by role: the name, and then either the family and the sex, or the
    parts of a map. `set_aside` names the other columns that are no genotypes, and `across` those that are.
    """

    def __init__(self, table: TextTable, markers_in: str | None, id_column: str | None, mark: str | None) -> None:
        self.table = table
        self._header = table.header
        self.is_ours = self._header[: len(OUR_TABLE)] == OUR_TABLE  # so nothing about it need be guessed
        self.map_rows = MapRows.of(table) if markers_in != "rows" else None
        self._rows = [row for row in table.first_rows[self._n_map_rows :] if len(row) >= len(self._header)]
        if self.is_ours:
            self.markers_in_rows = True
            self.places = {map_role(name) or "": place for place, name in enumerate(OUR_TABLE)}
            labels = set(self.places.values())
        elif self.map_rows:
            self.markers_in_rows = False
            self.places = self.map_rows.sample_places(id_column)
            labels = set(range(self.map_rows.n_traits))
        else:
            self.markers_in_rows = self._are_markers_in_rows(markers_in)
            self.places, labels = self._marker_labels() if self.markers_in_rows else self._sample_labels(id_column)
        others = [place for place in range(len(self._header)) if place not in labels]
        self.is_in_letters, found = roles.find_labels([[row[place] for place in others] for row in self._rows], mark)
        labels.update(others[place] for place in found)
        if not (self.markers_in_rows or self.map_rows):
            self._add_leading_labels(labels)
        self._labels = sorted(labels)
        self.set_aside = [self._header[place] for place in self._labels if place not in self.places.values()]
        self.across = self.genotypes(self._header)

    def lines(self) -> Iterator[Line]:
        """Those that hold genotypes."""
        return islice(self.table.lines(), self._n_map_rows, None)

    def genotypes(self, cells: list[str]) -> list[str]:
        """A row's cells without its labels."""
        cells = cells[: len(self._header)]
        for place in reversed(self._labels):
            del cells[place]
        return cells

    @property
    def _n_map_rows(self) -> int:
        return self.map_rows.n_rows if self.map_rows else 0

    def _column(self, place: int) -> list[str]:
        return [row[place].strip() for row in self._rows]

    def _role(self, place: int) -> str | None:
        return roles.marker_role(self._header, self._column, place)

    def _are_markers_in_rows(self, markers_in: str | None) -> bool:
        if markers_in:
            return markers_in == "rows"
        if "marker" in self.table.tags:  # TASSEL's <Marker> stands before the markers' names
            return False
        return roles.are_markers_in_rows(self._header, self._column) or "name" in self._stray_map(1, {})

    def _marker_labels(self) -> tuple[dict[str, int], set[int]]:
        """The map stands before the genotypes or, as a join leaves it, among or after them."""
        header = self._header
        found = [self._role(place) for place in range(min(roles.LEADING, len(header)))]
        if header[1:3] == ["", ""]:
            found[1:3] = "chrom", "cm"
        if "name" not in found:
            found = ["name" if text.key(header[at]) in ("id", "name") else role for at, role in enumerate(found)]
        about = {place for place, name in enumerate(header) if len(name) < 12 and text.key(name) in ABOUT_MARKER}
        lead = next((place for place in range(1, len(found)) if not (found[place] or place in about)), len(found))
        places: dict[str, int] = {}
        for place, role in enumerate(found[:lead]):
            if role == "allele" and text.key(header[place]) != "alleles":
                continue
            if role:
                places.setdefault(role, place)
        strays = self._stray_map(lead, places)
        places |= strays
        labels = {*range(lead), *strays.values(), *about}
        if not found[0] and "name" not in places:
            places["name"] = 0
        elif not found[0] and lead == 1 and not is_counter_name(header[0]) and not roles.has_words(self._column(0)):
            labels.remove(0)  # the names are elsewhere, and the first column is a sample's
        return places, labels

    def _stray_map(self, lead: int, taken: dict[str, int]) -> dict[str, int]:
        """Parts of a map after the first genotypes. Alone, a column such as CM or BP may be a sample's."""
        strays: dict[str, int] = {}
        for place in range(lead, len(self._header)):
            name = self._header[place]
            role = self._role(place) if name[-1:].isalpha() or name.endswith(")") else None
            is_new = role is not None and role not in (*ALLELES, *taken)
            if role and is_new and (role != "name" or roles.has_words(self._column(place))):
                strays.setdefault(role, place)
        keys = [text.key(self._header[place]) for place in strays.values()]
        is_sure = any(role not in POSITIONS for role in strays) or any("pos" in key for key in keys)
        return strays if is_sure else {}

    def _sample_labels(self, id_column: str | None) -> tuple[dict[str, int], set[int]]:
        """The ID, with its family, and a counter before it."""
        header = self._header
        name, family = roles.named_id_columns(header[:2])
        if id_column in header:
            name = header.index(id_column)
        elif not roles.has_words(self._column(name)) and text.key(header[name]) not in SAMPLE_ID:
            later = (place for place in range(name + 1, len(header)) if text.key(header[place]) in SAMPLE_ID)
            name = next(later, name)
        if id_column not in header:
            name = roles.genotype_id_column(str(self.table.path), header, self._column, name)
        places = {"name": name} if family is None else {"name": name, "family": family}
        labels = set(places.values())
        if name == 1 or not header[0] or (len(self._rows) > 3 and roles.is_counter(self._column(0))):
            labels.add(0)
        return places, labels

    def _add_leading_labels(self, labels: set[int]) -> None:
        """Before the first marker, a column's name is enough. After it, PAT or REP may be a marker's."""
        for place, key in enumerate(map(text.key, self._header[: roles.LEADING])):
            if not (place in labels or place < self.places["name"] or key in ABOUT_SAMPLE or key in LIKELY_ID):
                break
            if place >= self.places["name"] or key in ABOUT_SAMPLE or is_counter_name(key):
                labels.add(place)
            if key in SEX:
                self.places["sex"] = place
