"""`report`: write the page of one run, or of a folder of runs."""

from pathlib import Path

from ..comm import Comm
from ..errors import InputError, count
from ..log import Log
from ..options import ReportOptions
from ..reporting.whole import chapters_of, page_of, runs_in
from ..results import FIGURES, REPORT
from ..run.report_files import write_report


def run(options: ReportOptions, comm: Comm, started: float) -> Path:
    return comm.on_root(lambda: _report(options, Log(quiet=options.quiet)))


def _report(options: ReportOptions, log: Log) -> Path:
    folder = options.folder
    runs, unfinished = runs_in(folder)
    try:
        files = page_of(folder.resolve().name, chapters_of(runs, options.trait), unfinished).files()
    except KeyError as error:
        raise InputError(f"The results in {folder} lack {error}, so they have been changed. Repeat the run.") from None
    write_report(folder, files, options.overwrite, log)
    log.say(f"{count(len(runs), 'run')}, with {count(len(files) // 2, 'figure')} as PNG and PDF in {folder / FIGURES}.")
    log.say(f"The report is {(folder / REPORT).absolute()}")
    return folder / REPORT
