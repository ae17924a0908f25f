"""Declared options as the parameters of a command. Values stay text, so that every caller's are checked alike."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..options.base import REQUIRED, Option, Options, flag
from ..options.kinds import FILES, FLAG, NAMES


def parameter(name: str, option: Option) -> click.Parameter:
    if option.kind is FILES:
        return click.Argument([name], nargs=-1, required=option.default is REQUIRED, callback=_as_list)
    if option.positional:
        return click.Argument([name], required=option.default is REQUIRED)
    if option.kind is FLAG:
        return click.Option([*option.aliases, *_flags(name)], is_flag=True, help=option.help)
    required = option.default is REQUIRED or option.required_in_shell
    default = ",".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
    text = option.help if required or default in (None, "") else f"{option.help}  [default: {default}]"
    is_list = option.kind is NAMES
    flags = [*option.aliases, *_flags(name)]
    return click.Option(flags, metavar=option.kind.metavar, required=required, multiple=is_list, help=text)


def in_help_order(options_type: type[Options]) -> list[tuple[str, Option]]:
    """What must be given, the traits and their model, the command's own options, shared ones, and how to run."""

    def place(item: tuple[str, Option]) -> tuple[int, ...]:
        name, option = item
        depth = next(at for at, own in enumerate(options_type.__mro__) if name in inspect.get_annotations(own))
        if option.positional or option.default is REQUIRED or option.required_in_shell:
            return (0,)
        return (1,) if name in ("trait", "covariates", "factors") else (2 if option.scientific else 3, depth)

    return sorted(options_type.declared().items(), key=place)


def values(parsed: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given. A list may have come in several parts."""
    given = {name: value for name, value in parsed.items() if value not in (None, ())}
    return {name: ",".join(value) if isinstance(value, tuple) else value for name, value in given.items()}


def overrides(command: str, options_type: type[Options], words: Sequence[str]) -> dict[str, Any]:
    """Some of a command's options. Each has a flag, a switch can be turned off, and "" gives None, the default."""
    parameters: list[click.Parameter] = [
        click.Option([*option.aliases, f"{flag(name)}/{flag(f'no_{name}')}", name], default=None)
        if option.kind is FLAG
        else click.Option(_flags(name), multiple=True, callback=_as_list)
        if option.kind is FILES
        else click.Option([*option.aliases, *_flags(name)], multiple=option.kind is NAMES)
        for name, option in options_type.declared().items()
    ]
    parser = click.Command(command, params=parameters, add_help_option=False)
    given = values(parser.make_context("plm run CONFIG", list(words)).params)
    return {name: None if value == "" else value for name, value in given.items()}


def _as_list(_context: object, _parameter: object, paths: tuple[str, ...]) -> list[str] | None:
    return list(paths) or None


def _flags(name: str) -> list[str]:
    return [*["-o"] * (name == "out"), flag(name), name]
