"""Every kernel compiles, for old and new GPUs. NVRTC does this without a GPU or a driver."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

from plm_cluster.alignment.gpu import SEEDS
from plm_cluster.backends.cuda import builds
from plm_cluster.backends.tiles import Screen

from .helpers import ROOT

LINEAR_FORMS = [
    (Screen.LINEAR, bit_planes, form, is_coarse)
    for form in itertools.starmap(builds.LinearForm, itertools.product((False, True), repeat=4))
    if (form.counted and form.adjusted) or not form.grouped
    for is_coarse in (False, True)
    if (form.counted and is_coarse) or not form.factored
    for bit_planes in ((2, 3) if form.counted else (0, 2, 3))
]
CLASS_FORMS = [
    (screen, bit_planes, builds.LinearForm(), is_coarse)
    for screen in (Screen.FULL, Screen.INTERACTION, Screen.HSIC)
    for bit_planes in (2, 3)
    for is_coarse in (False, True)
]
# The screens share all that depends on the instruction, so they take turns.
SCREENS = tuple(
    builds.screen_build(*form, instruction)
    for form, instruction in zip(LINEAR_FORMS + CLASS_FORMS, itertools.cycle(builds.Instruction))
)
TABLES = tuple(
    builds.table_build(screen, bit_planes, has_folds, is_wide, is_filtered, instruction, has_grades)
    for screen in Screen
    if screen.is_of_tables
    for has_folds in (False, True)[: 1 + (screen == Screen.MDR)]
    for has_grades in (False, True)[: 1 + (screen in (Screen.BOOST, Screen.LOGISTIC))]
    for bit_planes in (2, 3)
    for is_wide in (False, True)
    for is_filtered in (False, True)
    for instruction in builds.Instruction
)
ALL = (
    *(value for value in vars(builds).values() if isinstance(value, builds.Build)),
    *builds.SUMS.values(),
    *builds.SHORT_SUMS.values(),
    *builds.PROJECTED.values(),
    *builds.SIDES.values(),
    *SCREENS,
    *TABLES,
    SEEDS,
)


@pytest.fixture(scope="module")
def nvrtc():
    files = {file.name: file.locate() for file in metadata.files("nvidia-cuda-nvrtc-cu12")}
    ctypes.CDLL(next(path for name, path in files.items() if name.startswith("libnvrtc-builtins.so")))
    return ctypes.CDLL(files["libnvrtc.so.12"])


def compile_log(nvrtc, source, options):
    """The compiler's status and messages. It optimises little, which is five times quicker."""
    options = [*options, "--Ofast-compile=max"]
    program = ctypes.c_void_p()
    size = ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status, log.value.decode()


def covering(many):
    """A few of the builds, in which every two values of the macros meet."""
    chosen = []
    unmet = {build: set(itertools.combinations(build.macros, 2)) for build in many}
    while unmet[best := max(unmet, key=lambda build: len(unmet[build]))]:
        chosen.append(best)
        unmet = {build: wanted - unmet[best] for build, wanted in unmet.items()}
    return chosen


@pytest.mark.slow
def test_the_builds_compile_without_warnings(nvrtc):
    """For real architectures, since for a virtual one inline PTX goes unchecked. Old ones get the portable twin."""
    architectures = [builds.OLDEST_CAPABILITY, 70, 75, 80, 90, 100, 120]
    jobs = []
    by_instruction = *builds.SHORT_SUMS.values(), *SCREENS
    for build in (build for build in ALL if build not in (*by_instruction, *TABLES)):
        varies = "__CUDA_ARCH__" in build.source
        chosen = [90] if "PORTABLE=1" in build.macros else architectures if varies else architectures[::6]
        jobs += [(build, sm) for sm in chosen]
    targets = {"INSTRUCTION=0": [61, 70, 75], "INSTRUCTION=1": [80, 100, 120], "INSTRUCTION=2": ["90a"]}
    turns = {macro: itertools.cycle(values) for macro, values in targets.items()}
    for build in (*by_instruction, *covering(TABLES)):
        jobs += [(build, next(turns[macro])) for macro in build.macros if macro in turns]
    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(
            lambda job: compile_log(nvrtc, job[0].source, [*job[0].options, f"-arch=sm_{job[1]}"]),
            jobs,
        )
        for job, (status, log) in zip(jobs, outcomes, strict=True):
            assert status == 0 and "kernel.cu" not in log, (job, log)


def test_an_instruction_that_a_gpu_lacks_is_caught(nvrtc):
    build = builds.SUMS[2, False, False]
    source = build.source.replace("__CUDA_ARCH__ >= 800", "1")
    assert compile_log(nvrtc, source, [*build.options, "-arch=sm_75"])[0] != 0


def test_every_source_has_a_build():
    built = {builds.COMMON_FILE, *(file for build in ALL for file in build.files)}
    assert {path.name for path in ROOT.glob("plm_cluster/**/*.cu")} == built
