"""Join names to the genotyped samples: as they are written, or as R, PLINK or pandas has rewritten them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import count, quoted
from ..genotypes import Samples
from ..log import Log
from . import text


class _SampleName(NamedTuple):
    family: str  # empty if none is known
    id: str


def _as_r_names_columns(name: _SampleName) -> str:
    """R's make.names, which read.table applies to a header."""
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", name.id) else "X"
    return prefix + re.sub(r"[^\w.]", ".", name.id)


def _without_family(name: _SampleName) -> str:
    """The IID of FID_IID. A bare number is never taken for one, since it could be that of a row or a plot."""
    iid = name.id.partition("_")[2]
    return "" if iid.isdecimal() else iid


# Each way to rewrite a name, with the log's words for it. A rewrite gives an empty text where it does not apply.
_REWRITES: list[tuple[str, Callable[[_SampleName], str]]] = [
    ("as PLINK joins FID and IID", lambda name: f"{name.family}_{name.id}" if name.family else ""),
    ("as FID and IID", lambda name: f"{name.family} {name.id}" if name.family else ""),
    ("as PLINK joins FID and IID", lambda name: f"{name.id}_{name.id}"),
    ("as PLINK joins FID and IID", lambda name: f"0_{name.id}"),
    ("as PLINK joins FID and IID", _without_family),
    ("as R rewrites the names of columns", _as_r_names_columns),
    ("as TASSEL's names begin", lambda name: name.id.partition(":")[0] if name.id.count(":") >= 3 else ""),
    ("as pandas writes whole numbers", lambda name: f"{name.id}.0" if name.id.isdecimal() else ""),
]


def join_rewritten(sample_of_row: np.ndarray, given: Samples, samples: Samples, source: str, log: Log) -> None:
    """Fill in `sample_of_row`, which has the place among `samples` of each name in `given`, or -1.

    Either side may be the one that was rewritten. A name and a sample are joined only if both are still free, and
    neither fits any other.
    """
    if (sample_of_row >= 0).all():
        return
    row_names = _names(given)
    sample_names = _names(samples)
    for how, rewrite in _REWRITES:
        for row_key, sample_key in ((rewrite, _as_written), (_as_written, rewrite)):
            free_rows = np.flatnonzero(sample_of_row < 0).tolist()
            is_taken = np.bincount(sample_of_row[sample_of_row >= 0], minlength=len(samples)) > 0
            if not free_rows or is_taken.all():
                return
            row_keys = {name: row_key(name) for name in row_names}
            places = _unambiguous_places(row_keys.values(), list(map(sample_key, sample_names)), is_taken)
            joined = [row for row in free_rows if row_keys[row_names[row]] in places]
            if joined:
                sample_of_row[joined] = [places[row_keys[row_names[row]]] for row in joined]
                log.has_joined_rewritten_ids = True
                n_samples = len(set(sample_of_row[joined]))
                example = f"{quoted(given.ids[joined[0]])} with {quoted(samples.ids[sample_of_row[joined[0]]])}"
                log.say(f"{source}: {count(n_samples, 'ID')} matched {how}, such as {example}.")


def _unambiguous_places(given_keys: Iterable[str], sample_keys: list[str], is_taken: np.ndarray) -> dict[str, int]:
    """The place of each free sample by its key, for the keys that just one given name and just one sample have."""
    n_given = Counter(given_keys)
    n_samples = Counter(sample_keys)
    return {
        key: place
        for place, key in enumerate(sample_keys)
        if key and not is_taken[place] and n_given[key] == n_samples[key] == 1
    }


def find_samples(ids: Sequence[str], samples: Samples, source: str, log: Log) -> np.ndarray:
    """The place among the samples of each ID, or -1. IIDs that repeat in the genotypes need their FID."""
    places = {text.plain(label): place for place, label in enumerate(samples.labels)}
    sample_of_row = np.array([places.get(text.plain(name), -1) for name in ids], int)
    join_rewritten(sample_of_row, Samples(list(ids)), samples, source, log)
    return sample_of_row


def _as_written(name: _SampleName) -> str:
    return name.id


def _names(samples: Samples) -> list[_SampleName]:
    families = samples.family_ids or [""] * len(samples)
    return [
        _SampleName(text.plain(family), text.plain(name)) for family, name in zip(families, samples.ids, strict=True)
    ]
