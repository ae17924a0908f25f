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
from .delimited import TextTable
from .rqtl import MapRows
from .text import Line


class TableLayout:
    """What the header and the first rows of a table of genotypes show. A "label" is any column that holds no genotypes.

    `places` has the labels that are used, by their role: the name, and then either the family and the sex, or the parts
    of a map. `set_aside` has the headings of the other labels, and `genotype_headings` those of the genotypes.
    """

    def __init__(
        self, table: TextTable, markers_in: str | None, id_column: str | None, missing_call: str | None
    ) -> None:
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

        # The values of the remaining columns may show that some of those are labels too.
        remaining = [place for place in range(len(self._header)) if place not in labels]
        remaining_cells = [[row[place] for place in remaining] for row in self._rows]
        self.is_in_letters, more_labels = roles.find_labels(remaining_cells, missing_call)
        labels.update(remaining[place] for place in more_labels)
        if not (self.markers_in_rows or self.map_rows):
            self._add_leading_labels(labels)
        self._labels = sorted(labels)
        self.set_aside = [self._header[place] for place in self._labels if place not in self.places.values()]
        self.genotype_headings = self.genotypes(self._header)

    def lines(self) -> Iterator[Line]:
        """The lines that hold genotypes."""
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
        """A column's cells in the first rows."""
        return [row[place].strip() for row in self._rows]

    def _role(self, place: int) -> str | None:
        return roles.marker_role(self._header, self._column, place)

    def _are_markers_in_rows(self, markers_in: str | None) -> bool:
        if markers_in:
            return markers_in == "rows"
        if "marker" in self.table.tags:  # TASSEL's <Marker> stands before the markers' names
            return False
        return roles.are_markers_in_rows(self._header, self._column) or "name" in self._later_map_columns(1, {})

    def _marker_labels(self) -> tuple[dict[str, int], set[int]]:
        """With markers in rows: the places of the map's columns by their role, and the places of all the labels.

        The map stands before the genotypes or, as a join leaves it, among or after them.
        """
        header = self._header
        leading_roles = self._leading_roles()
        annotations = {place for place, name in enumerate(header) if len(name) < 12 and text.key(name) in ABOUT_MARKER}
        n_leading = 1  # how many labels stand before the first genotypes
        while n_leading < len(leading_roles) and (leading_roles[n_leading] or n_leading in annotations):
            n_leading += 1

        places: dict[str, int] = {}
        for place, role in enumerate(leading_roles[:n_leading]):
            if role == "allele" and text.key(header[place]) != "alleles":
                continue  # only a column that lists both alleles is used
            if role:
                places.setdefault(role, place)
        later_places = self._later_map_columns(n_leading, places)
        places |= later_places
        labels = {*range(n_leading), *later_places.values(), *annotations}

        if not leading_roles[0]:
            if "name" not in places:
                places["name"] = 0
            elif n_leading == 1 and not is_counter_name(header[0]) and not roles.has_words(self._column(0)):
                labels.remove(0)  # the names are elsewhere, and the first column is a sample's
        return places, labels

    def _leading_roles(self) -> list[str | None]:
        """The part of a map that each of the first columns holds, if any."""
        headings = self._header[: roles.LEADING]
        leading_roles = [self._role(place) for place in range(len(headings))]
        if headings[1:3] == ["", ""]:  # R/qtl's rotated file leaves these two unnamed
            leading_roles[1:3] = ["chrom", "cm"]
        if "name" not in leading_roles:
            for place, heading in enumerate(headings):
                if text.key(heading) in ("id", "name"):
                    leading_roles[place] = "name"
        return leading_roles

    def _later_map_columns(self, start: int, taken: dict[str, int]) -> dict[str, int]:
        """The parts of a map from the column `start` on, by their role, other than the roles that are `taken`.

        A column such as CM or BP may be a sample's, so it counts only beside one that surely belongs to a map.
        """
        places: dict[str, int] = {}
        for place in range(start, len(self._header)):
            heading = self._header[place]
            if not (heading[-1:].isalpha() or heading.endswith(")")):
                continue
            role = self._role(place)
            if role is None or role in ALLELES or role in taken:
                continue
            if role != "name" or roles.has_words(self._column(place)):
                places.setdefault(role, place)
        keys = [text.key(self._header[place]) for place in places.values()]
        is_sure = any(role not in POSITIONS for role in places) or any("pos" in key for key in keys)
        return places if is_sure else {}

    def _sample_labels(self, id_column: str | None) -> tuple[dict[str, int], set[int]]:
        """With samples in rows: the places of the ID and the family, and the labels, which include any row counter."""
        header = self._header
        id_place, family_place = roles.named_id_columns(header[:2])
        if id_column in header:
            id_place = header.index(id_column)
        else:
            if not roles.has_words(self._column(id_place)) and text.key(header[id_place]) not in SAMPLE_ID:
                later = (place for place in range(id_place + 1, len(header)) if text.key(header[place]) in SAMPLE_ID)
                id_place = next(later, id_place)
            id_place = roles.genotype_id_column(str(self.table.path), header, self._column, id_place)
        places = {"name": id_place}
        if family_place is not None:
            places["family"] = family_place
        labels = set(places.values())
        first_column_counts = len(self._rows) > 3 and roles.is_counter(self._column(0))
        if id_place == 1 or not header[0] or first_column_counts:
            labels.add(0)
        return places, labels

    def _add_leading_labels(self, labels: set[int]) -> None:
        """Add the columns before the first marker whose headings describe a sample.

        There a heading is enough. After the first marker, PAT or REP may be a marker's name.
        """
        id_place = self.places["name"]
        for place, key in enumerate(map(text.key, self._header[: roles.LEADING])):
            is_first_marker = not (place in labels or place < id_place or key in ABOUT_SAMPLE or key in LIKELY_ID)
            if is_first_marker:
                break
            if place >= id_place or key in ABOUT_SAMPLE or is_counter_name(key):
                labels.add(place)
            if key in SEX:
                self.places["sex"] = place
