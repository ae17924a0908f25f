"""How large a scan's tiles are, and the memory that they take."""

from dataclasses import dataclass

from ...backends.base import pitch
from ...backends.tiles import PADDING, Plane, Recipe, padded
from ..plan import READ_BUFFERS, Workspace

_MOST_BYTES = 8 << 30  # more makes no scan quicker
_MOST_KEPT_BYTES = 1 << 28  # on the CPU, where only a small scan gains much
_ALLOWANCE = 32 << 20  # so much is among what a rank uses beside its plan


@dataclass(frozen=True)
class TileMemory:
    """What a rank's scans need beside its slice. `extra_planes` allows for a model that is going to grow."""

    recipe: Recipe
    extra_planes: int
    n_samples: int
    n_own: int
    n_owned: int  # by all the ranks
    threads: int
    map_bytes: int
    result_bytes: int

    def __call__(self, room: int, on_gpu: bool) -> Workspace:
        recipe, row = self.recipe, pitch(self.recipe.coding, self.n_samples)

        def marker_bytes(fine: tuple[Plane, ...], coarse: tuple[Plane, ...], extra: int) -> int:
            if recipe.screen.is_of_tables:
                return len(recipe.slots.samples) * recipe.bit_planes // 8 + 32 * recipe.n_traits + 16
            planes = 2 * len(fine) + len(coarse) + 3 * extra if on_gpu else 4 * (len(fine) + extra)
            return len(recipe.slots.samples) * (planes + (3 if on_gpu else 5))

        is_sparse = recipe.coding.bits == 2 and not on_gpu
        own = marker_bytes(() if is_sparse else recipe.own_planes, recipe.coarse.own_planes, 0)
        visitor = marker_bytes(recipe.visitor_planes, recipe.coarse.visitor_planes, self.extra_planes) + row
        traces = 100 + 16 * (len(recipe.weights) + len(recipe.slots.sizes) + self.extra_planes)
        in_use = 2 + recipe.lookahead * on_gpu

        def tile_bytes(block: int) -> int:
            """On a GPU, the blocks and hits of the tiles that are queued count too."""
            hits = in_use * hit_capacity(recipe, block, on_gpu) * (12 + 8 * recipe.refit_width)
            blocks = (4 * visitor + (1 + in_use) * own if on_gpu else 2 * visitor + 2 * own) + 8 * traces
            return block * (4 * block * (recipe.n_sums + self.extra_planes) + blocks) + hits

        block = self._wanted_block(on_gpu)
        while block > PADDING and tile_bytes(block) > min(room // 2, _MOST_BYTES) + _ALLOWANCE:
            block = padded(block // 2)
        needed = max(tile_bytes(block) - _ALLOWANCE, 0)
        # Its own blocks are made again for each band, but for those that it has room to keep.
        spare = max(room - needed - self.n_own * row, 0) // 2
        n_kept = min(self.n_own, (spare if on_gpu else min(spare, _MOST_KEPT_BYTES)) // own)
        on_host = READ_BUFFERS * 2 * block * row + n_kept * traces + self.result_bytes
        host_bytes = self.map_bytes + max(on_host - _ALLOWANCE, 0)
        return Workspace(needed + n_kept * own, host_bytes, block, n_kept)

    def _wanted_block(self, on_gpu: bool) -> int:
        """Tiles on the diagonal are half wasted, and small ones cost more to launch than to compute."""
        m = self.n_owned
        if on_gpu and self.recipe.screen.is_of_tables:
            wanted = min(max(8192, m // 16), 32768)
        elif on_gpu:
            wanted = min(max(2048, min(m // 16, 4096), m // 64), 8192)
        else:
            wanted = min(max(m // 8, 512), max(1024, 128 * self.threads), 4096)
        return min(wanted // 256 * 256, padded(m // 2 + 1))


def hit_capacity(recipe: Recipe, block: int, on_gpu: bool) -> int:
    """An overflow costs as many refits as fit, which take a CPU far longer."""
    return max(min(block * block, 1 << (17 if on_gpu else 15), (1 << 21) // recipe.refit_width), PADDING)
