"""The commands, each built from its declared options."""

import importlib
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from .. import options
from ..api.calling import call
from ..comm import Comm, connect
from ..errors import InputError
from ..options.base import REQUIRED, Options, flag
from ..options.bench import BENCHMARKS
from ..options.config import read_config
from ..version import __version__
from .parameters import in_help_order, overrides, parameter, values

_SECTIONS = {
    "Data": "convert info simulate project align",
    "Analyses": "forward epistasis scan resample kinship fit cor dist",
    "Results": "report",
    "Clusters": "run submit merge doctor compile bench",
}


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in names.split()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as error:  # or click would print a blank line on every rank
            raise click.Abort from error


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="plm-cluster")
def plm() -> None:
    """Find the markers, and pairs of markers, that explain a trait, on GPUs and across MPI ranks.

    Start any command with mpiexec or srun to run it on many ranks. To begin:

    \b
      plm forward genotypes.vcf.gz --pheno traits.txt --trait height -o height
      plm report height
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
    ranks = connect()
    with ranks.job():
        is_record = config.suffix == ".json"
        command, given, replaced = _read(ranks, _repeat().read_run if is_record else read_config, config, words)
        if is_record and ranks.is_root:
            _repeat().check_inputs(config, options.RUNS[command], replaced)
    call(command, given, is_for_shell=True)


@plm.command(context_settings={"ignore_unknown_options": True})
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("words", metavar="[OVERRIDES]", nargs=-1, type=click.UNPROCESSED)
@click.option("--dry-run", is_flag=True, help="Print the scripts, and write and submit nothing.")
def submit(config: Path, words: tuple[str, ...], dry_run: bool) -> None:
    """Send the run in a TOML config file to Slurm, PBS or Grid Engine, as its [job] table asks.

    Options may follow the file, as for `plm run`. Run it again to submit only what is still missing.
    """
    from ..commands.submit import submit as submit_run

    ranks = connect()
    with ranks.job():
        command, given, _ = _read(ranks, read_config, config, words)
        dry_run = given.pop("dry_run", False) or dry_run
        ranks.on_root(lambda: submit_run(config, command, options.RUNS[command].of(given), dry_run))


def _read(
    ranks: Comm, reader: Callable[..., tuple[str, dict[str, Any]]], config: Path, words: Sequence[str]
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Collective. The command, all its given options, and those of them that came after the file."""
    if config.name.startswith("-"):
        raise click.UsageError("The config file must come before the options that override it.")
    command, given = ranks.on_root(lambda: reader(config, options.RUNS))
    replaced = overrides(command, options.RUNS[command], words)
    given |= replaced
    for name, option in options.RUNS[command].declared().items():
        if (option.required_in_shell or option.default is REQUIRED) and given.get(name) is None:
            raise InputError(f"{config} needs the key {name}, or {flag(name)} after it. {option.help}")
    return command, given, replaced


def _repeat() -> Any:
    """It needs the numerical libraries, which `plm --help` must not wait for."""
    from ..commands import repeat

    return repeat


def _add(
    group: click.Group, name: str, options_type: type[Options], run_with: Callable[[Mapping[str, Any]], object]
) -> None:
    def callback(**given: Mapping[str, Any]) -> None:
        run_with(values(given))

    parameters = [parameter(*item) for item in in_help_order(options_type)]
    text = inspect.getdoc(options_type) or ""
    for argument, option in options_type.declared().items():
        text += f"\n\n{argument.upper()}: {option.help}" if option.positional else ""
    group.add_command(click.Command(name, callback=callback, params=parameters, help=text))


def _run_benchmark(name: str, given: Mapping[str, Any]) -> None:
    started = time.perf_counter()
    ranks = connect()
    with ranks.job():
        checked = BENCHMARKS[name].of(given)
        importlib.import_module(f"..bench.{name}", __package__).run(checked, ranks, started)


for _name, _type in options.COMMANDS.items():
    _add(plm, _name, _type, partial(call, _name, is_for_shell=True))
for _name, _type in BENCHMARKS.items():
    _add(bench, _name, _type, partial(_run_benchmark, _name))
