"""`project`: write a store of founders' genotypes as they are inherited by the lines of their families."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import conversion
from ..comm import Comm
from ..errors import InputError, count, some
from ..formats.maps import MarkerMap
from ..hardware import threads_of
from ..log import Log
from ..options import ProjectOptions
from ..store import write_store
from ..study.linkage import Projector
from ..study.pedigree import read_pedigree
from ..writers import writer_for
from .convert import writing_store


def run(options: ProjectOptions, comm: Comm, started: float) -> Path:
    log = Log(comm.is_root, options.quiet)
    if writer_for(options.out):
        raise InputError(
            f"`plm project` writes a store. End --out in .h5, and give that to `plm convert -o {options.out}`."
        )
    threads = threads_of(options.threads, comm)
    with writing_store(options, comm, log, started) as out:
        founder_map = None if options.map is None else MarkerMap(options.map, options.sheet, log)
        linkage_map = None if options.linkage_map is None else MarkerMap(options.linkage_map, options.sheet, log)
        with (
            conversion.opened(options, founder_map, out, comm, log, threads) as founders,
            conversion.opened(replace(options, genotypes=options.linkage), None, out, comm, log, threads) as linkage,
        ):
            pedigree = read_pedigree(options, linkage.samples, founders.samples, log)
            projector = Projector(linkage, linkage_map, pedigree, log)

            def check_at_end() -> None:
                founders.check()
                _check_places(projector, founders.name, comm, log)

            write_store(out, replace(projector.projected(founders), check=check_at_end), comm, log, threads)
    return options.out


def _check_places(projector: Projector, founders_name: str, comm: Comm, log: Log) -> None:
    """Collective. Say how the founders' markers were placed, and refuse them if none was."""
    by_cm, by_bp, unplaced = np.sum(comm.allgather(projector.n_placed()), axis=0).tolist()
    where = f"a position on a chromosome of the linkage markers, which are {some(projector.chromosomes, 12)}"
    if by_cm + by_bp == 0:
        raise InputError(f"No marker of {founders_name} has {where}. Give positions of the same kind with --map.")
    log.say(f"{count(by_cm, 'marker')} interpolated by genetic distance, and {by_bp:,} by base pairs.")
    if unplaced:
        log.warn(f"{count(unplaced, 'marker')} without {where}, and so missing in every line.")
