"""The arithmetic on packed genotypes, on the CPU or on a GPU. Only the one in use is imported."""

from dataclasses import dataclass
from importlib.util import find_spec

from ..switches import Switches
from .base import Backend, Gpu
from .cuda.cache import prepare_cache


@dataclass(frozen=True)
class Gpus:
    """The GPUs that this process can see, with the best first."""

    visible: tuple[Gpu, ...] = ()
    why_none_visible: str = "no GPU is visible"

    @property
    def usable(self) -> list[Gpu]:
        return [gpu for gpu in self.visible if not gpu.why_unusable]

    @property
    def passed_over(self) -> str:
        """Each unusable GPU, and why."""
        unusable = [gpu for gpu in self.visible if gpu.why_unusable]
        return "; ".join(f"GPU {gpu.number} ({gpu.name}) {gpu.why_unusable}" for gpu in unusable)

    @property
    def why_none(self) -> str:
        """The reason, if none is usable."""
        return self.passed_over or self.why_none_visible

    def without(self, refused: Gpu, why: str) -> "Gpus":
        return Gpus(tuple(gpu._replace(why_unusable=why) if gpu == refused else gpu for gpu in self.visible))


def find_gpus() -> Gpus:
    if find_spec("cupy") is None:
        return Gpus(why_none_visible="CuPy is not installed (it comes with the extra cuda12 or cuda13)")
    prepare_cache()
    try:
        from .cuda.finding import visible_gpus
    except Exception as error:  # a broken installation can raise anything, and CuPy wraps that in pages of advice
        return Gpus(why_none_visible=f"CuPy cannot be imported: {_first_line(error.__cause__ or error)}")
    try:
        return Gpus(tuple(visible_gpus()))
    except RuntimeError as error:
        return Gpus(why_none_visible=f"CUDA says: {_first_line(error)}")


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def open_backend(device: int | None, threads: int, switches: Switches) -> Backend:
    """The back end for a GPU, or for the CPU if `device` is None."""
    if device is None:
        from .cpu.backend import CpuBackend

        return CpuBackend(threads, switches)
    from .cuda.backend import CudaBackend

    return CudaBackend(device, threads, switches)
