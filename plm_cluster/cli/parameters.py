"""Declared options as the parameters of a command. Values stay text, so that every caller's are checked alike."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..options.base import REQUIRED, Option, Options, flag
from ..options.kinds import FILES, FLAG, NAMES


def parameter(name: str, option: Option) -> click.Parameter:
    """The argument or flag of one declared option."""
    if option.kind is FILES:
        return click.Argument([name], nargs=-1, required=option.default is REQUIRED, callback=_as_list)
    if option.positional:
        return click.Argument([name], required=option.default is REQUIRED)
    flags = [*option.aliases, *_flags(name)]
    if option.kind is FLAG:
        return click.Option(flags, is_flag=True, help=option.help)
    required = option.default is REQUIRED or option.required_in_shell
    default = ",".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
    help_text = option.help
    if not required and default not in (None, ""):
        help_text += f"  [default: {default}]"
    return click.Option(
        flags, metavar=option.kind.metavar, required=required, multiple=option.kind is NAMES, help=help_text
    )


def in_help_order(options_type: type[Options]) -> list[tuple[str, Option]]:
    """A command's options in the order of its help.

    First comes what must be given, then the traits and their model, then the other options that can change the answer,
    and last those that say how to run. In the last two groups, the command's own options precede the shared ones.
    """

    def sort_key(item: tuple[str, Option]) -> tuple[int, int]:
        name, option = item
        if option.positional or option.default is REQUIRED or option.required_in_shell:
            return 0, 0
        if name in ("trait", "covariates", "factors"):
            return 1, 0
        group = 2 if option.scientific else 3
        depth = next(depth for depth, base in enumerate(options_type.__mro__) if name in inspect.get_annotations(base))
        return group, depth

    return sorted(options_type.declared().items(), key=sort_key)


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
        return click.Option(_flags(name), multiple=True, callback=_as_list)
    return click.Option([*option.aliases, *_flags(name)], multiple=option.kind is NAMES)


def _as_list(_context: object, _parameter: object, paths: tuple[str, ...]) -> list[str] | None:
    return list(paths) or None


def _flags(name: str) -> list[str]:
    """An option's flags, and then the name under which click gives its value."""
    if name == "out":
        return ["-o", flag(name), name]
    return [flag(name), name]
