"""Seeded trials of real processes: break a run at random moments, go on with it, and compare it with a quiet one.

`python -m tests.faults FIRST STOP [MODE]` runs a range of seeds.
"""

import json
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import plm_cluster

from .helpers import assert_same_tables, launch, plm, read_table

FAULTS = ("kill one", "kill all", "cut", "fill", "SIGTERM", "SIGUSR1", "SIGINT")
PROMPT = 30  # seconds in which a broken run must end, on a busy machine


def study(folder, mode):
    """Three runs of a second or two, with their undisturbed results."""
    n_markers = 3000 if mode == "cpu" else 150_000
    plm_cluster.simulate(markers=n_markers, samples=600, qtl=8, pairs=3, missing=0.01, quiet=True, out=folder / "sim")
    pheno = read_table(folder / "sim/pheno.tsv").eval("root = abs(trait) ** 0.5\nstatus = (trait > 0) * 1")
    pheno.to_csv(folder / "pheno.tsv", sep="\t", index=False)
    inputs = [folder / "sim/genotypes.h5", "--pheno", folder / "pheno.tsv", "--plain", "--checkpoint-interval", 0.05]
    runs = {
        "forward": ["forward", *inputs, "--trait", "trait,root", "--factors", "family", "--enter", 1, "--steps", 400],
        "linear": ["epistasis", *inputs, "--trait", "trait,root", "--top", 50, "--permutations", 3, "--pair-steps", 2],
        "boost": ["epistasis", *inputs, "--trait", "status", "--test", "boost", "--top", 50, "--permutations", 7],
    }
    for name, words in runs.items():
        assert plm(*words, "--mode", mode, "-o", folder / name).returncode == 0
    return runs


def share_done(out):
    with suppress(OSError, ValueError), next(out.glob("parts/*.checkpoint"), out).open() as file:
        return json.loads(file.readline())["done"]
    return 0


def disturb(words, out, fault, ranks, rng, is_early=False):
    """Start a run and break it. Gives its exit status, which is 0 if it finished first."""
    wanted, delay = (0, rng.uniform(0, 3)) if is_early else (rng.uniform(share_done(out), 0.7), rng.uniform(0, 0.1))
    before, settings = share_done(out), launch("-m", "plm_cluster", *words, "-o", out, ranks=ranks)
    with subprocess.Popen(**settings, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        while not is_early and job.poll() is None and share_done(out) <= max(wanted, before):
            time.sleep(0.005)
        time.sleep(delay)
        family = []
        with suppress(psutil.Error):
            family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
            workers = [own for own in family if own.cmdline()[:1] == [sys.executable]] or family
            if fault.startswith("SIG"):
                job.send_signal(getattr(signal, fault))
            elif fault == "fill":  # a limit on file size fails writes as a full disk does, and needs no root
                for worker in workers:
                    worker.rlimit(resource.RLIMIT_FSIZE, (500, 500))
            else:
                for victim in [rng.choice(workers)] if fault == "kill one" else reversed(family):
                    with suppress(psutil.NoSuchProcess):
                        victim.kill()
        try:
            text = job.communicate(timeout=PROMPT)[1]
            assert not [own for own in psutil.wait_procs(family, PROMPT)[1] if own.status() != psutil.STATUS_ZOMBIE]
        finally:
            for own in family:
                with suppress(psutil.NoSuchProcess):
                    own.kill()
    if job.returncode and not is_early and fault == "fill":
        assert job.returncode == 1 and text.count("no room on the disk") == 1 and "Traceback" not in text, text
    if job.returncode and not is_early and fault.startswith("SIG"):
        assert job.returncode == 75 and text.count("The same command continues") == 1, (job.returncode, text)
    if fault == "cut":
        for path in out.glob("parts/*.checkpoint"):
            path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])
    return job.returncode


def trial(folder, runs, seed, mode, faults=None):
    """Gives the faults that struck."""
    rng, out, struck = random.Random(seed), folder / f"trial{seed}", []
    name = rng.choice(sorted(runs))
    parts = [["--part", f"{number}/2"] for number in (1, 2)] if rng.random() < 0.3 else [[]]
    words = [*runs[name], "--mode", mode]
    for fault in faults or rng.choices(FAULTS, k=2):
        is_early = fault.startswith("kill") and rng.random() < 0.25
        if (out / "run.json").exists() or not disturb(
            [*words, *parts[0]], out, fault, rng.randint(1, 3), rng, is_early
        ):
            break
        struck.append(fault)
    for part in parts * (not (out / "run.json").exists()):
        done = plm(*words, *part, "-o", out, ranks=rng.randint(1, 2))
        assert done.returncode == 0, done.stderr
    if parts[0]:
        assert plm("merge", out).returncode == 0
    assert_same_tables(out, folder / name)
    return struck


if __name__ == "__main__":
    first, stop, mode = int(sys.argv[1]), int(sys.argv[2]), (*sys.argv, "cpu")[3]
    with tempfile.TemporaryDirectory() as scratch:
        runs, total = study(Path(scratch), mode), Counter()
        for seed in range(first, stop):
            total.update(struck := trial(Path(scratch), runs, seed, mode))
            print(f"Seed {seed}: the same tables after {struck}.", flush=True)
    print(f"All {stop - first} trials gave the undisturbed tables. Faults that struck: {dict(total)}.")
