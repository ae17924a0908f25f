"""The environment variables with which tests and benchmarks force a path. Only PLM_NO_MATRIX changes a result.

They are read once, when a rank's `Machine` is made. Its back ends carry them to the code that they steer.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

_SEARCHES = ("plain", "few-pass")
_ON_OR_OFF = {"1": True, "0": False}


@dataclass(frozen=True)
class Switches:
    """What is forced. A switch that is None leaves the choice to the code."""

    portable_kernels: bool = False  # whether to use the kernels for GPUs before compute capability 8.0
    search: str | None = None  # the search of forward regression: "plain" or "few-pass"
    cpu_share: float | None = None  # the CPU's share of the blocks in host memory, in hybrid mode
    coarse: bool | None = None  # whether a tile of pairs is first tried with coarse planes
    hit_buffer: int | None = None  # how many hits a tile may have before it is split
    no_matrix: bool = False  # whether a mixed model iterates on the markers, however few the samples are

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> Self:
        search = environ.get("PLM_SEARCH")
        cpu_share = environ.get("PLM_CPU_SHARE")
        hit_buffer = environ.get("PLM_HIT_BUFFER")
        return cls(
            portable_kernels=environ.get("PLM_PORTABLE_KERNELS") == "1",
            search=search if search in _SEARCHES else None,
            cpu_share=float(cpu_share) if cpu_share else None,
            coarse=_ON_OR_OFF.get(environ.get("PLM_COARSE", "")),
            hit_buffer=int(hit_buffer) if hit_buffer else None,
            no_matrix=environ.get("PLM_NO_MATRIX") == "1",
        )
