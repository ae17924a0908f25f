"""Markers that the user names, directly or by an earlier forward run, and their places in the store."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ..errors import InputError, quoted, some
from ..formats.lists import listed_markers
from ..results import finished_table
from ..store import Store
from ..tsv import as_text

MODEL = "model.tsv"
MOST_NAMED = 10_000


def places_of(names: Collection[str], store: Store, written: Callable[[str], str] = str) -> dict[str, list[int]]:
    """All the places of each name."""
    found = {name: list[int]() for name in names}
    for page in range(store.n_pages if names else 0):
        if not found.keys().isdisjoint(texts := list(map(written, store.texts("name", page)))):
            for index, name in enumerate(texts, page * store.page_markers):
                if name in found:
                    found[name].append(index)
    return found


def only_place(name: str, places: Sequence[int], label: str, remedy: str) -> int:
    if len(places) != 1:
        where = "in these genotypes more than once" if places else "not in these genotypes"
        raise InputError(f"{label.format(quoted(name))} is {where}. {remedy}")
    return places[0]


def conditioned_markers(given: Path | tuple[str, ...] | None, traits: list[str], store: Store) -> dict[str, list[int]]:
    """For each trait, the places of the markers of --condition."""
    if isinstance(given, Path) and given.is_dir():
        return _of_forward_run(given, traits, store)
    if len(names := listed_markers(given or ())) > MOST_NAMED:
        raise InputError(f"--condition names {len(names):,} markers, and the limit is {MOST_NAMED:,}.")
    remedy = "Give markers that have names of their own, a file of them, or the folder of a finished `plm forward`."
    found = places_of(sorted(names), store)
    return dict.fromkeys(
        traits, sorted(only_place(*own, "--condition: the marker {}", remedy) for own in found.items())
    )


def _of_forward_run(folder: Path, traits: list[str], store: Store) -> dict[str, list[int]]:
    model = finished_table(folder, "forward", MODEL, ("trait", "term", "index")).drop_duplicates()
    known = list(dict.fromkeys(model["trait"]))
    if absent := [trait for trait in traits if as_text(trait) not in known]:
        raise InputError(
            f"--condition: {folder} has no model for {some(absent)}. It has {some(known)}. "
            "Run `plm forward` for the trait."
        )
    rows = model[model["trait"].isin(map(as_text, traits)) & model["index"].str.fullmatch("[0-9]{1,10}")]
    markers = list(dict.fromkeys(zip(rows["term"], map(int, rows["index"]), strict=True)))
    inside = [(name, index) for name, index in markers if 0 < index <= store.n_markers]
    names = store.markers([index - 1 for _, index in inside]).name
    found = {key: key[1] - 1 for key, name in zip(inside, names, strict=True) if as_text(name) == key[0]}
    moved = places_of([key[0] for key in markers if key not in found], store, as_text)  # a run of other genotypes
    remedy = f"Run `plm forward` on these genotypes, and condition on that and not on {folder}."
    found |= {
        key: only_place(key[0], moved[key[0]], "--condition: the marker {}", remedy)
        for key in markers
        if key not in found
    }
    return {
        trait: [
            found[name, int(index)]
            for name, index in rows.loc[rows["trait"] == as_text(trait), ["term", "index"]].to_numpy()
        ]
        for trait in traits
    }
