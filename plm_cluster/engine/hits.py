"""The markers whose gain c² / s is the largest or reaches a cut, as records of `HIT`.

Where `weights` are given (columns x samples), they take a pass and each column has its own c. None stands for the
running c of the member's own residual, which takes no pass.
"""

import numpy as np

from ..backends.base import HIT, Array, State
from ..comm import Comm
from ..stats.least_squares import ALIASED
from .sweep import Member, Use


def largest_gains(member: Member, weights: np.ndarray | None, comm: Comm) -> np.ndarray:
    """Collective. Each column's largest gain among the markers of all the ranks."""
    backend = member.markers.backend
    peaks = backend.zeros(1 if weights is None else len(weights))
    _with_sums(member, weights, lambda _, state, sums: backend.peaks(state, sums, ALIASED, peaks))
    return np.max(comm.allgather(backend.to_host(peaks)), axis=0)


def hits_by_block(member: Member, weights: np.ndarray | None, cuts: np.ndarray) -> list[np.ndarray]:
    """In no order, this slice's gains that reach their column's cut."""
    backend = member.markers.backend
    held_cuts = backend.to_backend(cuts)
    found = [np.empty(0, HIT)]

    def collect(start: int, state: State, sums: Array) -> None:
        found.append(backend.hits(state, sums, ALIASED, held_cuts))
        found[-1]["position"] += start

    _with_sums(member, weights, collect)
    return found


def gains_of(records: np.ndarray) -> np.ndarray:
    return records["c"] ** 2 / records["s"]


def rows_by_position(records: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """The places of the flagged records, in the order of their markers."""
    rows = np.flatnonzero(is_wanted)
    return rows[np.argsort(records["position"][rows])]


def joined_words(parts: list[np.ndarray]) -> np.ndarray:
    """Arrays of records as one, with a row of words for each record. NumPy moves those many times faster."""
    filled = [part.view(np.int64) for part in parts if len(part)]
    words = filled[0] if len(filled) == 1 else np.concatenate([np.empty(0, np.int64), *filled])
    return words.reshape(-1, HIT.itemsize // 8)


def _with_sums(member: Member, weights: np.ndarray | None, use: Use) -> None:
    if weights is not None:
        member.ask(weights, use)
    member.settle()
    if weights is None and len(member.markers):
        use(0, member.state, member.state.c[None])
