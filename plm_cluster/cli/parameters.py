"""Declared options as the parameters of a command. Values stay text, so that every caller's are checked alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..options.base import REQUIRED, Option, Options, flag
from ..options.kinds import FILES, FLAG, NAMES
from .guides import is_required


def parameter(name: str, option: Option) -> click.Parameter:
    """The argument or flag of one declared option."""
    if option.kind is FILES:
        return click.Argument([name], nargs=-1, required=option.default is REQUIRED, callback=_as_list)
    if option.positional:
        return click.Argument([name], required=option.default is REQUIRED)
    flags = [*option.aliases, *flags_of(name), name]
    if option.kind is FLAG:
        return click.Option(flags, is_flag=True, help=option.help)
    help_text = f"{option.help}  [default: {default_text(option)}]" if default_text(option) else option.help
    return click.Option(
        flags, metavar=option.kind.metavar, required=is_required(option), multiple=option.kind is NAMES, help=help_text
    )


def flags_of(name: str) -> list[str]:
    return ["-o", flag(name)] if name == "out" else [flag(name)]


def default_text(option: Option) -> str:
    """It is empty if the option has no default to show."""
    if option.kind is FLAG or is_required(option) or option.default is None:
        return ""
    return ",".join(map(str, option.default)) if isinstance(option.default, tuple) else str(option.default)


def values(parsed: Mapping[str, Any]) -> dict[str, Any]:
    """The values that were given. A list whose flag was repeated is joined with commas."""
    given = {name: value for name, value in parsed.items() if value not in (None, ())}
    return {name: ",".join(value) if isinstance(value, tuple) else value for name, value in given.items()}


def overrides(command: str, options_type: type[Options], words: Sequence[str]) -> dict[str, Any]:
    """The options that `words` give after `plm run CONFIG`. An empty value gives None, which restores the default."""
    parameters = [_override_parameter(name, option) for name, option in options_type.declared().items()]
    parser = click.Command(command, params=parameters, add_help_option=False)
    given = values(parser.make_context("plm run CONFIG", list(words)).params)
    return {name: None if value == "" else value for name, value in given.items()}


def _override_parameter(name: str, option: Option) -> click.Parameter:
    """As an override, even a positional option has a flag, and a switch has a second flag that turns it off."""
    if option.kind is FLAG:
        on_and_off = f"{flag(name)}/{flag(f'no_{name}')}"
        return click.Option([*option.aliases, on_and_off, name], default=None)
    if option.kind is FILES:
        return click.Option([*flags_of(name), name], multiple=True, callback=_as_list)
    return click.Option([*option.aliases, *flags_of(name), name], multiple=option.kind is NAMES)


def _as_list(_context: object, _parameter: object, paths: tuple[str, ...]) -> list[str] | None:
    return list(paths) or None
