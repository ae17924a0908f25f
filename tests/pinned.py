"""Hold a rearrangement of the code to the tables, logs, records and ledger keys of an earlier commit.

`python -m tests.pinned COMMIT [WORD]` does a range of runs with that commit and with this tree, and shows what differs.
With WORD, only the runs whose names hold it are done.
"""

import difflib
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
TRAITS = {"genotypes": "sim/genotypes.h5", "pheno": "pheno.tsv", "mode": "cpu"}
PAIRS = TRAITS | {"chrom": "1,2", "top": 20}
PLAIN = {"genotypes": "sim/genotypes.h5", "mode": "cpu"}
RUNS = {
    "kinship": ("kinship", PLAIN | {"loco": True, "components": 3}),
    "forward": ("forward", TRAITS | {"trait": "trait,noisy,noise", "factors": "family", "covariates": "age"}),
    "forward drops": ("forward", TRAITS | {"trait": "trait", "enter": 0.05, "exit": 0.01, "steps": 12}),
    "forward ebic": ("forward", TRAITS | {"trait": "trait", "criterion": "ebic", "support": True, "residuals": True}),
    "forward permuted": ("forward", TRAITS | {"trait": "trait,noise", "permutations": 130, "permute_within": "family"}),
    "forward nested": ("forward", TRAITS | {"trait": "trait", "nest": "family", "enter": 0.01, "exit": 0.01}),
    "forward nested all": (
        "forward",
        TRAITS | {"trait": "noisy", "nest": "family", "permutations": 20, "support": True},
    ),
    "forward mixed": ("forward", TRAITS | {"trait": "trait,noisy", "kinship": "K", "residuals": True, "support": True}),
    "forward given": (
        "forward",
        TRAITS | {"trait": "trait", "condition": "m5,m90", "min_maf": 0.2, "remove": ["L003"]},
    ),
    "scan": ("scan", TRAITS | {"trait": "trait,noisy,noise", "factors": "family", "permutations": 130}),
    "scan few": ("scan", TRAITS | {"trait": "trait", "max_p": 0.01, "condition": "m5", "max_missing": 0.02}),
    "scan mixed": ("scan", TRAITS | {"trait": "trait,noise", "kinship": "K", "permutations": 20}),
    "scan loco": ("scan", TRAITS | {"trait": "trait", "kinship": "K", "loco": True}),
    "resample": ("resample", TRAITS | {"trait": "trait,noisy", "replicates": 6, "within": "family", "enter": 0.001}),
    "resample bootstrap": ("resample", TRAITS | {"trait": "trait", "replicates": 5, "bootstrap": True, "exit": 0.01}),
    "pairs": ("epistasis", PAIRS | {"trait": "trait,noisy", "factors": "family", "permutations": 5}),
    "pairs steps": ("epistasis", PAIRS | {"trait": "trait", "pair_steps": 3, "condition": "m5"}),
    "pairs mixed": ("epistasis", PAIRS | {"trait": "trait", "kinship": "K"}),
    "pairs sets": ("epistasis", TRAITS | {"trait": "trait", "set1": ["m1", "m70"], "test": "genotype-full", "top": 9}),
    "pairs classes": ("epistasis", PAIRS | {"trait": "trait", "test": "genotype-interaction", "covariates": "age"}),
    **{
        f"pairs {test}": ("epistasis", PAIRS | {"trait": "status", "test": test, "permutations": 3 * (test == "boost")})
        for test in ("boost", "logistic", "odds-ratio", "mdr", "correlation")
    },
    "pairs hsic": ("epistasis", PAIRS | {"trait": "trait", "test": "hsic"}),
    "fit": (
        "fit",
        {"genotypes": "sim/genotypes.h5", "pheno": "pheno.tsv", "trait": "trait,noisy", "marker_terms": "m5,m9"},
    ),
    "fit traits": ("fit", {"pheno": "pheno.tsv", "trait": "trait", "factors": "family", "covariates": "age"}),
    "cor traits": ("cor", {"pheno": "pheno.tsv"}),
    "cor markers": ("cor", PLAIN | {"chrom": "1"}),
    "dist": ("dist", PLAIN | {"min_maf": 0.1}),
    "align": ("align", {"reference": "sequences.fa", "queries": "sequences.fa", "mode": "cpu"}),
}
UNSPLIT = ("fit", "cor", "dist")
VARYING = ("seconds", "finished", "saved", "host_bytes", "checksums", "record_checksum")


