"""Join names to the genotyped samples: as they are written, or as R, PLINK or pandas has rewritten them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import count, quoted
from ..genotypes import Samples
from ..log import Log
from . import text


class _Name(NamedTuple):
    family: str  # empty if none is known
    id: str


def _as_r_names_columns(name: _Name) -> str:
    """R's make.names, which read.table applies to a header."""
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", name.id) else "X"
    return prefix + re.sub(r"[^\w.]", ".", name.id)


def _without_family(name: _Name) -> str:
    """The IID of FID_IID. A bare number is never taken for one, since it could be that of a row or a plot."""
    iid = name.id.partition("_")[2]
    return "" if iid.isdecimal() else iid


_REWRITES: list[tuple[str, Callable[[_Name], str]]] = [
    ("as PLINK joins FID and IID", lambda name: f"{name.family}_{name.id}" if name.family else ""),
    ("as FID and IID", lambda name: f"{name.family} {name.id}" if name.family else ""),
    ("as PLINK joins FID and IID", lambda name: f"{name.id}_{name.id}"),
    ("as PLINK joins FID and IID", lambda name: f"0_{name.id}"),
    ("as PLINK joins FID and IID", _without_family),
    ("as R rewrites the names of columns", _as_r_names_columns),
    ("as TASSEL's names begin", lambda name: name.id.partition(":")[0] if name.id.count(":") >= 3 else ""),
    ("as pandas writes whole numbers", lambda name: f"{name.id}.0" if name.id.isdecimal() else ""),
]


def join_rewritten(owners: np.ndarray, given: Samples, samples: Samples, source: str, log: Log) -> None:
    """Fill in `owners`, which has the place among `samples` of each name in `given`, or -1.

    Either side may be the one that was rewritten. A name and a sample are joined only if both are still free, and
    neither fits any other.
    """
    if (owners >= 0).all():
        return
    ours = _names(given)
    theirs = _names(samples)
    for how, rewrite in _REWRITES:
        for our_key, their_key in ((rewrite, _as_written), (_as_written, rewrite)):
            free_rows = np.flatnonzero(owners < 0).tolist()
            is_taken = np.bincount(owners[owners >= 0], minlength=len(samples)) > 0
            if not free_rows or is_taken.all():
                return
            our_keys = {name: our_key(name) for name in ours}
            our_times = Counter(our_keys.values())
            their_keys = list(map(their_key, theirs))
            their_times = Counter(their_keys)
            places = {
                key: place
                for place, key in enumerate(their_keys)
                if key and not is_taken[place] and our_times[key] == their_times[key] == 1
            }
            joined = [row for row in free_rows if our_keys[ours[row]] in places]
            if joined:
                owners[joined] = [places[our_keys[ours[row]]] for row in joined]
                log.has_joined_rewritten_ids = True
                example = f"{quoted(given.ids[joined[0]])} with {quoted(samples.ids[owners[joined[0]]])}"
                log.say(f"{source}: {count(len(set(owners[joined])), 'ID')} matched {how}, such as {example}.")


def owners_of(ids: Sequence[str], samples: Samples, source: str, log: Log) -> np.ndarray:
    """The place among the samples of each ID, or -1. IIDs that repeat in the genotypes need their FID."""
    places = {text.plain(label): place for place, label in enumerate(samples.labels)}
    owners = np.array([places.get(text.plain(name), -1) for name in ids], int)
    join_rewritten(owners, Samples(list(ids)), samples, source, log)
    return owners


def _as_written(name: _Name) -> str:
    return name.id


def _names(samples: Samples) -> list[_Name]:
    families = samples.family_ids or [""] * len(samples)
    return [_Name(text.plain(family), text.plain(name)) for family, name in zip(families, samples.ids, strict=True)]
