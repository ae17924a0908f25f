"""The kinds of value that options take. Each parses the shell's text as well as Python's and TOML's own values."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

MOST_PARTS = 10_000


@dataclass(frozen=True)
class ValueKind:
    """A kind of value that options take."""

    metavar: str  # stands for the value in the help
    wanted: str  # ends the message "--option must be ..."
    parse: Callable[[Any], Any]  # raises ValueError, TypeError or OverflowError for a wrong value
    is_path: bool = False
    words: tuple[str, ...] = ()  # the choices, if the value is one of some words


def _checked(value: Any, valid: bool) -> Any:
    """The value, if it is valid."""
    if not valid:
        raise ValueError(value)
    return value


def _decimal(value: Any) -> Decimal:
    try:
        exact = Decimal(str(value))
    except InvalidOperation:
        raise ValueError(value) from None
    return _checked(exact, exact.is_finite())


def whole(least: int, most: int) -> ValueKind:
    def parse(value: Any) -> int:
        exact = _decimal(value)
        is_valid = least <= exact <= most and exact == exact.to_integral_value()
        return int(_checked(exact, is_valid))

    return ValueKind("N", f"a whole number from {least:,} to {most:,}", parse)


def number(least: float, most: float, above: bool = False) -> ValueKind:
    """A real number in a range. With `above`, `least` itself is excluded."""

    def parse(value: Any) -> float:
        real = float(_decimal(value))
        is_high_enough = real > least if above else real >= least
        return _checked(real, is_high_enough and real <= most)

    wanted = f"a number above {least:g} and at most {most:g}" if above else f"a number from {least:g} to {most:g}"
    return ValueKind("R", wanted, parse)


def choice(*words: str) -> ValueKind:
    def parse(value: Any) -> str:
        return _checked(value, value in words)

    return ValueKind("|".join(words), "one of " + ", ".join(words), parse, words=words)


def _path(value: Any) -> Path:
    text = os.fspath(value)
    if not text or "\0" in text:
        raise ValueError(value)
    return Path(os.path.expanduser(text))  # noqa: PTH111 (never raises)


def _names(value: Any) -> tuple[str, ...]:
    """The distinct names in a list, or in a text with commas between them."""
    if isinstance(value, str):
        line = value.replace("\n", " ").replace("\r", " ")
        value = next(csv.reader([line], skipinitialspace=True))
    elif not isinstance(value, Iterable):
        value = [value]
    names = [str(name).strip() for name in value]
    return tuple(dict.fromkeys(name for name in names if name))


def names_text(names: Iterable[str]) -> str:
    """Names as they are typed on the command line, with quotes around any that holds a comma or a quote."""
    return ",".join('"' + name.replace('"', '""') + '"' if "," in name or '"' in name else name for name in names)


def _size(value: Any) -> int:
    """A size in bytes. Units are powers of 1024, as in schedulers.

    A bare number under 1M is refused, since its unit was probably forgotten. But an integer that is a multiple of 1024
    is taken, because that is how a run's record holds a size that was given in K.
    """
    match = re.fullmatch(r"([0-9.]+) *(?:([KMGT])I?)?B?", str(value).strip().upper())
    if not match:
        raise ValueError(value)
    digits, unit = match.groups()
    power = "KMGT".index(unit) + 1 if unit else 0
    size = int(_decimal(digits) * 1024**power)
    may_be_recorded = isinstance(value, int) and size % 1024 == 0
    lacks_unit = unit is None and size < 1 << 20 and not may_be_recorded
    return _checked(size, 1024 <= size < 1 << 60 and not lacks_unit)


def wholes(least: int, most: int) -> ValueKind:
    """A list of whole numbers, which is sorted and loses its repeats."""
    each = whole(least, most)

    def parse(value: Any) -> tuple[int, ...]:
        return tuple(sorted({each.parse(text) for text in _names(value)}))

    return ValueKind("N,N", f"a list, each {each.wanted}", parse)


def _part(value: Any) -> str:
    """A part as "I/N", from that text or from a pair of numbers."""
    numbers = value.split("/") if isinstance(value, str) else value
    part, n_parts = map(whole(1, MOST_PARTS).parse, numbers)
    return _checked(f"{part}/{n_parts}", part <= n_parts)


def _data(value: Any) -> Any:
    """A path, or an array or data frame."""
    return value if hasattr(value, "shape") else _path(value)


def _word_or_data(value: Any) -> Any:
    """One of the words of --kinship, or else a path, an array or a data frame."""
    return value if isinstance(value, str) and value in KINSHIP.words else _data(value)


def _files(value: Any) -> Any:
    """A path, several paths, or an array or data frame."""
    if not isinstance(value, list | tuple):
        return _data(value)
    if not value:
        raise ValueError(value)
    paths = tuple(map(_path, value))
    return paths if len(paths) > 1 else paths[0]


def _list(value: Any) -> Path | tuple[str, ...]:
    """A path, or the names themselves. A data frame is refused, since it would give the names of its columns."""
    if isinstance(value, str | os.PathLike):
        return _path(value)
    return tuple(map(str, _checked(value, getattr(value, "ndim", 1) == 1)))


def _given(value: Any) -> Path | tuple[str, ...]:
    """A text is a path if a file or folder has that name. Otherwise it is a list of names."""
    is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.exists(_path(value)))  # noqa: PTH110
    return _path(value) if is_path else _names(value)


def _word_or_given(value: Any) -> str | Path | tuple[str, ...]:
    """One of the words of epistasis's --condition, or else a path or a list of names."""
    return value if isinstance(value, str) and value in MAIN_LOCI.words else _given(value)


FLAG = ValueKind("", "true or false", lambda value: _checked(value, isinstance(value, bool)))
TEXT = ValueKind("TEXT", "text", lambda value: str(value).strip())
NAMES = ValueKind("A,B", "a list of names", _names)
PATH = ValueKind("PATH", "a path", _path, is_path=True)
DATA = ValueKind("FILE", "a path, an array or a data frame", _data, is_path=True)
KINSHIP = ValueKind(
    "auto|none|PATH", "auto, none, a path or a data frame", _word_or_data, is_path=True, words=("auto", "none")
)
FILES = ValueKind("FILE", "a path or a list of paths, an array or a data frame", _files, is_path=True)
LIST = ValueKind("FILE", "a path or a list of names", _list, is_path=True)
GIVEN = ValueKind("A,B|PATH", "a path or a list of names", _given, is_path=True)
MAIN_LOCI = ValueKind(
    "auto|none|A,B|PATH", "auto, none, a path or a list of names", _word_or_given, is_path=True, words=("auto", "none")
)
MODE = choice("auto", "gpu", "hybrid", "cpu")
SIZE = ValueKind("SIZE", "a size with its unit, such as 8G or 500M", _size)
PART = ValueKind("I/N", f"I/N, such as 3/16, with I from 1 to N and N at most {MOST_PARTS:,}", _part)
SEED = whole(0, 2**63 - 1)
MARKERS = whole(1, 2**31 - 1)
SAMPLES = whole(4, 2_000_000)
