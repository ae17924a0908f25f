"""The arithmetic on packed genotypes, on the CPU or on a GPU. Only the one in use is imported."""

from dataclasses import dataclass
from importlib.util import find_spec

from ..switches import Switches
from .base import Backend


@dataclass(frozen=True)
class Gpus:
    """The identities of the GPUs that this process can use or, if there are none, the reason."""

    identities: tuple[str, ...] = ()
    why_none: str = ""


def find_gpus() -> Gpus:
    if find_spec("cupy") is None:
        return Gpus(why_none="CuPy is not installed (it comes with the extra cuda12 or cuda13)")
    try:
        from .cuda.device import visible_devices

        return Gpus(visible_devices())
    except (ImportError, RuntimeError) as error:
        return Gpus(why_none=f"CUDA says: {str(error).strip().splitlines()[0]}")


def open_backend(device: int | None, threads: int, switches: Switches) -> Backend:
    """The back end for a GPU, or for the CPU if `device` is None."""
    if device is None:
        from .cpu.backend import CpuBackend

        return CpuBackend(threads, switches)
    from .cuda.backend import CudaBackend

    return CudaBackend(device, threads, switches)
