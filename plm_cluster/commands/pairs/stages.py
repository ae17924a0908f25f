"""The stages of a trait's search, each with its checkpoint and its name in the progress bar."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ...engine.pairs.best import BestPairs
from ...engine.pairs.statistic import Statistic
from ...methods.pairs.leaders import Screened
from ...methods.pairs.search import PairSearch, StageEntry
from ...run.ledger import Checkpoint
from .screening import Screening


@dataclass
class SavedStage:
    """A `methods.pairs.search.Stage` that is not done again if an earlier job finished it."""

    screening: Screening
    checkpoint: Checkpoint
    doing: str
    n_pairs_seen: int = 0  # by this rank, in the stage's last scan

    def once(self, compute: Callable[[], StageEntry]) -> StageEntry:
        entry: StageEntry | None = self.checkpoint.recall()
        if not entry:
            entry = compute()
            self.checkpoint.keep(entry)
        return entry

    def screen(self, statistic: Statistic, lists: Sequence[BestPairs], number: int) -> Screened:
        screened = self.screening.screen(statistic, lists, number, self.checkpoint, self.doing)
        self.n_pairs_seen = self.screening.n_pairs_seen
        return screened


class SavedStages:
    """The stages of the batches with some `numbers`. The steps of selection come right after the first batch of all."""

    def __init__(
        self, trait: str, search: PairSearch, numbers: Collection[int], screening: Screening, checkpoint: Checkpoint
    ) -> None:
        self._batches = search.batches
        doing: dict[str, str] = {}  # by the name of each stage's checkpoint, in the order of the work
        for number in numbers:
            batch = search.batches[number]
            if number:
                doing[_batch_name(batch)] = f"Permutations {batch[0]} to {batch[-1]}"
                continue
            doing[_batch_name(batch)] = trait
            for step in range(2, search.settings.n_steps + 1):
                doing[_step_name(step)] = f"Pair step {step}"
        self._stages = {
            name: SavedStage(screening, checkpoint.sub(name, place, len(doing)), doing[name])
            for place, name in enumerate(doing)
        }

    def of_batch(self, number: int) -> SavedStage:
        return self._stages[_batch_name(self._batches[number])]

    def of_step(self, step: int) -> SavedStage:
        return self._stages[_step_name(step)]


def _batch_name(batch: range) -> str:
    return f"replicates {batch[0]} to {batch[-1]}"


def _step_name(step: int) -> str:
    return f"step {step}"
