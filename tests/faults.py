"""Seeded trials of real processes: break a run at random moments, go on with it, and compare it with a quiet one.

`python -m tests.faults FIRST STOP [MODE]` runs a range of seeds. The seeds take the `RUNS` in turn.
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
from typing import NamedTuple

import pandas as pd
import psutil

import plm_cluster

from .helpers import launch, plm, read_table

FAULTS = ("kill one", "kill all", "cut", "fill", "SIGTERM", "SIGUSR1", "SIGINT")
PROMPT = 30  # seconds in which a broken run must end, on a busy machine
STOPPED = 75  # the exit status of a run that has saved its work and can be continued
NO_MATRIX = {"PLM_NO_MATRIX": "1"}


class Run(NamedTuple):
    """A command of a second or two. `models` are those that run.json must name, where the options leave them open."""

    design: str  # of the simulated samples
    words: str
    models: set[str] | None = None
    env: dict[str, str] | None = None

    @property
    def tolerance(self):
        """Results agree less closely where variances are fitted or a solver iterates."""
        return 1e-6 if self.models and self.models != {"linear"} else 1e-9


RUNS = {
    "mixed": Run("related", "forward --trait trait,root --enter 1 --steps 12", {"mixed"}),
    "logistic": Run("nam", "forward --trait status --factors family --enter 1 --steps 12", {"logistic"}),
    "no matrix": Run("related", "forward --trait trait --enter 1 --steps 3", {"mixed"}, NO_MATRIX),
    "pairs": Run("nam", "epistasis --trait trait --factors family --top 50 --permutations 3 --pair-steps 2"),
    "plain forward": Run("nam", "forward --plain --trait trait,root --factors family --enter 1 --steps 400"),
    "plain boost": Run("nam", "epistasis --plain --trait status --test boost --top 50 --permutations 7"),
    "logistic mixed": Run("related", "forward --trait status --enter 1 --steps 4", {"logistic-mixed"}),
    "scan": Run("nam", "scan --trait trait,root --factors family --permutations 1000", {"linear"}),
    "resample": Run("related", "resample --trait trait --replicates 8 --enter 0.01 --steps 8", {"mixed"}),
    "plain pairs": Run("nam", "epistasis --plain --trait trait,root --top 50 --permutations 3 --pair-steps 2"),
}


class Study:
    """The simulated inputs, and each run's undisturbed result. Both are made when a trial first needs them."""

    def __init__(self, folder, mode):
        self.folder = folder
        self._mode = mode

    def words(self, run):
        inputs = self._simulated(run.design)
        files = [inputs / "genotypes.h5", "--pheno", inputs / "traits.tsv"]
        command, *options = run.words.split()
        return [command, *files, *options, "--checkpoint-interval", 0.05, "--mode", self._mode]

    def undisturbed(self, name):
        run = RUNS[name]
        out = self.folder / name
        if not out.exists():
            assert_succeeds(plm(*self.words(run), "-o", out, env=run.env))
            traits = json.loads((out / "run.json").read_text())["traits"]
            assert not run.models or {record["model"] for record in traits.values()} == run.models
        return out

    def _simulated(self, design):
        out = self.folder / design
        if not out.exists():
            n_markers = 3000 if self._mode == "cpu" else 150_000
            effects = {"qtl": 8, "pairs": 3}
            plm_cluster.simulate(
                design=design, markers=n_markers, samples=600, **effects, missing=0.01, quiet=True, out=out
            )
            traits = read_table(out / "pheno.tsv")
            traits["root"] = (traits["trait"] - traits["trait"].min()) ** 0.5
            traits["status"] = (traits["trait"] > traits["trait"].median()).astype(int)
            traits.to_csv(out / "traits.tsv", sep="\t", index=False)
        return out


def assert_succeeds(done):
    assert done.returncode == 0, done.stderr


def share_done(out):
    """As the run's checkpoint has it."""
    for path in out.glob("parts/*.checkpoint"):
        with suppress(OSError, ValueError), path.open() as file:
            return json.loads(file.readline())["done"]
    return 0


def wait_for_moment(job, out, done_before, is_early, rng):
    """An early moment may be in the start. Any other comes after a new checkpoint, at a random share of the work."""
    if is_early:
        time.sleep(rng.uniform(0, 3))
        return
    wanted = max(rng.uniform(done_before, 0.7), done_before)
    while job.poll() is None and share_done(out) <= wanted:
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.1))


