"""Several analyses that advance together, so that one pass serves them all.

Each is a generator, which yields when it has asked for sums and needs them. All the ranks must yield alike, since the
collective calls of a team are made in turn.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

from .sweep import Sweeper

T = TypeVar("T")
Task = Generator[None, None, T]
MOST_IN_TEAM = 128


def in_teams(
    tasks: Sequence[Callable[[Sweeper], Task[T]]], size: int, new_sweeper: Callable[[], Sweeper]
) -> Iterator[T]:
    """The tasks' results, in order. Each may have one member in its sweeper."""
    for first in range(0, len(tasks), size):
        sweeper, results = new_sweeper(), dict[int, T]()
        running = {place: task(sweeper) for place, task in enumerate(tasks[first : first + size])}
        while running:
            for place, task in list(running.items()):
                try:
                    next(task)
                except StopIteration as end:
                    results[place] = end.value
                    del running[place]
        yield from (results.pop(place) for place in range(len(results)))
