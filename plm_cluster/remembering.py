"""A cache that an object can hold for one of its own methods."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakMethod

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

Result = TypeVar("Result")


def last_remembered(method: Callable[..., Result]) -> "_lru_cache_wrapper[Result]":
    """As `lru_cache(1)(method)`, but it does not refer to the method's object.

    The two would form a cycle, and all that the object holds would stay in memory until the garbage collector came by.
    """
    weak_method = WeakMethod(method)

    def call(*arguments: object) -> Result:
        bound = weak_method()
        assert bound, "the object is gone"
        return bound(*arguments)

    return lru_cache(1)(call)
