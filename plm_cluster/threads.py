"""Work in several threads whose results are wanted one after another, and the limit on the threads of BLAS."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result, None, None]:
    """As `map`. The threads keep only one item each ahead of the caller, so that results do not pile up in memory."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def blas_threads(threads: int) -> AbstractContextManager[object]:
    """A context in which every BLAS that has been loaded uses so many threads."""
    return _loaded_libraries(len(sys.modules)).limit(limits=threads, user_api="blas")


@lru_cache(1)
def _loaded_libraries(_n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is repeated only after an import, which may have loaded another."""
    return ThreadpoolController()
