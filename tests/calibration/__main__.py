import contextlib
import importlib
import io
import pkgutil
import sys
import tempfile
import time
from pathlib import Path

from .row import FULL_DRAW


def modules():
    found = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    return [name for name in found if hasattr(importlib.import_module(f"{__package__}.{name}"), "rows")]


def main(n_traits=FULL_DRAW, *names):
    """Print the table as the docs have it, and fail if a row is wrong."""
    n_wrong = 0
    print("| Case | Of | Default | `--plain` |\n| --- | --- | --- | --- |")
    for name in names or modules():
        began = time.process_time()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):  # the runs' warnings
            for row in importlib.import_module(f"{__package__}.{name}").rows(int(n_traits), Path(folder)):
                plain = "" if row.plain is None else f"{row.plain:.1%}"
                verdict = "" if row.is_right else " WRONG"
                print(f"| {row.case} | {row.n:,} | {row.default:.1%} | {plain} |{verdict}", flush=True)
                n_wrong += not row.is_right
        print(f"The rows of {name} took {time.process_time() - began:.0f} s of CPU time.", file=sys.stderr)
    return int(n_wrong > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
