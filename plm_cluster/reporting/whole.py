"""A whole report: what all the runs found, their warnings, and then a chapter for each run."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, some
from ..files import reading
from ..results import RECORD, named_traits, unfinished_command
from .chapter import Chapter
from .drawing import style
from .epistasis import EpistasisChapter
from .forward import ForwardChapter
from .loci import LociChapter
from .means import MeansChapter
from .others import AlignChapter, CorChapter, DistChapter, FitChapter, KinshipChapter
from .page import ReportPage
from .predict import PredictChapter
from .qc import QcChapter
from .resample import ResampleChapter
from .runs import FinishedRun
from .scan import ScanChapter

CHAPTERS: dict[str, type[Chapter]] = {
    "forward": ForwardChapter,
    "epistasis": EpistasisChapter,
    "scan": ScanChapter,
    "resample": ResampleChapter,
    "kinship": KinshipChapter,
    "fit": FitChapter,
    "means": MeansChapter,
    "predict": PredictChapter,
    "loci": LociChapter,
    "cor": CorChapter,
    "dist": DistChapter,
    "align": AlignChapter,
    "qc": QcChapter,
}
SHOWN_TRAITS = 3  # of each run, unless --trait names some
_MAX_RUNS = 50
_SHOWN_WARNINGS = 30


def runs_in(folder: Path) -> tuple[list[FinishedRun], list[str]]:
    """The finished runs, in the order in which they finished, and the names of the unfinished ones.

    A result folder holds one run. In any other folder, each subfolder may hold one.
    """
    runs = []
    unfinished = []
    with reading(folder):
        candidates = sorted(path for path in folder.iterdir() if path.is_dir())
        if (folder / RECORD).exists() or unfinished_command(folder) is not None:
            candidates = [folder]
        for path in candidates:
            if (path / RECORD).exists():
                runs.append(FinishedRun(path))
            elif unfinished_command(path) is not None:
                unfinished.append(path.name)
    runs = [run for run in runs if run.command in CHAPTERS]
    if not runs and unfinished:
        raise InputError(f"{folder} holds no finished analysis. `plm info` shows how to finish it.")
    if not runs:
        raise InputError(f"{folder} holds no finished analysis. Give the --out folder of one, or a folder of those.")
    if len(runs) > _MAX_RUNS:
        raise InputError(f"{folder} holds {len(runs):,} runs, and the limit is {_MAX_RUNS}. Report on each alone.")
    return sorted(runs, key=lambda run: run.record.get("finished", "")), unfinished


def chapters_of(runs: Sequence[FinishedRun], traits: Sequence[str]) -> list[Chapter]:
    """A chapter for each run. It shows the named traits, or the run's first few if none is named."""
    known = list(dict.fromkeys(trait for run in runs for trait in run.traits))
    traits = named_traits(traits, known, "the folder")
    return [CHAPTERS[run.command](run, _traits_to_show(run, traits)) for run in runs]


def _traits_to_show(run: FinishedRun, named: Sequence[str]) -> list[str]:
    if named:
        return [trait for trait in named if trait in run.traits]
    return list(run.traits)[:SHOWN_TRAITS]


def page_of(title: str, chapters: Sequence[Chapter], unfinished: Sequence[str]) -> ReportPage:
    page = ReportPage(title)
    has_several = len(chapters) > 1
    headings = [f"{chapter.title}: {chapter.run.name}" if has_several else chapter.title for chapter in chapters]
    anchors = [f"run{number + 1}" for number in range(len(chapters))]

    page.heading(2, "What was found")
    for chapter, heading, anchor in zip(chapters, headings, anchors, strict=True):
        if has_several:
            page.link(heading, anchor)
        page.items(chapter.findings())
        _show_warnings(page, chapter.run.record["warnings"])
    if unfinished:
        _show_warnings(page, [f"the runs in {some(unfinished)} have not finished, and are left out."])
    elif not any(chapter.run.record["warnings"] for chapter in chapters):
        page.note("There were no warnings.")

    with style():
        for chapter, heading, anchor in zip(chapters, headings, anchors, strict=True):
            page.heading(2, heading, anchor)
            chapter.show(page)
    return page


def _show_warnings(page: ReportPage, warnings: Sequence[str]) -> None:
    if not warnings:
        return
    lines = [f"Warning: {text}" for text in warnings[:_SHOWN_WARNINGS]]
    if len(warnings) > _SHOWN_WARNINGS:
        lines.append(f"run.log has {len(warnings) - _SHOWN_WARNINGS:,} more.")
    page.items(lines, are_warnings=True)
