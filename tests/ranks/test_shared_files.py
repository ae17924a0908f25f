"""What hosts that share a file system may do to one file."""

import mmap
import os
from collections import defaultdict

import numpy as np
import pytest

import plm_cluster
from plm_cluster.comm import connect

from ..helpers import read_store

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.fixture
def comm():
    return connect()


@pytest.fixture
def folder(comm, tmp_path):
    return comm.broadcast(tmp_path)


@pytest.mark.parametrize(("n_samples", "n_markers"), [(1001, 20_000), (37, 90_000), (5, 3)])
def test_no_two_ranks_write_in_one_page_of_a_store(comm, folder, monkeypatch, n_samples, n_markers):
    monkeypatch.setattr("plm_cluster.store.writer.BATCH_GENOTYPES", 1 << 17)
    genotypes = np.random.default_rng(0).integers(3, size=(n_samples, n_markers), dtype=np.int8)
    ranges = []
    pwrite = os.pwrite

    def noted(descriptor, data, offset):
        ranges.append((offset, offset + len(data)))
        return pwrite(descriptor, data, offset)

    monkeypatch.setattr(os, "pwrite", noted)
    plm_cluster.convert(genotypes, out=folder / "store.h5", threads=1, quiet=True)

    writers = defaultdict(set)
    for rank, of_rank in enumerate(comm.allgather(ranges)):
        for start, stop in of_rank:
            for page in range(start // mmap.PAGESIZE, (stop - 1) // mmap.PAGESIZE + 1):
                writers[page].add(rank)
    assert {len(ranks) for ranks in writers.values()} == {1}
    assert len(set().union(*writers.values())) == (comm.size if n_markers > 3 else 1)
    np.testing.assert_array_equal(read_store(folder / "store.h5")[0], genotypes)


def test_a_store_with_a_lost_write_does_not_get_its_name(comm, folder, monkeypatch):
    monkeypatch.setattr("plm_cluster.store.writer.BATCH_GENOTYPES", 1 << 17)
    if comm.rank == 1:
        monkeypatch.setattr(os, "pwrite", lambda _descriptor, data, _offset: len(data))
    genotypes = np.random.default_rng(0).integers(3, size=(1001, 20_000), dtype=np.int8)
    with pytest.raises(plm_cluster.PlmError, match=r"store\.h5 did not read back as it was written"):
        plm_cluster.convert(genotypes, out=folder / "store.h5", threads=1, quiet=True)
    comm.barrier()
    assert list(folder.iterdir()) == []


def test_a_rank_looks_at_the_folder_again_before_it_opens_the_roots_file(comm, folder, monkeypatch):
    """And it closes the file before it opens it again, to read it back."""
    events = []
    open_folder = os.open
    open_file = type(folder).open

    def noted_folder(path, flags, *more, **named):
        if flags & os.O_DIRECTORY and path == folder:
            events.append("look")
        return open_folder(path, flags, *more, **named)

    files = []

    def noted_file(path, mode="r", *more, **named):
        if path.suffix == ".partial":
            events.append(mode if all(file.closed for file in files) else "too early")
        opened = open_file(path, mode, *more, **named)
        if mode == "r+b":
            files.append(opened)
        return opened

    monkeypatch.setattr(os, "open", noted_folder)
    monkeypatch.setattr(type(folder), "open", noted_file)
    plm_cluster.convert(np.eye(9), out=folder / "store.h5", quiet=True)
    assert events[:4] == ["look", "r+b", "rb", "look"]
