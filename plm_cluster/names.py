"""A set of names that may be tens of millions long, held as bytes with no Python object for a name."""

import itertools
from array import array
from collections.abc import Iterator, Sequence, Set

import numpy as np

from .native import Kernel

ABSENT = -1  # the number of a name that is not in the set, and what an empty slot holds
BATCH = 1 << 14  # names that are worth handling at once
_FNV_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)

# Name i is the UTF-8 in `data[edges[i] : edges[i + 1]]`.
_Packed = tuple[np.ndarray, np.ndarray]


class Names(Set[str]):
    """Distinct names, numbered from 0 in the order in which they were first added.

    A name takes its own bytes, 8 for its end, and 8 to 16 in a hash table, whose slots hold the names' numbers and are
    at most half full. Several threads may look names up at once.
    """

    def __init__(self) -> None:
        self._data = array("B")
        self._edges = array("q", [0])
        self._slots = np.full(1, ABSENT, np.int32)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.numbers([name])[0] != ABSENT

    def __iter__(self) -> Iterator[str]:
        return map(self.name, range(len(self)))

    @property
    def n_bytes(self) -> int:
        return len(self._data) + len(self._edges) * self._edges.itemsize + self._slots.nbytes

    def name(self, number: int) -> str:
        return str(self._data[self._edges[number] : self._edges[number + 1]], "utf-8", "surrogatepass")

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Each name's number, or `ABSENT`."""
        numbers = np.full(len(names), ABSENT, np.int32)
        if len(self) and len(names):
            _look_up(self._packed(), self._slots, _pack(names), numbers)
        return numbers

    def add(self, names: Sequence[str]) -> None:
        distinct = list(dict.fromkeys(names))
        new = list(itertools.compress(distinct, (self.numbers(distinct) == ABSENT).tolist()))
        if not new:
            return
        n_entered = len(self)
        data, edges = _pack(new)
        self._edges.frombytes((edges[1:] + len(self._data)).tobytes())
        self._data.frombytes(data.tobytes())
        if 2 * len(self) > len(self._slots):
            del self._slots  # so that two tables are never held
            self._slots = np.full(1 << (2 * len(self)).bit_length(), ABSENT, np.int32)
            n_entered = 0
        _enter(self._packed(), self._slots, n_entered)

    def _packed(self) -> _Packed:
        return np.frombuffer(self._data, np.uint8), np.frombuffer(self._edges, np.int64)


def _pack(names: Sequence[str]) -> _Packed:
    joined = "".join(names)
    encoded = names if joined.isascii() else [name.encode(errors="surrogatepass") for name in names]
    edges = np.fromiter(itertools.accumulate(map(len, encoded), initial=0), np.int64, len(names) + 1)
    return np.frombuffer(bytearray(joined, "utf-8", "surrogatepass"), np.uint8), edges


@Kernel
def _first_slot(names: _Packed, number: int, n_slots: int) -> int:
    """By the FNV-1a hash of a name, with its high half folded in. The number of slots is a power of two."""
    data, edges = names
    code = _FNV_BASIS
    for at in range(edges[number], edges[number + 1]):
        code = (code ^ np.uint64(data[at])) * _FNV_PRIME
    return np.int64(code ^ (code >> np.uint64(32))) & (n_slots - 1)  # type: ignore[return-value]


@Kernel
def _are_same(names: _Packed, number: int, others: _Packed, other_number: int) -> bool:
    data, edges = names
    other_data, other_edges = others
    start = edges[number]
    other_start = other_edges[other_number]
    length = edges[number + 1] - start
    if other_edges[other_number + 1] - other_start != length:
        return False
    n_same = 0
    while n_same < length and data[start + n_same] == other_data[other_start + n_same]:
        n_same += 1
    return n_same == length


@Kernel
def _enter(held: _Packed, slots: np.ndarray, first: int) -> None:
    """Put each name from number `first` on in the next empty slot from its own."""
    _, edges = held
    for number in range(first, len(edges) - 1):
        slot = _first_slot(held, number, len(slots))
        while slots[slot] != ABSENT:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = number


@Kernel
def _look_up(held: _Packed, slots: np.ndarray, wanted: _Packed, numbers: np.ndarray) -> None:
    for place in range(len(numbers)):
        slot = _first_slot(wanted, place, len(slots))
        while slots[slot] != ABSENT and not _are_same(held, slots[slot], wanted, place):
            slot = (slot + 1) & (len(slots) - 1)
        numbers[place] = slots[slot]
