"""Which way round a numeric table is, and which of its columns are labels and not genotypes."""

import itertools

from . import text
from .columns import ABOUT_SAMPLE, SAMPLE_ID, id_columns, map_role
from .text import Line, TextTable

_ID = SAMPLE_ID - {"trait"}


class Layout:
    """`header` and `cells` have the `lead` columns of labels first, wherever they are in the file.

    `places` says where among them the name is, and the family or the parts of a map. `strays` names those that stand
    among the genotypes.
    """

    def __init__(self, table: TextTable, markers_in: str | None) -> None:
        self._table, self._moved, self._dropped, self.strays = table, list[int](), list[int](), list[str]()
        self._arrange(markers_in)
        if strays := self._strays():
            self.strays = [self.header[place] for place in strays]
            labels = [place for place in range(self.lead) if self._role(place) or self._has_words(place)]
            # A first column with no name and no words holds R's or pandas's row numbers.
            if not self.header[0] and 0 not in labels:
                (self._dropped if self._is_named(strays) else labels).insert(0, 0)
            self._moved = labels + strays
            self._arrange(markers_in)

    def cells(self, line: Line) -> list[str]:
        return self._in_order(self._table.cells(line))

    def _in_order(self, cells: list[str]) -> list[str]:
        if self._moved:
            cells, labels = cells.copy(), [cells[place] for place in self._moved]
            for place in sorted(self._moved + self._dropped, reverse=True):
                del cells[place]
            cells[:0] = labels
        return cells

    def _arrange(self, markers_in: str | None) -> None:
        self.header = header = self._in_order(self._table.header)
        roles = [self._role(place) for place in range(min(12, len(header)))]
        self.markers_in_rows = markers_in == "rows" or (
            markers_in is None and "marker" not in self._table.tags and any(roles[:2])
        )
        if self.markers_in_rows:
            if "name" not in roles:
                roles = [
                    role or ("name" if text.key(header[at]) in ("id", "name") else None)
                    for at, role in enumerate(roles)
                ]
            self.lead = 1 + len(list(itertools.takewhile(bool, roles[1:])))
            self.places = {role: place for place, role in enumerate(roles[: self.lead]) if role}
            if roles[0] not in ("chrom", "pos"):
                self.places.setdefault("name", 0)
        else:
            id_place, family_place = id_columns(header[:2])
            self.places = {"name": id_place} | ({} if family_place is None else {"family": family_place})
            lead = max(self.places.values()) + 1
            self.lead = lead + len(
                list(itertools.takewhile(lambda name: text.key(name) in ABOUT_SAMPLE, header[lead:]))
            )

    def _role(self, place: int) -> str | None:
        """A1 and A2 head the alleles if they hold letters. Otherwise they are markers, or samples named for wells."""
        name = self.header[place]
        if text.key(name) in ("a1", "a2") and not self._has_words(self._table.header.index(name)):
            return None
        return map_role(name)

    def _has_words(self, place: int) -> bool:
        return any(text.number(cell) is None for row in self._table.first_rows for cell in row[place : place + 1])

    def _is_named(self, strays: list[int]) -> bool:
        """Whether a column besides the first has the rows' names."""
        names = [self.header[at] for at in [*range(1, self.lead), *strays]]
        return any(map_role(name) == "name" or text.key(name) in _ID for name in names)

    def _strays(self) -> list[int]:
        """Labels among or after the genotypes, as a join leaves them. Alone, CM or BP may be the name of a sample."""
        short = [at for at in range(self.lead, len(self.header)) if self.header[at][-1:].isalpha()]
        roles = {at: role for at in short if (role := map_role(self.header[at])) not in (None, "allele")}
        taken = {self._role(at) for at in range(self.lead)}
        roles = {
            at: role for at, role in roles.items() if role not in taken and (role != "name" or self._has_words(at))
        }
        if self.markers_in_rows or "name" in roles.values():
            is_map = any(role in ("name", "chrom") or "pos" in text.key(self.header[at]) for at, role in roles.items())
            return list(roles) if is_map else []
        has_ids = self._has_words(self.places["name"]) or text.key(self.header[self.places["name"]]) in SAMPLE_ID
        return [at for at in short if not has_ids and text.key(self.header[at]) in _ID][:1]
