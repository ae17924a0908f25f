"""How many models, and how many columns of weights, a rank holds at once. Both take memory for every sample."""

from typing import NamedTuple

from ..comm import Comm
from ..engine.machine import Machine
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.teams import MOST_IN_TEAM
from ..models.base import TraitModel

ALLOWANCE = 1 << 28  # so much of their bytes is among those that a rank keeps beside its plan
_COLUMN_BYTES = 4 * 8  # for each sample: a column as it is made, spread over the store's samples, and laid out
_LEAST_COLUMNS = 8


class Batches(NamedTuple):
    """All the ranks have the same numbers, since they must make their passes alike."""

    n_models: int = 1
    n_columns: int = COLUMNS_PER_PASS
    score_bytes: int = 0  # on the host, for the markers' scores
    backend_bytes: int = 0  # likewise, where the passes are computed
    sample_bytes: int = 0  # on the host, for the fits and the columns


def batches_for(machine: Machine, comm: Comm, model: TraitModel, wanted: int, n_markers: int, n_steps: int) -> Batches:
    """Collective. For up to `wanted` such models on a slice of `n_markers`, each of which may select `n_steps`.

    The scores may take a quarter of the host's room. The fits and the columns share another, and the `ALLOWANCE`.
    """
    budget = ALLOWANCE + max(machine.host_room, 0) // 4
    column_bytes = _COLUMN_BYTES * model.source.n_samples
    fit_bytes = model.bytes_for_samples(n_steps)
    for_columns = min(budget // 3, ALLOWANCE + machine.host_room // 2 - fit_bytes)  # one fit is needed in any case
    affordable_columns = for_columns // column_bytes // _LEAST_COLUMNS * _LEAST_COLUMNS
    n_columns = comm.min(min(max(affordable_columns, _LEAST_COLUMNS), COLUMNS_PER_PASS))

    score_bytes = max(n_markers, 1) * model.bytes_per_marker()
    backend_bytes = max(n_markers, 1) * model.backend_bytes_per_marker()
    limits = [wanted, MOST_IN_TEAM, (budget - n_columns * column_bytes) // fit_bytes]
    if score_bytes:
        limits.append(machine.host_room // 4 // score_bytes)
    if backend_bytes and machine.device_room is not None:
        limits.append(machine.device_room // 8 // backend_bytes)
    n_models = comm.min(max(min(limits), 1))
    sample_bytes = n_models * fit_bytes + n_columns * column_bytes
    return Batches(n_models, n_columns, n_models * score_bytes, n_models * backend_bytes, sample_bytes)
