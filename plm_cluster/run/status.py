"""`info` for a result folder: how far its run has come."""

from collections import defaultdict
from pathlib import Path

from ..errors import InputError, count, ranges_text
from ..lock import WHOLE, holders
from ..results import RECORD, read_record, unfinished_command
from .ledger import percent
from .parts_folder import PartsFolder, job_name
from .split import Part


def describe(folder: Path) -> dict[str, str]:
    parts_folder, facts = PartsFolder(folder), {"folder": str(folder)}
    running = {holder.name: holder.who for holder in holders(folder) if holder.is_alive}
    if is_finished := (folder / RECORD).exists():
        record = read_record(folder / RECORD, "give a store or a result folder")
        when = f" on {record['finished']}" if "finished" in record else ""
        facts |= {"result": f"`plm {record['command']}`, finished{when}", "files": ", ".join(record["files"])}
    command = unfinished_command(folder)
    if not (parts_folder.files() or running or command):
        if not is_finished:
            raise InputError(f"{folder} holds no run of plm. Give a store, or the --out folder of a run.")
        return facts
    n_parts = parts_folder.n_parts()
    split = f", in {count(n_parts, 'part')}" if n_parts else ""
    facts["unfinished"] = f"{f'`plm {command}`' if command else 'a run'}{split}"
    facts |= _of_parts(parts_folder, n_parts, running) if n_parts else _of_one_job(parts_folder, running)
    return facts | ({"note": "it needs --overwrite, and replaces the result when it finishes"} if is_finished else {})


def _of_one_job(parts_folder: PartsFolder, running: dict[str, str]) -> dict[str, str]:
    latest, _ = parts_folder.checkpoint(None)
    state = f"running as {', '.join(running.values())}" if running else "stopped; the same command continues it"
    if latest is None:
        return {"state": state, "done": "nothing that was saved"}
    where = f", at {latest.header['doing']}" if latest.header["doing"] else ""
    return {"state": state, "done": f"{percent(latest.header['done'])}{where}, by {latest.header['saved']}"}


def _of_parts(parts_folder: PartsFolder, n_parts: int, running: dict[str, str]) -> dict[str, str]:
    finished, begun = parts_folder.finished(n_parts), {file.part for file in parts_folder.files()}
    states, done = defaultdict[str, list[int]](list), float(len(finished))
    for part in (Part(number, n_parts) for number in range(1, n_parts + 1)):
        if part.number in finished:
            states["finished"].append(part.number)
            continue
        if part in begun and (latest := parts_folder.checkpoint(part)[0]):
            done += latest.header["done"]
        state = "running" if job_name(part) in running else "stopped" if part in begun else "not begun"
        states[state].append(part.number)
    facts = {"done": percent(done / n_parts)}
    facts |= {
        name: ranges_text(states[name]) for name in ("finished", "running", "stopped", "not begun") if states[name]
    }
    if len(finished) == n_parts:
        return facts | {"next": "wait for the merge, which is running" if WHOLE in running else "plm merge"}
    idle = states["stopped"] + states["not begun"]
    return facts | ({"next": f"unless they are queued, --array={ranges_text(idle)}"} if idle else {})
