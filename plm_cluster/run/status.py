"""How far the run in a result folder has come, for `plm info`. Each function gives lines of text by their headings."""

from collections import defaultdict
from pathlib import Path

from ..errors import InputError, count, ranges_text
from ..lock import WHOLE, holders
from ..results import RECORD, read_record, unfinished_command
from .ledger import percent
from .parts_folder import PartsFolder, job_name
from .split import Part

_STATES = "finished", "running", "stopped", "not begun"


def describe(folder: Path) -> dict[str, str]:
    facts = {"folder": str(folder)}
    is_finished = (folder / RECORD).exists()
    if is_finished:
        record = read_record(folder / RECORD, "give a store or a result folder")
        when = f" on {record['finished']}" if "finished" in record else ""
        facts["result"] = f"`plm {record['command']}`, finished{when}"
        facts["files"] = ", ".join(record["files"])

    parts_folder = PartsFolder(folder)
    running = {holder.name: holder.who for holder in holders(folder) if holder.is_alive}
    command = unfinished_command(folder)
    if not (parts_folder.files() or running or command):
        if not is_finished:
            raise InputError(f"{folder} holds no run of plm. Give a store, or the --out folder of a run.")
        return facts

    facts["unfinished"] = f"`plm {command}`" if command else "a run"
    if n_parts := parts_folder.n_parts():
        facts["unfinished"] += f", in {count(n_parts, 'part')}"
        facts |= _of_parts(parts_folder, n_parts, running)
    else:
        facts |= _of_one_job(parts_folder, running)
    if is_finished:
        facts["note"] = "it needs --overwrite, and replaces the result when it finishes"
    return facts


def _of_one_job(parts_folder: PartsFolder, running: dict[str, str]) -> dict[str, str]:
    """`running` has the process of each live job, by the job's name."""
    state = f"running as {', '.join(running.values())}" if running else "stopped; the same command continues it"
    latest, _ = parts_folder.checkpoint(None)
    if latest is None:
        return {"state": state, "done": "nothing that was saved"}
    where = f", at {latest.header['doing']}" if latest.header["doing"] else ""
    return {"state": state, "done": f"{percent(latest.header['done'])}{where}, by {latest.header['saved']}"}


def _of_parts(parts_folder: PartsFolder, n_parts: int, running: dict[str, str]) -> dict[str, str]:
    finished = parts_folder.finished(n_parts)
    begun = {file.part for file in parts_folder.files()}
    numbers: dict[str, list[int]] = defaultdict(list)  # of the parts in each state
    n_done = float(len(finished))  # with the fractions of those that have begun
    for number in range(1, n_parts + 1):
        part = Part(number, n_parts)
        if number in finished:
            numbers["finished"].append(number)
            continue
        if part in begun:
            latest, _ = parts_folder.checkpoint(part)
            n_done += latest.header["done"] if latest else 0
        if job_name(part) in running:
            numbers["running"].append(number)
        else:
            numbers["stopped" if part in begun else "not begun"].append(number)

    facts = {"done": percent(n_done / n_parts)}
    facts |= {state: ranges_text(numbers[state]) for state in _STATES if numbers[state]}
    if len(finished) == n_parts:
        facts["next"] = "wait for the merge, which is running" if WHOLE in running else "plm merge"
    elif idle := numbers["stopped"] + numbers["not begun"]:
        facts["next"] = f"unless they are queued, --array={ranges_text(idle)}"
    return facts
