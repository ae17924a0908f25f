"""`submit`: send a config's conversion, run and merge to the scheduler, but for what is done or queued already."""

import dataclasses
import re
from collections.abc import Sequence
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
from ..schedulers.request import JobRequest, without_gpus
from ..schedulers.sending import CONFIG, send, show
from ..store import is_store
from ..study.checksums import files_checksum
from .remaining import parts_to_do
from .submit_checks import check_inputs, check_job, check_same_run


def submit(config: Path, command: str, options: Any, dry_run: bool) -> None:
    if options.out is None:
        raise InputError(f"{config} needs the key out, or --out after it, for the result folder.")
    job = read_job(config)
    log = Log(quiet=options.quiet)
    out = options.out.resolve()
    check_job(config, command, options, job, log)
    scheduler = find_scheduler(job.scheduler)
    check_inputs(command, options, out)
    writes_one_file = isinstance(options, ConvertOptions | ProjectOptions)
    jobs_folder = out.with_name(f"{out.name}.jobs") if writes_one_file else out / "jobs"
    # Not every scheduler keeps a job to the cores that it was given.
    for_jobs = dataclasses.replace(options, out=out, threads=options.threads or job.cpus)
    if store := _store_to_make(options, jobs_folder):
        for_jobs = dataclasses.replace(for_jobs, genotypes=store)

    folder = roster.next_folder(jobs_folder)
    name = _job_name(out)
    # The queue is asked before the parts are counted, or a part that ends meanwhile would be in neither.
    queued = roster.queued(jobs_folder, scheduler, name)
    check_same_run(queued, command, for_jobs, job, scheduler)
    parts = _parts_to_submit(command, for_jobs, job.array, queued, log)

    request = partial(JobRequest, name=name, folder=folder, home=config.absolute().parent)
    side_job = without_gpus(job, scheduler.side_cpus(job))  # for the conversion and the merge
    threads = f"--threads={side_job.cpus}"
    queued_roles = {other.role for other in queued}
    requests = []
    if store and not store.exists() and "convert" not in queued_roles:
        requests.append(request("convert", side_job, ("convert", *_conversion(options, store), threads)))
    if parts or not (job.array or "run" in queued_roles):
        continues = isinstance(options, PartOptions)
        requests.append(request("run", job, ("run", str(folder / CONFIG)), continues=continues, parts=parts))
    if job.array and (requests or "merge" not in queued_roles):
        overwrite = ["--overwrite"] if options.overwrite else []
        requests.append(request("merge", side_job, ("merge", str(out), *overwrite, threads)))

    text = config_text(command, for_jobs)
    if job.array:
        text += f"\n[job]\narray = {job.array}\n"
    if not requests:
        log.say(f"There is nothing to submit: the rest is in the queue, as {', '.join(other.id for other in queued)}.")
    elif dry_run:
        show(scheduler, requests, text, queued)
    else:
        send(scheduler, requests, text, queued, log)
        log.say(f"The jobs are named {name}. Their scripts and logs are in {folder}.")


def _parts_to_submit(
    command: str, options: Options, n_parts: int | None, queued: Sequence[roster.Queued], log: Log
) -> tuple[int, ...]:
    """The parts of an array that are neither done nor queued. Another run's folder is refused, with no array too."""
    to_do = parts_to_do(command, options, n_parts) if isinstance(options, SplitOptions) else [1]
    if not n_parts:
        return ()
    parts = tuple(sorted(set(to_do).difference(*(other.parts for other in queued))))
    if len(parts) < n_parts:
        n_done = n_parts - len(to_do)
        log.say(f"Of {count(n_parts, 'part')}: {n_done:,} done, {len(to_do) - len(parts):,} queued or running.")
    return parts


def _store_to_make(options: Options, root: Path) -> Path | None:
    """The store that a first job must convert the genotypes to, if any.

    Its name comes from the contents of the genotypes, so a changed file never meets the old store.
    """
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