def processes_of(job):
    """The launcher, if there is one, and all that it has started."""
    with suppress(psutil.Error):
        first = psutil.Process(job.pid)
        return [first, *first.children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def strike(job, processes, fault, rng):
    ranks = [process for process in processes if process.cmdline()[:1] == [sys.executable]] or processes
    if fault.startswith("SIG"):
        job.send_signal(getattr(signal, fault))
    elif fault == "fill":  # a limit on file size fails writes as a full disk does, and needs no root
        for rank in ranks:
            rank.rlimit(resource.RLIMIT_FSIZE, (500, 500))
    elif fault == "kill one" and ranks:
        kill([rng.choice(ranks)])
    else:
        kill(reversed(processes))


def errors_at_end(job, processes):
    """What the job wrote to stderr. It must end promptly, and leave no process behind."""
    try:
        _, errors = job.communicate(timeout=PROMPT)
        _, left = psutil.wait_procs(processes, PROMPT)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    finally:
        kill(processes)
    return errors


def check_message(fault, status, errors):
    """A run that could say why it ended has said so, once."""
    if fault == "fill":
        assert status == 1, errors
        assert errors.count("no room on the disk") == 1, errors
        assert "Traceback" not in errors, errors
    if fault.startswith("SIG"):
        assert status == STOPPED, errors
        assert errors.count("The same command continues") == 1, errors


def cut_checkpoints(out, rng):
    for path in out.glob("parts/*.checkpoint"):
        n_kept = rng.randrange(path.stat().st_size)
        path.write_bytes(path.read_bytes()[:n_kept])


def disturb(words, env, out, fault, rng):
    """Start a run and break it. Gives whether the fault struck, since the run may finish first."""
    is_early = fault.startswith("kill") and rng.random() < 0.25
    settings = launch("-m", "plm_cluster", *words, "-o", out, ranks=rng.randint(1, 3), env=env)
    done_before = share_done(out)
    with subprocess.Popen(**settings, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        wait_for_moment(job, out, done_before, is_early, rng)
        processes = processes_of(job)
        with suppress(psutil.Error):
            strike(job, processes, fault, rng)
        errors = errors_at_end(job, processes)
    if job.returncode:
        check_message(fault, job.returncode, errors)
    if fault == "cut":
        cut_checkpoints(out, rng)
    return job.returncode != 0


def assert_same_tables(folder, wanted, tolerance):
    for name in {path.name for path in [*folder.glob("*.tsv"), *wanted.glob("*.tsv")]}:
        table = read_table(folder / name)
        pd.testing.assert_frame_equal(table, read_table(wanted / name), rtol=tolerance, atol=tolerance / 1000)


def trial(study, name, seed):
    """Break a run, or the first of its two parts, up to twice. Gives the faults that struck."""
    rng = random.Random(seed)
    run = RUNS[name]
    words = study.words(run)
    out = study.folder / f"trial{seed}"
    record = out / "run.json"
    is_split = rng.random() < 0.3
    jobs = [[*words, "--part", f"{number}/2"] for number in (1, 2)] if is_split else [words]

    struck = []
    for fault in rng.choices(FAULTS, k=2):
        if record.exists() or not disturb(jobs[0], run.env, out, fault, rng):
            break
        struck.append(fault)
    if not record.exists():
        for job in jobs:
            assert_succeeds(plm(*job, "-o", out, ranks=rng.randint(1, 2), env=run.env))
    if is_split:
        assert_succeeds(plm("merge", out, env=run.env))
    assert_same_tables(out, study.undisturbed(name), run.tolerance)
    return struck


def main(first, stop, mode="cpu"):
    seeds = range(int(first), int(stop))
    n_struck = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(Path(scratch), mode)
        for seed in seeds:
            name = list(RUNS)[seed % len(RUNS)]
            started = time.perf_counter()
            struck = trial(study, name, seed)
            n_struck.update(struck)
            seconds = time.perf_counter() - started
            print(f"Seed {seed}, {name}: the same tables after {struck}, in {seconds:.0f} s.", flush=True)
    print(f"All {len(seeds)} trials gave the undisturbed tables. Faults that struck: {dict(n_struck)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
