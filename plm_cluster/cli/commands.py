"""The commands, each built from its declared options."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from .. import options
from ..api import call
from ..comm import connect
from ..errors import InputError
from ..options.base import REQUIRED, Option, Options, flag
from ..options.bench import BENCHMARKS
from ..options.config import read_config
from ..options.kinds import FLAG, NAMES
from ..version import __version__

# The commands that a config file can name.
RUNS: dict[str, type[Options]] = {
    "convert": options.ConvertOptions,
    "simulate": options.SimulateOptions,
    "forward": options.ForwardOptions,
    "epistasis": options.EpistasisOptions,
}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="plm-cluster")
def plm() -> None:
    """Find the markers, and pairs of markers, that explain a trait, on GPUs and across MPI ranks.

    Start any command with mpiexec or srun to run it on many ranks.
    """


@plm.group()
def bench() -> None:
    """Measure speed beside a baseline."""


@plm.command()
@click.argument("config", type=click.Path(path_type=Path))
def run(config: Path) -> None:
    """Run the command in a TOML config file."""
    with (ranks := connect()).job():
        command, given = ranks.on_root(lambda: read_config(config, RUNS))
        for name, option in RUNS[command].declared().items():
            if option.required_in_shell and name not in given:
                raise InputError(f"{config} needs the key {name}. {option.help}")
    call(f".run_{command}", RUNS[command], given)


def _parameter(name: str, option: Option) -> click.Parameter:
    """Values stay text here, so that the options check them in the same way for every caller."""
    if option.positional:
        return click.Argument([name])
    flags = ["-o", flag(name)] if name == "out" else [flag(name)]
    if option.kind is FLAG:
        return click.Option(flags, is_flag=True, help=option.help)
    required = option.default is REQUIRED or option.required_in_shell
    default = ",".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
    text = option.help if required or default in (None, "") else f"{option.help}  [default: {default}]"
    return click.Option(flags, metavar=option.kind.metavar, required=required, multiple=option.kind is NAMES, help=text)


def _add(group: click.Group, name: str, module: str, options_type: type[Options]) -> None:
    def callback(**given: Mapping[str, Any]) -> None:
        joined = {name: ",".join(value) if isinstance(value, tuple) else value for name, value in given.items()}
        call(module, options_type, joined)

    parameters = [_parameter(*item) for item in options_type.declared().items()]
    text = inspect.getdoc(options_type) or ""
    for argument, option in options_type.declared().items():
        text += f"\n\n{argument.upper()}: {option.help}" if option.positional else ""
    group.add_command(click.Command(name, callback=callback, params=parameters, help=text))


for _name, _type in (RUNS | {"info": options.InfoOptions, "doctor": options.DoctorOptions}).items():
    _add(plm, _name, f".run_{_name}", _type)
for _name, _type in BENCHMARKS.items():
    _add(bench, _name, f"..bench.{_name}", _type)