def prepare(plm_cluster):
    plm_cluster.simulate(markers=600, samples=150, families=3, chromosomes=4, qtl=5, pairs=1, missing=0.02, out="sim")
    pheno = pd.read_csv("sim/pheno.tsv", sep="\t")
    rng = np.random.default_rng(0)
    pheno["noisy"] = (pheno["trait"] + rng.normal(size=150)).mask(rng.random(150) < 0.1)
    pheno["noise"] = rng.normal(size=150)
    pheno["age"] = rng.normal(size=150)
    pheno["status"] = (pheno["trait"] > pheno["trait"].median()).astype(int)
    pheno.to_csv("pheno.tsv", sep="\t", index=False)
    plm_cluster.kinship("sim/genotypes.h5", loco=True, mode="cpu", out="K")
    shutil.copy(ROOT / "tests/stored/parts-1/sequences.fa", ".")


def steady(value):
    """Without what differs from run to run, and with keys in order."""
    if isinstance(value, dict):
        return {key: steady(value[key]) for key in sorted(value) if key not in VARYING}
    return list(map(steady, value)) if isinstance(value, list) else value


def text_of(path):
    if path.name == "run.json":
        return json.dumps(steady(json.loads(path.read_text())), indent=1)
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes()).decode()
    if path.suffix == ".part":
        lines = [line.split("\t") for line in path.read_text().splitlines()[:-1]]
        return "\n".join(sorted(json.dumps([steady(json.loads(cell)) for cell in line]) for line in lines))
    return path.read_bytes().decode(errors="replace") if path.suffix != ".npy" else str(np.load(path).sum())


def record(word):
    """Do the runs in the current folder, and write all that they show to pinned/."""
    import plm_cluster

    with redirect_stdout(StringIO()):
        prepare(plm_cluster)
    Path("pinned").mkdir()
    for name, (command, options) in RUNS.items():
        if word not in name:
            continue
        texts = []
        ways = [("whole", {})]
        if command not in UNSPLIT:
            ways += [("parts", {"part": "1/2"}), ("parts", {"part": "2/2"}), ("parts", None)]
        if command not in (*UNSPLIT, "align"):
            ways += [("dry", {"dry_run": True})]
        for way, more in ways:
            out = Path(f"{name} {way}")
            with redirect_stdout(said := StringIO()), redirect_stderr(said):
                if more is None:
                    plm_cluster.merge(out, threads=1)
                else:
                    getattr(plm_cluster, command)(**options, **more, out=out, threads=1)
            texts += [f"== {way} {more}", said.getvalue()]
            texts += [
                f"== {path}\n{text_of(path)}" for path in sorted(out.rglob("[!.]*.*")) if ".written" not in path.parts
            ]
        text = "\n".join(texts).replace(str(Path.cwd()), "HERE")
        text = re.sub(r"(?i)done in [\d.]+ s \(.*?\), with up to [\d.]+ .B|jobs took [\d.]+ s", "TIME", text)
        Path("pinned", name).write_text(re.sub(r"[\d.]+ [kMG]B (may be used|available)", "ROOM", text))


def recorded(tree, folder, word):
    folder.mkdir(parents=True)
    environment = os.environ | {"PYTHONPATH": str(tree), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-P", __file__, "--record", word], cwd=folder, env=environment, check=True)


def compare(commit, word=""):
    earlier = Path(tempfile.gettempdir()) / f"plm-pinned-{commit}"
    if not (earlier / "done").exists():
        shutil.rmtree(earlier, ignore_errors=True)
        (earlier / "tree").mkdir(parents=True)
        subprocess.run(f"git archive {commit} | tar x -C {earlier}/tree", shell=True, check=True, cwd=ROOT)
        recorded(earlier / "tree", earlier / "runs", "")
        (earlier / "done").touch()
    with tempfile.TemporaryDirectory() as scratch:
        recorded(ROOT, Path(scratch) / "runs", word)
        paths = sorted(Path(scratch).glob("runs/pinned/*"))
        n_different = 0
        for path in paths:
            theirs = (earlier / "runs/pinned" / path.name).read_text()
            # `kinship` now says these two lines in the order of the other commands.
            theirs = re.sub(r"(Genotypes: .*\n)(Merging .*\n)", r"\2\1", theirs).splitlines()
            changes = list(difflib.unified_diff(theirs, path.read_text().splitlines(), path.name, n=1, lineterm=""))
            n_different += bool(changes)
            print(*(line[:200] + "\n" for line in changes[:16]), sep="", end="")
    print(f"{n_different} of {len(paths)} runs differ from {commit}.")
    return n_different


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        record(sys.argv[2])
    else:
        sys.exit(bool(compare(*sys.argv[1:])))
