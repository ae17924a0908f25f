"""The relationship matrix XX'/m of the centred markers, and the principal components of the standardised ones."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .. import stopping
from ..backends.base import REASONS
from ..comm import Comm
from ..engine.products import Unpacker, symmetric
from ..run.ledger import Checkpoint
from .left_out import joined_keys, tallied

COMPONENTS, EIGENVALUES = "components.tsv", "eigenvalues.tsv"


def sum_products(
    unpacker: Unpacker,
    indices: np.ndarray,
    is_standardised: bool,
    comm: Comm,
    page: Checkpoint,
    done: Callable[[int], object],
) -> Any:
    """Collective. Go on over markers from where the page says. The root gets the last entry, as `added` makes it."""
    before = next(page.pieces(), None) if comm.is_root else None
    first, coding, backend = comm.broadcast(before["markers"] if before else 0), unpacker.coding, unpacker.backend
    done(first)
    if page.is_known and first == len(indices):
        return before
    total, left_out = unpacker.zeros(), [np.empty((2, 0), np.int64)]

    def keep(stop: int) -> Any:
        comm.add_up(lower := backend.to_host(total)[np.tri(unpacker.n, dtype=bool)])
        entry = {"markers": stop - first, "lower": lower, **tallied(comm, *np.hstack(left_out))}
        page.keep(entry := added(filter(None, (before, entry))), stop / max(len(indices), 1))
        return entry

    with stopping.stops(stopping.When.LATER):
        for start in range(first, len(indices), size := unpacker.block * comm.size):
            stop = min(start + size, len(indices))
            if mine := comm.share(stop - start):
                unpacker.read(own := indices[start + mine.start : start + mine.stop])
                is_used, freq = unpacker.reasons < 0, unpacker.means * coding.scale / (coding.high - coding.low)
                spread = np.sqrt((coding.high - coding.low) * freq * (1 - freq), where=is_used, out=np.ones(len(own)))
                scales = is_used * coding.scale / (spread if is_standardised else 1)
                backend.add_product(total, unpacker.values(unpacker.means, scales))
                left_out.append(np.array([own, unpacker.reasons])[:, ~is_used])
            done(stop - start)
            page.pause(partial(keep, stop))
        entry = keep(len(indices))
    stopping.check()
    return entry


def added(entries: Iterable[Any]) -> dict[str, Any]:
    """An entry has the number of markers that it went over, the lower half of their products, and those left out."""
    markers, lower, left_out, keys = 0, 0, Counter(dict.fromkeys(REASONS[:3], 0)), []
    for entry in entries:
        markers, lower = markers + entry["markers"], lower + entry["lower"]
        left_out.update({reason: entry["left_out"][reason] for reason in left_out})
        keys.append(entry["left_out_keys"])
    return {"markers": markers, "lower": lower, "left_out": dict(left_out), "left_out_keys": joined_keys(keys)}


def n_used(entry: dict[str, Any]) -> int:
    return entry["markers"] - sum(entry["left_out"].values())


def mean_matrix(lower: np.ndarray, n_markers: int, n_samples: int) -> np.ndarray:
    matrix = np.empty((n_samples, n_samples))
    matrix[np.tri(n_samples, dtype=bool)] = lower / n_markers
    return symmetric(matrix)


def principal_components(matrix: np.ndarray, most: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Eigenvectors of unit length, each with its largest entry positive; and their values.

    The matrix is overwritten.
    """
    from scipy import linalg  # which is slow to import

    n, trace = len(matrix), matrix.trace()
    values, vectors = linalg.eigh(matrix.T, subset_by_index=(max(n - most, 0), n - 1), overwrite_a=True)
    order = np.flatnonzero(values > 1e-10 * values[-1])[::-1]
    values, vectors = values[order], vectors[:, order]
    sizes = np.abs(vectors)
    vectors *= np.sign(vectors[(sizes >= (1 - 1e-6) * sizes.max(axis=0)).argmax(axis=0), np.arange(len(values))])
    names = [f"PC{number}" for number in range(1, len(values) + 1)]
    shares = {"component": pd.array(names, "string"), "eigenvalue": values, "share": values / trace}
    return pd.DataFrame(vectors, columns=names), pd.DataFrame(shares)
