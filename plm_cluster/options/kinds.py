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
class Kind:
    metavar: str
    wanted: str
    parse: Callable[[Any], Any]
    is_path: bool = False
    words: tuple[str, ...] = ()  # if it must be one of them


def _checked(value: Any, valid: bool) -> Any:
    if not valid:
        raise ValueError(value)
    return value


def _decimal(value: Any) -> Decimal:
    try:
        exact = Decimal(str(value))
    except InvalidOperation:
        raise ValueError(value) from None
    return _checked(exact, exact.is_finite())


def whole(least: int, most: int) -> Kind:
    def parse(value: Any) -> int:
        exact = _decimal(value)
        return int(_checked(exact, least <= exact <= most and exact == exact.to_integral_value()))

    return Kind("N", f"a whole number from {least:,} to {most:,}", parse)


def number(least: float, most: float, above: bool = False) -> Kind:
    def parse(value: Any) -> float:
        real = float(_decimal(value))
        return _checked(real, least <= real <= most and not (above and real == least))

    return Kind("R", f"a number {f'above {least:g} and at most' if above else f'from {least:g} to'} {most:g}", parse)


def choice(*words: str) -> Kind:
    return Kind(
        "|".join(words), "one of " + ", ".join(words), lambda value: _checked(value, value in words), words=words
    )


def _path(value: Any) -> Path:
    text = os.fspath(value)
    return Path(os.path.expanduser(_checked(text, bool(text) and "\0" not in text)))  # noqa: PTH111 (never raises)


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = next(csv.reader([value.replace("\n", " ").replace("\r", " ")], skipinitialspace=True))
    elif not isinstance(value, Iterable):
        value = [value]
    return tuple(dict.fromkeys(name for name in (str(name).strip() for name in value) if name))


def names_text(names: Iterable[str]) -> str:
    """As they are typed."""
    return ",".join('"' + name.replace('"', '""') + '"' if "," in name or '"' in name else name for name in names)


def _size(value: Any) -> int:
    """Bytes. Units are powers of 1024, as in schedulers. A small bare number is refused, as its unit was forgotten,
    unless a record may have it for one in K.
    """
    match = re.fullmatch(r"([0-9.]+) *(?:([KMGT])I?)?B?", str(value).strip().upper())
    if not match:
        raise ValueError(value)
    size = int(_decimal(match[1]) * 1024 ** (" KMGT".index(match[2] or " ")))
    return _checked(
        size,
        1024 <= size < 1 << 60
        and (match[2] is not None or size >= 1 << 20 or (isinstance(value, int) and not size % 1024)),
    )


def wholes(least: int, most: int) -> Kind:
    one = whole(least, most)
    return Kind("N,N", f"a list, each {one.wanted}", lambda value: tuple(sorted(set(map(one.parse, _names(value))))))


def _part(value: Any) -> str:
    number, of = map(whole(1, MOST_PARTS).parse, value.split("/") if isinstance(value, str) else value)
    return _checked(f"{number}/{of}", number <= of)


def _data(value: Any) -> Any:
    """A path, or an array or data frame."""
    return value if hasattr(value, "shape") else _path(value)


def _files(value: Any) -> Any:
    """The same, or several paths."""
    if not isinstance(value, list | tuple):
        return _data(value)
    paths = tuple(map(_path, _checked(value, bool(value))))
    return paths if len(paths) > 1 else paths[0]


def _list(value: Any) -> Path | tuple[str, ...]:
    """A path, or the names themselves."""
    return _path(value) if isinstance(value, str | os.PathLike) else tuple(str(name) for name in value)


def _given(value: Any) -> Path | tuple[str, ...]:
    """A text is a path if there is one of that name, and otherwise a list of names."""
    is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.exists(_path(value)))  # noqa: PTH110
    return _path(value) if is_path else _names(value)


FLAG = Kind("", "true or false", lambda value: _checked(value, isinstance(value, bool)))
TEXT = Kind("TEXT", "text", lambda value: str(value).strip())
NAMES = Kind("A,B", "a list of names", _names)
PATH = Kind("PATH", "a path", _path, is_path=True)
DATA = Kind("FILE", "a path, an array or a data frame", _data, is_path=True)
FILES = Kind("FILE", "a path or a list of paths, an array or a data frame", _files, is_path=True)
LIST = Kind("FILE", "a path or a list of names", _list, is_path=True)
GIVEN = Kind("A,B|PATH", "a path or a list of names", _given, is_path=True)
MODE = choice("auto", "gpu", "hybrid", "cpu")
SIZE = Kind("SIZE", "a size with its unit, such as 8G or 500M", _size)
PART = Kind("I/N", f"I/N, such as 3/16, with I from 1 to N and N at most {MOST_PARTS:,}", _part)
SEED = whole(0, 2**63 - 1)
MARKERS = whole(1, 2**31 - 1)
SAMPLES = whole(4, 2_000_000)
