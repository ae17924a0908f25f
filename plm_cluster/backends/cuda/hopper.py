"""Compile for sm_90a, the target with Hopper's own instructions, which CuPy cannot be asked for."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import cupy
from cupy.cuda import nvrtc

from ...errors import PlmError
from ...files import replacing
from .builds import Build
from .cache import cache_folder


def hopper_module(build: Build) -> cupy.cuda.Module:
    """The compiled code is kept in CuPy's cache, if that folder can be written."""
    options = [*build.options, "-ftz=true", "-arch=sm_90a"]
    key = hashlib.sha256(repr((build.source, options, nvrtc.getVersion())).encode()).hexdigest()
    folder = cache_folder()
    compile_it = partial(_compiled, build.source, options)
    module = cupy.cuda.Module()
    module.load(_kept_in(folder / f"plm-{key}.cubin", compile_it) if folder else compile_it())
    return module


def _kept_in(path: Path, compile_it: Callable[[], bytes]) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    code = compile_it()
    with suppress(PlmError), replacing(path) as unfinished:
        unfinished.write_bytes(code)
    return code


def _compiled(source: str, options: list[str]) -> bytes:
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
