"""Compile for sm_90a, the target with Hopper's own instructions, which CuPy cannot be asked for."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import cupy
from cupy.cuda import nvrtc

from ...errors import PlmError
from ...files import replacing
from .builds import Build


def hopper_module(build: Build) -> cupy.cuda.Module:
    """The compiled code is kept in CuPy's cache, if that folder can be written."""
    options = [*build.options, "-ftz=true", "-arch=sm_90a"]
    key = hashlib.sha256(repr((build.source, options, nvrtc.getVersion())).encode()).hexdigest()
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))  # noqa: PTH111 (never raises)
    path = Path(folder, f"plm-{key}.cubin")
    try:
        code = path.read_bytes()
    except OSError:
        code = _compiled(build.source, options)
        with suppress(OSError, PlmError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(code)
    module = cupy.cuda.Module()
    module.load(code)
    return module


def _compiled(source: str, options: list[str]) -> bytes:
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
