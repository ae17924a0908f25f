"""Several analyses that advance together, so that one pass serves them all.

Each is a task: a generator, which yields when it has asked for sums and needs them. All the ranks must yield alike,
since the collective calls of a team's tasks are made in turn.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .sweep import Sweeper

T = TypeVar("T")
Task = Generator[None, None, T]
MOST_IN_TEAM = 128


@dataclass(frozen=True)
class Teams:
    """Runs tasks `size` at a time. The tasks of a team share a sweeper, in which each may have one member."""

    size: int
    new_sweeper: Callable[[], Sweeper]

    def run(self, tasks: Sequence[Callable[[Sweeper], Task[T]]]) -> list[T]:
        """The tasks' results, in order."""
        results: dict[int, T] = {}
        for first in range(0, len(tasks), self.size):
            sweeper = self.new_sweeper()
            running = {place: task(sweeper) for place, task in enumerate(tasks[first : first + self.size], first)}
            while running:
                for place, task in list(running.items()):
                    try:
                        next(task)
                    except StopIteration as end:
                        results[place] = end.value
                        del running[place]
                if running:
                    sweeper.flush()  # one pass gives every task the sums that it is waiting for
        return [results[place] for place in range(len(tasks))]
