"""`submit`: send a config's conversion, run and merge to the scheduler, but for what is done or queued already."""

import dataclasses
import re
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from .. import conversion
from ..errors import InputError, count
from ..log import Log
from ..options import ConvertOptions, PartOptions, ProjectOptions, SplitOptions
from ..options.base import Options
from ..options.config import config_text, read_job
from ..schedulers import find_scheduler, roster
from ..schedulers.request import Request, without_gpus
from ..schedulers.sending import CONFIG, send, show
from ..store import is_store
from ..study.checksums import files_checksum
from .remaining import parts_to_do
from .submit_checks import check_inputs, check_job, check_same_run


def submit(config: Path, command: str, options: Any, dry_run: bool) -> None:
    if options.out is None:
        raise InputError(f"{config} needs the key out, or --out after it, for the result folder.")
    job, log, out = read_job(config), Log(quiet=options.quiet), options.out.resolve()
    check_job(config, command, options, job, log)
    scheduler = find_scheduler(job.scheduler)
    check_inputs(command, options, out)
    root = out.with_name(f"{out.name}.jobs") if isinstance(options, ConvertOptions | ProjectOptions) else out / "jobs"
    # Not every scheduler keeps a job to the cores that it was given.
    frozen = dataclasses.replace(options, out=out, threads=options.threads or job.cpus)
    if store := _store_to_make(options, root):
        frozen = dataclasses.replace(frozen, genotypes=store)

    folder, name = roster.next_folder(root), _job_name(out)
    queued = roster.queued(root, scheduler, name)  # before the parts are counted, or one that ends would be in neither
    check_same_run(queued, command, frozen, job, scheduler)
    to_do = parts_to_do(command, frozen, job.array) if isinstance(frozen, SplitOptions) else [1]
    parts = tuple(sorted(set(to_do).difference(*(own.parts for own in queued)))) if job.array else ()
    if job.array and len(parts) < job.array:
        done, waiting = job.array - len(to_do), len(to_do) - len(parts)
        log.say(f"Of {count(job.array, 'part')}: {done:,} done, {waiting:,} queued or running.")

    request = partial(Request, name=name, folder=folder, home=config.absolute().parent)
    side = without_gpus(job, scheduler.side_cpus(job))
    requests, roles, threads = [], {own.role for own in queued}, f"--threads={side.cpus}"
    if store and not store.exists() and "convert" not in roles:
        requests.append(request("convert", side, ("convert", *_conversion(options, store), threads)))
    if parts or not (job.array or "run" in roles):
        continues = isinstance(options, PartOptions)
        requests.append(request("run", job, ("run", str(folder / CONFIG)), continues=continues, parts=parts))
    if job.array and (requests or "merge" not in roles):
        requests.append(request("merge", side, ("merge", str(out), *["--overwrite"] * options.overwrite, threads)))

    text = config_text(command, frozen) + (f"\n[job]\narray = {job.array}\n" if job.array else "")
    if not requests:
        log.say(f"There is nothing to submit: the rest is in the queue, as {', '.join(own.id for own in queued)}.")
    elif dry_run:
        show(scheduler, requests, text, queued)
    else:
        send(scheduler, requests, text, queued, log)
        log.say(f"The jobs are named {name}. Their scripts and logs are in {folder}.")


def _store_to_make(options: Options, root: Path) -> Path | None:
    """Its name comes from the contents of the genotypes, so a changed file never meets the old store."""
    if not isinstance(options, PartOptions) or is_store(options.genotypes):
        return None
    checksums = conversion.file_checksums(options.genotypes)
    return root / f"genotypes-{files_checksum(checksums, *conversion.flags(options))}.h5"


def _job_name(out: Path) -> str:
    """It tells this result's jobs from all others in the queue."""
    digest = xxhash.xxh3_64_hexdigest(bytes(out))
    return f"plm-{re.sub(r'[^A-Za-z0-9]+', '_', out.name)[:24]}-{digest[:6]}"


def _conversion(options: PartOptions, store: Path) -> list[str]:
    """The map is left to the analysis, so that a new one needs no new store."""
    return [str(options.genotypes.absolute()), *conversion.flags(options), f"--out={store}", "--overwrite"]
