"""How large a scan's tiles are, and the memory that they take."""

from dataclasses import dataclass

from ...backends.base import pitch
from ...backends.tiles import PADDING, Plane, Recipe, padded
from ..plan import READ_BUFFERS, Workspace

_MOST_BYTES = 8 << 30  # for tiles; more makes no scan quicker
_MOST_KEPT_BYTES = 1 << 28  # for kept blocks on the CPU, where only a small scan gains much from them
_MOST_REMEMBERED_BYTES = 1 << 28  # for the descriptions of markers whose blocks a GPU has no room to keep
_ALLOWANCE = 32 << 20  # this much is counted among what a rank uses beside its plan


@dataclass(frozen=True)
class TileMemory:
    """What a rank's scans need beside its slice. It is the `Work` of a plan."""

    recipe: Recipe
    extra_planes: int  # allows for a model that is going to grow
    n_samples: int
    n_in_slice: int  # the markers that this rank owns
    n_owned: int  # the markers that all the ranks own
    threads: int
    held_bytes: int  # on the host: the map, and any kinship
    result_bytes: int
    later_bytes: int  # more, for the candidates of later attempts

    def __call__(self, room: int, on_gpu: bool) -> Workspace:
        block = self._wanted_block(on_gpu)
        most_tile_bytes = min(room // 2, _MOST_BYTES) + _ALLOWANCE
        while block > PADDING and self._tile_bytes(block, on_gpu) > most_tile_bytes:
            block = padded(block // 2)
        tile_bytes = max(self._tile_bytes(block, on_gpu) - _ALLOWANCE, 0)

        # The owned blocks are made again for each band of visitors, except for those that there is room to keep.
        spare = max(room - tile_bytes - self.n_in_slice * self._row_bytes, 0) // 2
        if not on_gpu:
            spare = min(spare, _MOST_KEPT_BYTES)
        n_kept = min(self.n_in_slice, spare // self._owned_bytes(on_gpu))

        # To describe a block again, the host would wait for a GPU's queued tiles, and then the GPU for the host.
        n_remembered = n_kept
        if on_gpu:
            n_remembered = max(n_kept, min(self.n_in_slice, _MOST_REMEMBERED_BYTES // self._trace_bytes))

        buffer_bytes = READ_BUFFERS * 2 * block * self._row_bytes
        on_host = buffer_bytes + n_remembered * self._trace_bytes + self.result_bytes
        at_first = max(on_host - _ALLOWANCE, 0)
        at_last = max(on_host + self.later_bytes - _ALLOWANCE, 0)
        host_bytes = self.held_bytes + at_first
        n_bytes = tile_bytes + self.kept_bytes(n_kept, on_gpu)
        return Workspace(
            n_bytes,
            host_bytes,
            block,
            n_kept,
            n_remembered,
            held="its best pairs",
            remedy="a smaller --top or --candidates",
            later_bytes=at_last - at_first,
        )

    def kept_bytes(self, n_kept: int, on_gpu: bool) -> int:
        return n_kept * self._owned_bytes(on_gpu)

    def _wanted_block(self, on_gpu: bool) -> int:
        """Large tiles on the diagonal are half wasted, and small tiles cost more to launch than to compute."""
        n_markers = self.n_owned
        if on_gpu and self.recipe.screen.is_of_tables and not self.recipe.has_grades:
            wanted = min(max(8192, n_markers // 16), 32768)
        elif on_gpu:
            wanted = min(max(2048, min(n_markers // 16, 4096), n_markers // 32), 8192)
        else:
            wanted = min(max(n_markers // 8, 512), max(1024, 128 * self.threads), 4096)
        return min(wanted // 256 * 256, padded(n_markers // 2 + 1))

    def _tile_bytes(self, block: int, on_gpu: bool) -> int:
        """For tiles with `block` markers on a side. On a GPU, the blocks and hits of the queued tiles count too."""
        recipe = self.recipe
        if on_gpu:
            n_tiles = 2 + recipe.lookahead
            marker_bytes = 4 * self._visitor_bytes(on_gpu) + (1 + n_tiles) * self._owned_bytes(on_gpu)
        else:
            n_tiles = 2
            marker_bytes = 2 * self._visitor_bytes(on_gpu) + 2 * self._owned_bytes(on_gpu)
        block_bytes = block * (marker_bytes + 8 * self._trace_bytes)
        sum_bytes = 4 * block * block * (recipe.n_sums + self.extra_planes)
        hit_bytes = n_tiles * hit_capacity(recipe, block, on_gpu) * (12 + 8 * recipe.refit_width)
        return block_bytes + sum_bytes + hit_bytes

    @property
    def _row_bytes(self) -> int:
        return pitch(self.recipe.coding, self.n_samples)

    @property
    def _trace_bytes(self) -> int:
        """What the host knows of one marker."""
        return 100 + 16 * (len(self.recipe.weights) + len(self.recipe.slots.sizes) + self.extra_planes)

    def _owned_bytes(self, on_gpu: bool) -> int:
        """For one owned marker. For calls, the CPU needs no planes on this side."""
        recipe = self.recipe
        fine = () if recipe.coding.bits == 2 and not on_gpu else recipe.owned_planes
        return self._side_bytes(fine, recipe.coarse.owned_planes, 0, on_gpu)

    def _visitor_bytes(self, on_gpu: bool) -> int:
        """For one visitor, with its packed row."""
        recipe = self.recipe
        side_bytes = self._side_bytes(recipe.visitor_planes, recipe.coarse.visitor_planes, self.extra_planes, on_gpu)
        return side_bytes + self._row_bytes

    def _side_bytes(self, fine: tuple[Plane, ...], coarse: tuple[Plane, ...], n_extra: int, on_gpu: bool) -> int:
        """For one marker in a `Side`: its planes, and a few more bytes for each slot for its codes and bits."""
        recipe = self.recipe
        n_slots = len(recipe.slots.samples)
        bit_bytes = len(recipe.bit_slots.samples) * recipe.bit_planes // 8
        if recipe.screen.is_of_tables:
            grade_bytes = n_slots * recipe.bit_planes * (1 if on_gpu else 4) if recipe.has_grades else 0
            return bit_bytes + grade_bytes + 32 * recipe.n_traits + 32
        if on_gpu:
            return n_slots * (2 * len(fine) + len(coarse) + 3 * n_extra + 2) + max(bit_bytes, n_slots)
        return n_slots * (4 * (len(fine) + n_extra) + 5)


def hit_capacity(recipe: Recipe, block: int, on_gpu: bool) -> int:
    """How many hits a tile may have. An overflow costs as many refits as fit, and those take a CPU far longer."""
    most_refits = 1 << 17 if on_gpu else 1 << 15
    return max(min(block * block, most_refits, (1 << 21) // recipe.refit_width), PADDING)
