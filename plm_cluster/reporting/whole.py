"""A whole report: what all the runs found, their warnings, and then a chapter for each."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, quoted, some, suggest
from ..files import reading
from ..results import RECORD, unfinished_command
from . import others
from .chapter import Chapter
from .drawing import style
from .epistasis import Epistasis
from .forward import Forward
from .page import Page
from .resample import Resample
from .runs import Run
from .scan import Scan

CHAPTERS: dict[str, type[Chapter]] = {
    "forward": Forward,
    "epistasis": Epistasis,
    "scan": Scan,
    "resample": Resample,
    "kinship": others.Kinship,
    "fit": others.Fit,
    "cor": others.Cor,
    "dist": others.Dist,
    "align": others.Align,
}
SHOWN_TRAITS = 3  # of each run, unless some are named
_MOST_RUNS, _SHOWN_WARNINGS = 50, 30


def runs_in(folder: Path) -> tuple[list[Run], list[str]]:
    """Its own run, or else those of the folders in it, as they finished; and the names of any that have not."""
    with reading(folder):
        inner = sorted(path for path in folder.iterdir() if path.is_dir())
        if (folder / RECORD).exists() or unfinished_command(folder) is not None:
            inner = [folder]
        runs = [Run(path) for path in inner if (path / RECORD).exists()]
        unfinished = [
            path.name for path in inner if not (path / RECORD).exists() and unfinished_command(path) is not None
        ]
    if not (runs := [run for run in runs if run.command in CHAPTERS]):
        remedy = (
            "`plm info` shows how to finish it" if unfinished else "Give the --out folder of one, or a folder of those"
        )
        raise InputError(f"{folder} holds no finished analysis. {remedy}.")
    if len(runs) > _MOST_RUNS:
        raise InputError(f"{folder} holds {len(runs):,} runs, and the limit is {_MOST_RUNS}. Report on each alone.")
    return sorted(runs, key=lambda run: run.record.get("finished", "")), unfinished


def chapters_of(runs: Sequence[Run], traits: Sequence[str]) -> list[Chapter]:
    known = list(dict.fromkeys(trait for run in runs for trait in run.traits))
    traits = known if tuple(traits) == ("all",) and "all" not in known else traits
    for trait in traits:
        if trait not in known:
            raise InputError(f"--trait: no run has the trait {quoted(trait)}. {suggest(trait, known, 'traits')}")
    return [
        CHAPTERS[run.command](
            run, [own for own in traits if own in run.traits] if traits else list(run.traits)[:SHOWN_TRAITS]
        )
        for run in runs
    ]


def page_of(title: str, chapters: Sequence[Chapter], unfinished: Sequence[str]) -> Page:
    page, has_many = Page(title), len(chapters) > 1
    titles = [f"{own.title}: {own.run.name}" if has_many else own.title for own in chapters]
    page.heading(2, "What was found")
    with style():
        for number, chapter in enumerate(chapters):
            if has_many:
                page.link(titles[number], f"run{number + 1}")
            page.items(chapter.findings())
            if warnings := chapter.run.record["warnings"]:
                more = [f"run.log has {len(warnings) - _SHOWN_WARNINGS:,} more."] * (len(warnings) > _SHOWN_WARNINGS)
                page.items([f"Warning: {text}" for text in warnings[:_SHOWN_WARNINGS]] + more, are_warnings=True)
        if unfinished:
            page.items(
                [f"Warning: the runs in {some(unfinished)} have not finished, and are left out."], are_warnings=True
            )
        if not any(own.run.record["warnings"] for own in chapters) and not unfinished:
            page.note("There were no warnings.")
        for number, chapter in enumerate(chapters):
            page.heading(2, titles[number], f"run{number + 1}")
            chapter.show(page)
    return page
