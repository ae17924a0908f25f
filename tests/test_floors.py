"""The package's floors, as docs/architecture.md gives them."""

import ast
from importlib.util import resolve_name

from .helpers import ROOT

FLOORS = [
    "version errors remembering stopping threads",
    "native",
    "names texts",
    "numerals",
    "files genotypes gpu_start log launcher lock switches tsv",
    "scratch",
    "stats comm options projection results",
    "sharing",
    "backends formats hardware store",
    "engine schedulers",
    "run writers",
    "alignment conversion models reporting simulation",
    "methods",
    "study",
    "tables",
    "commands",
    "api",
    "bench",
    "cli",
    "__init__ __main__",
]
FLOOR = {name: floor for floor, names in enumerate(FLOORS) for name in names.split()}
ONLY_IN = {
    "mpi4py": ("comm",),
    "h5py": ("store/",),
    "cupy": ("backends/cuda/", "bench/dense"),
    "matplotlib": ("bench/scaling", "bench/power", "reporting/"),
    "numba": ("native/", "formats/packed", "backends/cpu/jit", "backends/cpu/class_sums"),
}


def modules(package):
    paths = sorted((ROOT / package).rglob("*.py"))
    assert paths, package
    return paths


def imports(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)


def test_modules_import_only_from_below():
    for path in modules("plm_cluster"):
        name = path.relative_to(ROOT / "plm_cluster").with_suffix("")
        for top, *rest in imports(path):
            if top == "plm_cluster":
                assert rest[0] == name.parts[0] or FLOOR[rest[0]] < FLOOR[name.parts[0]], (name, rest)
            if rest[:1] == ["alignment"] and top == "plm_cluster":
                assert name.parts[0] == "alignment" or name.as_posix().startswith("commands/align")
            assert name.as_posix().startswith(ONLY_IN.get(top, "")), (name, top)


def test_methods_and_models_know_nothing_of_tables_logs_options_or_checkpoints():
    for path in modules("plm_cluster/methods") + modules("plm_cluster/models"):
        imported = {rest[0] if top == "plm_cluster" else top for top, *rest in imports(path)}
        assert not imported & {"pandas", "log", "options", "run", "formats"}, path
