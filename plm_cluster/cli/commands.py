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
from ..options.base import REQUIRED, Options, flag
from ..options.bench import BENCHMARKS
from ..options.config import read_config
from ..version import __version__
from .parameters import overrides, parameter, values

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


@plm.command(context_settings={"ignore_unknown_options": True})
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("words", metavar="[OVERRIDES]", nargs=-1, type=click.UNPROCESSED)
def run(config: Path, words: tuple[str, ...]) -> None:
    """Run the command in a TOML config file, or repeat the run of a run.json.

    Any of that command's options may follow the file, and then replace its own: --top 50, --no-overwrite, -o DIR.
    """
    if config.name.startswith("-"):
        raise click.UsageError("The config file must come before the options that override it.")
    with (ranks := connect()).job():
        is_record = config.suffix == ".json"
        command, given = ranks.on_root(lambda: (_repeat().read_run if is_record else read_config)(config, RUNS))
        given |= (replaced := overrides(command, RUNS[command], words))
        for name, option in RUNS[command].declared().items():
            if (option.required_in_shell or option.default is REQUIRED) and given.get(name) is None:
                raise InputError(f"{config} needs the key {name}, or {flag(name)} after it. {option.help}")
        if is_record and ranks.is_root:
            _repeat().check_inputs(config, RUNS[command], replaced)
    call(f".run_{command}", RUNS[command], given)


def _repeat() -> Any:
    """It needs the numerical libraries, which `plm --help` must not wait for."""
    from ..api import repeat

    return repeat


def _add(group: click.Group, name: str, module: str, options_type: type[Options]) -> None:
    def callback(**given: Mapping[str, Any]) -> None:
        call(module, options_type, values(given))

    parameters = [parameter(*item) for item in options_type.declared().items()]
    text = inspect.getdoc(options_type) or ""
    for argument, option in options_type.declared().items():
        text += f"\n\n{argument.upper()}: {option.help}" if option.positional else ""
    group.add_command(click.Command(name, callback=callback, params=parameters, help=text))


for _name, _type in (RUNS | {"info": options.InfoOptions, "doctor": options.DoctorOptions}).items():
    _add(plm, _name, f".run_{_name}", _type)
for _name, _type in BENCHMARKS.items():
    _add(bench, _name, f"..bench.{_name}", _type)
