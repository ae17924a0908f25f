"""Messages that are too long for one call of MPI."""

import numpy as np
import pytest

from plm_cluster.comm import connect

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.mark.parametrize("order", "CF")
def test_buffers_go_in_pieces(monkeypatch, order):
    monkeypatch.setattr("plm_cluster.comm.MOST_AT_ONCE", 56)
    comm = connect()
    base = np.arange(60.0).reshape(6, 10)

    total = np.array(base * (comm.rank + 1), order=order)
    comm.add_up(total)
    comm.hand_out(total)
    np.testing.assert_array_equal(total, base * sum(range(comm.size + 1)))

    of_ranks = [np.arange(25 * rank) for rank in range(comm.size)]
    np.testing.assert_array_equal(comm.joined(of_ranks[comm.rank]), np.concatenate(of_ranks))
    assert [part.tolist() for part in comm.allgather(of_ranks[comm.rank])] == [part.tolist() for part in of_ranks]
