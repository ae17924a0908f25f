"""A list of markers' names against a store: which of its markers are listed, and which names match none."""

import heapq
from collections.abc import Mapping

import numpy as np

from ..comm import Comm
from ..errors import InputError, count, some
from ..formats.lists import CheckSize, Listed, describe, listed_markers
from ..log import Log
from ..names import ABSENT
from ..store import Store

_NAMES_AT_ONCE = 1 << 20  # whose flags the ranks exchange
_N_SHOWN = 5  # names in a message


class MarkerList:
    """The names of an option such as --extract, with those that this rank has met in the store."""

    def __init__(self, listed: Listed, option: str, check_size: CheckSize) -> None:
        self._source = describe(listed, option)
        self._names = listed_markers(listed, check_size)
        self._is_met = np.zeros(len(self._names), bool)
        self.n_bytes = self._names.n_bytes + self._is_met.nbytes

    def __len__(self) -> int:
        return len(self._names)

    def meet(self, names: list[str]) -> np.ndarray:
        """For each of some markers, whether it is listed."""
        numbers = self._names.numbers(names)
        is_listed = numbers != ABSENT
        self._is_met[numbers[is_listed]] = True
        return is_listed

    def report_unknown(self, store: Store, must_match: bool, comm: Comm, log: Log) -> None:
        """Collective. Warn of the names that no rank has met. With `must_match`, refuse a list that has only such."""
        first_names, n_unknown = self._unknown(comm)
        unknown = some(first_names, total=n_unknown)
        if must_match and n_unknown == len(self._names):
            raise InputError(
                f"No name in {self._source} matches a marker. It has {unknown}; "
                f"the genotypes have {some(store.texts('name', 0)[:_N_SHOWN])}."
            )
        if n_unknown:
            log.warn(f"{count(n_unknown, 'name')} in {self._source} matched no marker: {unknown}.")

    def _unknown(self, comm: Comm) -> tuple[list[str], int]:
        """Collective. The first few such names in sorted order, and the number of them all."""
        first_names: list[str] = []
        n_unknown = 0
        for start in range(0, len(self._names), _NAMES_AT_ONCE):
            is_met_here = self._is_met[start : start + _NAMES_AT_ONCE]
            bits = np.bitwise_or.reduce(comm.allgather(np.packbits(is_met_here)))
            numbers = start + np.flatnonzero(np.unpackbits(bits, count=len(is_met_here)) == 0)
            n_unknown += len(numbers)
            my_numbers = numbers[comm.rank :: comm.size]
            first_names += heapq.nsmallest(_N_SHOWN, map(self._names.name, my_numbers))
        of_ranks = comm.allgather(sorted(first_names)[:_N_SHOWN])
        return sorted(name for names in of_ranks for name in names)[:_N_SHOWN], n_unknown


def marker_lists(given: Mapping[str, Listed | None], check_size: CheckSize) -> dict[str, MarkerList]:
    """The lists of those options that were given. `check_size` is told what they take together."""
    lists: dict[str, MarkerList] = {}

    def check_with_earlier(n_bytes: int) -> None:
        check_size(n_bytes + sum(earlier.n_bytes for earlier in lists.values()))

    for option, listed in given.items():
        if listed is not None:
            lists[option] = MarkerList(listed, option, check_with_earlier)
            check_with_earlier(0)
    return lists
