"""Markers that the user names, directly or by an earlier forward run, and their places in the store."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, quoted, some
from ..formats.lists import listed_markers
from ..results import finished_table
from ..store import Store
from ..tsv import as_text

MODEL = "model.tsv"
MOST_NAMED = 10_000
_LABEL = "--condition: the marker {}"


class _Selected(NamedTuple):
    """A marker as an earlier run's model.tsv has it."""

    name: str
    place: int  # from 0


def places_of(names: Collection[str], store: Store, written: Callable[[str], str] = str) -> dict[str, list[int]]:
    """All the places in the store of each name. `written` gives a marker's name as the `names` would have it."""
    places: dict[str, list[int]] = {name: [] for name in names}
    if not names:
        return places
    for page in range(store.n_pages):
        on_page = list(map(written, store.texts("name", page)))
        if places.keys().isdisjoint(on_page):
            continue
        for index, name in enumerate(on_page, page * store.page_markers):
            if name in places:
                places[name].append(index)
    return places


def only_place(name: str, places: Sequence[int], label: str, remedy: str) -> int:
    """Refuse a name that has no place, or several. `label` starts the message, with {} for the name."""
    if len(places) != 1:
        where = "in these genotypes more than once" if places else "not in these genotypes"
        raise InputError(f"{label.format(quoted(name))} is {where}. {remedy}")
    return places[0]


def conditioned_markers(
    given: str | Path | tuple[str, ...] | None, traits: list[str], store: Store
) -> dict[str, list[int]]:
    """For each trait, the places of the markers of --condition. A word, such as auto, names none."""
    if isinstance(given, str):
        given = None
    if isinstance(given, Path) and given.is_dir():
        return _of_forward_run(given, traits, store)
    names = listed_markers(given or ())
    if len(names) > MOST_NAMED:
        raise InputError(f"--condition names {len(names):,} markers, and the limit is {MOST_NAMED:,}.")
    remedy = "Give markers that have names of their own, a file of them, or the folder of a finished `plm forward`."
    places = places_of(sorted(names), store)
    return dict.fromkeys(traits, sorted(only_place(name, places[name], _LABEL, remedy) for name in places))


def _of_forward_run(folder: Path, traits: list[str], store: Store) -> dict[str, list[int]]:
    model = finished_table(folder, "forward", MODEL, ("trait", "term", "index")).drop_duplicates()
    known = list(dict.fromkeys(model["trait"]))
    if absent := [trait for trait in traits if as_text(trait) not in known]:
        raise InputError(
            f"--condition: {folder} has no model for {some(absent)}. It has {some(known)}. "
            "Run `plm forward` for the trait."
        )
    is_marker = model["index"].str.fullmatch("[0-9]{1,10}")
    by_trait: dict[str, list[_Selected]] = {as_text(trait): [] for trait in traits}
    for trait, name, index in model.loc[is_marker, ["trait", "term", "index"]].to_numpy():
        if trait in by_trait:
            by_trait[trait].append(_Selected(name, int(index) - 1))
    selected = list(dict.fromkeys(marker for markers in by_trait.values() for marker in markers))
    remedy = f"Run `plm forward` on these genotypes, and condition on that and not on {folder}."
    places = _places_now(selected, store, remedy)
    return {trait: [places[marker] for marker in by_trait[as_text(trait)]] for trait in traits}


def _places_now(selected: list[_Selected], store: Store, remedy: str) -> dict[_Selected, int]:
    """A marker is where it was if that place still has its name. In other genotypes, the name decides."""
    in_range = [marker for marker in selected if 0 <= marker.place < store.n_markers]
    names_now = store.markers([marker.place for marker in in_range]).name
    places = {
        marker: marker.place for marker, name in zip(in_range, names_now, strict=True) if as_text(name) == marker.name
    }
    moved = [marker for marker in selected if marker not in places]
    by_name = places_of([marker.name for marker in moved], store, as_text)
    return places | {marker: only_place(marker.name, by_name[marker.name], _LABEL, remedy) for marker in moved}
