"""How an option is declared, checked and recorded."""

import dataclasses
import difflib
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, dataclass_transform

from ..errors import InputError, quoted, suggest
from .kinds import ValueKind

REQUIRED: Any = dataclasses.MISSING
T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """The declaration of one option."""

    kind: ValueKind
    default: Any
    help: str
    scientific: bool = True  # false if the option says only how or where to run, and cannot change the answer
    positional: bool = False
    required_in_shell: bool = False  # Python callers get the result back, so they can do without it
    aliases: tuple[str, ...] = ()  # other flags on the command line

    def label(self, name: str) -> str:
        """What messages call the option: its flag, or its name in capitals if it is positional."""
        return name.upper() if self.positional else flag(name)

    def parse(self, value: Any, label: str) -> Any:
        try:
            return self.kind.parse(value)
        except (TypeError, ValueError, OverflowError):
            near = difflib.get_close_matches(str(value).lower(), self.kind.words, n=1)
            hint = f" Did you mean {quoted(near[0])}?" if near else ""
            given = f"this {type(value).__name__}" if getattr(value, "ndim", 0) else quoted(value)
            raise InputError(f"{label} must be {self.kind.wanted}, not {given}.{hint}") from None


def option(kind: ValueKind, default: Any, help: str, **attributes: Any) -> Any:
    """Declare an option as a field of an `Options` class. The `attributes` are further fields of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(kind, default, help, **attributes)})


def flag(name: str) -> str:
    """An option's name on the command line."""
    return "--" + name.replace("_", "-")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def options_class(cls: type[T]) -> type[T]:
    """Make a frozen dataclass with the `__init__` of `Options`, and with no `__repr__` or `__eq__` of its fields.

    Generating those methods for every class would slow each start.
    """
    return dataclass(cls, frozen=True, kw_only=True, init=False, repr=False, eq=False)


@options_class
class Options:
    """The checked options of one command."""

    def __init__(self, **values: Any) -> None:
        """An option that is left out has its default, which is an attribute of the class."""
        vars(self).update(values)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Check values that came as text or as Python objects. None means "not given"."""
        declared = cls.declared()
        values = {}
        for name, value in given.items():
            if name not in declared:
                raise InputError(f"There is no option {quoted(name)}. {suggest(name, list(declared), 'options')}")
            if value is not None:
                label = declared[name].label(name)
                values[name] = declared[name].parse(value, label)
                _refuse_pipes(values[name], label)
        for name, spec in declared.items():
            if spec.default is REQUIRED and name not in values:
                raise InputError(f"{spec.label(name)} is missing. {spec.help}")
        return cls(**values)

    @classmethod
    def as_recorded(cls, recorded: Mapping[str, Any]) -> dict[str, Any]:
        """The options of a stored run, with a value for each option that its release lacked, or left empty.

        That value is the default, but a run from before --plain had the textbook tests, and so counts as plain.
        """
        declared = cls.declared()
        values = {name: option.default for name, option in declared.items() if option.default is not REQUIRED}
        if "plain" in declared:
            values["plain"] = True
        return values | {name: value for name, value in recorded.items() if value is not None}

    @classmethod
    def not_files(cls, recorded: Mapping[str, Any], given: Collection[str]) -> dict[str, str]:
        """A stored run's inputs that were Python objects and are not `given` again, with the names of their types."""
        paths = [name for name, option in cls.declared().items() if option.kind.is_path and name not in given]
        values = {name: str(recorded.get(name)) for name in paths}
        return {name: value.strip("<>") for name, value in values.items() if value.startswith("<")}  # as in <DataFrame>

    def input_paths(self) -> list[Path]:
        """The files and folders that the command reads."""
        names = [name for name, option in self.declared().items() if option.scientific]
        return [path for name in names for path in paths_in(getattr(self, name))]

    def record(self) -> dict[str, Any]:
        """The options as JSON values, with absolute paths."""
        return {name: _as_json(getattr(self, name)) for name in self.declared()}


def paths_in(value: Any) -> list[Path]:
    """The paths in an option's value, which may be one path, several, or something else."""
    parts = value if isinstance(value, tuple) else [value]
    return [part for part in parts if isinstance(part, Path)]


def _refuse_pipes(value: Any, label: str) -> None:
    for path in paths_in(value):
        if _is_pipe_or_device(path):
            raise InputError(
                f"{label} {path} is a pipe or a device, which only one rank could use, and only once. Use a file."
            )


def _is_pipe_or_device(path: Path) -> bool:
    with suppress(OSError):  # whoever opens it says why it cannot be opened
        return path.is_fifo() or path.is_char_device()
    return False


def _as_json(value: Any) -> Any:
    """An option's value for the record. An array or data frame is recorded only by the name of its type."""
    if isinstance(value, Path):
        return os.fspath(value.absolute())
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
