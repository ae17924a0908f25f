"""The commands, each built from its declared options."""

import importlib
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import click

from .. import options
from ..api.calling import call
from ..api.importing import importing_quickly
from ..comm import Comm, connect
from ..errors import InputError
from ..options.base import Options, flag
from ..version import __version__
from .guides import GUIDES, Guide, help_groups, is_required
from .parameters import overrides, parameter, values

_SECTIONS = {
    "Data": "convert info qc simulate project align",
    "Analyses": "forward epistasis scan resample kinship fit cor dist",
    "Breeding": "means predict",
    "Results": "loci report",
    "Clusters": "run submit merge doctor compile bench",
}


class _DeclaredCommand(click.Command):
    """A command that is built from its options. Its help has an example, and then the options in groups."""

    def __init__(
        self, name: str, options_type: type[Options], guide: Guide, run_with: Callable[[Mapping[str, Any]], None]
    ) -> None:
        declared = options_type.declared()
        paragraphs = [inspect.getdoc(options_type) or ""]
        paragraphs += [f"{key.upper()}: {option.help}" for key, option in declared.items() if option.positional]
        super().__init__(
            name,
            callback=lambda **given: run_with(values(given)),
            params=[parameter(*item) for item in declared.items()],
            help="\n\n".join(paragraphs),
        )
        self._options_type = options_type
        self._guide = guide

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self._guide.example:
            with formatter.section("Example"):
                formatter.write(f"  plm {self.name} {self._guide.example}\n")  # on one line, to be copied
        records = {parameter.name: parameter.get_help_record(ctx) for parameter in self.params}
        for title, names in help_groups(self._options_type, self._guide).items():
            with formatter.section(title):
                formatter.write_dl([record for name in names if (record := records[name])])


class _DeclaredGroup(click.Group):
    """A group whose commands, but for those that were added to it, are built from their options when they are named."""

    guides: Mapping[str, Guide] = MappingProxyType({})

    def declared(self) -> Mapping[str, type[Options]]:
        raise NotImplementedError

    def run(self, name: str, given: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self.declared()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        declared = self.declared()
        if cmd_name in declared:
            guide = self.guides.get(cmd_name, Guide())
            self.add_command(_DeclaredCommand(cmd_name, declared[cmd_name], guide, partial(self.run, cmd_name)))
        elif cmd_name not in self.commands:  # click suggests the nearest of the commands that it has
            self.build_all(ctx)
        return self.commands.get(cmd_name)

    def build_all(self, ctx: click.Context) -> None:
        for name in self.declared():
            self.get_command(ctx, name)


class _Benchmarks(_DeclaredGroup):
    def declared(self) -> Mapping[str, type[Options]]:
        from ..options.bench import BENCHMARKS

        return BENCHMARKS

    def run(self, name: str, given: Mapping[str, Any]) -> None:
        started = time.perf_counter()
        ranks = connect()
        with ranks.job():
            checked = self.declared()[name].of(given)
            importlib.import_module(f"..bench.{name}", __package__).run(checked, ranks, started)


class _Commands(_DeclaredGroup):
    guides = GUIDES

    def declared(self) -> Mapping[str, type[Options]]:
        return options.COMMANDS

    def run(self, name: str, given: Mapping[str, Any]) -> None:
        call(name, given, is_for_shell=True)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.build_all(ctx)
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in names.split()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as error:  # or click would print a blank line on every rank
            raise click.Abort from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="plm-cluster")
def plm() -> None:
    """Find the markers, and pairs of markers, that explain a trait, on GPUs and across MPI ranks.

    Start any command with mpiexec or srun to run it on many ranks. To begin:

    \b
      plm forward genotypes.vcf.gz --pheno traits.txt --trait height -o height
      plm report height
    """


@plm.group(cls=_Benchmarks)
def bench() -> None:
    """Measure speed beside a baseline."""


@plm.command(context_settings={"ignore_unknown_options": True})
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("words", metavar="[OVERRIDES]", nargs=-1, type=click.UNPROCESSED)
def run(config: Path, words: tuple[str, ...]) -> None:
    """Run the command in a TOML config file, or repeat the run of a run.json.

    Any of that command's options may follow the file, and then replace its own: --top 50, --no-overwrite, -o DIR.
    """
    from ..options.config import read_config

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
    from ..options.config import read_config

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
        if is_required(option) and given.get(name) is None:
            raise InputError(f"{config} needs the key {name}, or {flag(name)} after it. {option.help}")
    return command, given, replaced


def _repeat() -> Any:
    """It needs the numerical libraries, which `plm --help` must not wait for."""
    with importing_quickly():
        from ..commands import repeat

    return repeat
