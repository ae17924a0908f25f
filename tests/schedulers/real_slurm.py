"""`plm submit` and the scripts in jobs/ on a real Slurm. `make test-slurm` starts one, and names this file."""

import json
import os
import re
import select
import subprocess
import sys
import time

import pytest

import plm_cluster

from ..helpers import ROOT, assert_same_tables, plm, read_store, read_table

ODD = "a b'c\"d $HOME `id` %j #x,y:z\n#SBATCH --partition=closed"
PAIRS = {"factors": ["family"], "top": 20, "permutations": 3}


def slurm(*words, **settings):
    return subprocess.run([*map(str, words)], check=True, stdout=subprocess.PIPE, text=True, **settings).stdout.strip()


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, slurm("squeue", "--long")
        time.sleep(0.2)


def await_end(*ids):
    until(lambda: not slurm("squeue", "--noheader", f"--jobs={','.join(ids)}"))


def shown(job, field):
    """One value for each task."""
    return re.findall(rf"\b{field}=(\S+)", slurm("scontrol", "show", "job", job))


def write_config(folder, keys, **job):
    top, table = (
        [f"{key} = {json.dumps(value, default=str)}" for key, value in section.items()] for section in (keys, job)
    )
    (folder / "study.toml").write_text("\n".join([*top, "[job]", 'scheduler = "slurm"', *table]))
    return folder / "study.toml"


def submit(config, **settings):
    done = plm("submit", config, **settings)
    assert done.returncode == 0, done.stderr
    return re.findall(r"as job (\d+)", done.stdout)


def n_ranks(out):
    return len(json.loads((out / "run.json").read_text())["ranks"])


@pytest.fixture
def inputs(sim, tmp_path):
    yield {"genotypes": sim / "genotypes.h5", "pheno": sim / "pheno.tsv"}
    for log in [*tmp_path.rglob("jobs/*/*.log"), *tmp_path.glob("slurm-*.out")]:  # pytest shows them after a failure
        print(f"==> {log}\n{log.read_text()}")


def test_a_conversion_an_array_a_merge_and_a_part_that_failed(inputs, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    calls = folder / "calls.tsv"
    out = folder / "out"
    read_store(inputs["genotypes"])[0].iloc[:, :400].to_csv(calls, sep="\t", index_label="id", na_rep="NA")
    keys = inputs | PAIRS | {"genotypes": calls}
    plm_cluster.epistasis(**keys, out=tmp_path / "whole")
    setup = "[[ $SLURM_ARRAY_TASK_ID != 2 ]] || test -e mended"
    config = write_config(folder, keys | {"command": "epistasis", "out": out}, time="20m", array=3, gpus=1, setup=setup)
    convert, array, merge = submit(config)
    await_end(convert, array, merge)
    assert [shown(job, "TresPerNode") != [] for job in (convert, array, merge)] == [False, True, False]
    assert shown(merge, "ExitCode") == ["2:0"]

    (folder / "mended").touch()
    array, merge = submit(config)
    await_end(array, merge)
    assert {path.name for path in out.glob("jobs/2/*.log")} == {"part-2.log", "merge.log"}
    assert_same_tables(out, tmp_path / "whole")


def test_a_submission_from_an_allocation_at_a_site_with_its_own_defaults(inputs, tmp_path):
    variables = {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_CPU": "100", "SBATCH_PARTITION": "gone", "SBATCH_EXPORT": "NONE"}
    (tmp_path / "sitecustomize.py").write_text("import os; open(f'set-up-{os.getenv(\"PMI_RANK\")}', 'w').close()")
    keys = inputs | {"command": "forward", "steps": 1, "out": tmp_path / "out"}
    setup = f"export PYTHONPATH={tmp_path}:{ROOT}"
    config = write_config(tmp_path, keys, time="20m", nodes=2, memory="4G", queue="all", setup=setup)
    await_end(*submit(config, env=variables, cwd=tmp_path))
    assert n_ranks(tmp_path / "out") == 2
    assert (tmp_path / "set-up-1").exists()


def test_a_shell_that_srun_started_for_several_tasks(tmp_path):
    """What is typed there runs alone, unless it has a launcher of its own."""
    doctor = f"{sys.executable} -m plm_cluster doctor"
    commands = [doctor, f"srun --overlap --mpi=pmi2 -n 2 {doctor}", f"mpiexec -launcher fork -n 3 {doctor}"]
    typed = "; ".join(f"{command} </dev/null >>printed 2>&1" for command in commands)
    keyboard, terminal = os.openpty()
    shell = ["srun", "-n", "4", "--pty", "bash", "--norc"]
    with subprocess.Popen(shell, stdin=terminal, stdout=terminal, cwd=tmp_path):
        until(lambda: select.select([keyboard], [], [], 0)[0])  # the prompt
        os.write(keyboard, f"{typed}; exit\n".encode())
    printed = (tmp_path / "printed").read_text()
    assert re.findall(r"Ranks: (\d)", printed) == ["1", "2", "3"], printed


def test_slurm_warns_of_the_time_limit(inputs, tmp_path):
    """Slurm looks at the clock twice a minute. The first start waits for that, and the second has time to spare."""
    setup = [
        "if [[ ! $SLURM_RESTART_COUNT ]]; then",
        "  until [[ $plm_warned ]]; do sleep 0.2; done",
        "  scontrol update job=$SLURM_JOB_ID TimeLimit=30",
        "fi",
    ]
    keys = inputs | {"command": "forward", "trait": "trait", "out": "out"}
    (job,) = submit(write_config(tmp_path, keys, time="5m", warning="299s", setup=setup))
    await_end(job)
    assert (shown(job, "JobState"), shown(job, "Restarts")) == (["COMPLETED"], ["1"])
    assert n_ranks(tmp_path / "out") == 1


def test_ranks_on_two_nodes_are_signalled_requeued_and_merged(inputs, tmp_path):
    keys = inputs | PAIRS | {"permutations": 300, "checkpoint_interval": 0.1}
    out = tmp_path / "out"
    plm_cluster.epistasis(**keys, out=tmp_path / "whole")
    array, merge = submit(
        write_config(tmp_path, keys | {"command": "epistasis", "out": out}, time="20m", array=2, nodes=2)
    )
    until((out / "parts/2-of-2.previous").exists)  # the first checkpoint has no work in it
    slurm("scancel", "--batch", "--signal=USR1", f"{array}_2")
    await_end(array, merge)
    assert [shown(f"{array}_{part}", "Restarts") for part in (1, 2)] == [["0"], ["1"]]
    log = (out / "jobs/1/part-2.log").read_text()
    assert re.search(r"2 ranks.*Stopped.*back into the queue.*2 ranks.*Continuing", log, re.DOTALL)
    assert_same_tables(out, tmp_path / "whole")


def test_a_cancelled_part_stays_so_until_it_is_submitted_again(inputs, tmp_path):
    keys = inputs | PAIRS | {"command": "epistasis", "out": "out", "chrom": ["1"]}
    config = write_config(tmp_path, keys, time="20m", array=2, setup="until [[ -e go ]]; do sleep 0.2; done")
    first, first_merge = submit(config)
    assert submit(config) == []
    until(lambda: (tmp_path / "out/jobs/1/part-1.log").exists())
    slurm("scancel", f"{first}_1")
    await_end(f"{first}_1")
    second, merge = submit(config)
    assert shown(second, "ArrayTaskId") == ["1"]
    assert shown(first_merge, "JobState") == ["CANCELLED"]
    assert re.findall(r"afterany:(\d+)", *shown(merge, "Dependency")) == [first, second]
    (tmp_path / "go").touch()
    await_end(first, second, merge)
    assert len(read_table(tmp_path / "out/pairs.tsv")) == 20


def sbatch(folder, *words):
    words = [ROOT / "jobs" / word if str(word).endswith(".slurm") else word for word in words]
    return slurm("sbatch", "--parsable", "--cpus-per-task=1", *words, cwd=folder)


def test_the_ready_scripts(inputs, tmp_path):
    ids = []
    for command, keys, words in (
        ("forward", {"factors": ["family"]}, ["--ntasks-per-node=1", "forward.slurm", "study.toml"]),
        ("epistasis", PAIRS, ["--array=1-2", "epistasis-array.slurm", "study.toml", 2]),
    ):
        (folder := tmp_path / command).mkdir()
        getattr(plm_cluster, command)(**inputs, **keys, out=folder / "whole")
        write_config(folder, inputs | keys | {"command": command, "out": "out"})
        ids.append(sbatch(folder, *words))
    await_end(*ids, sbatch(folder, f"--dependency=afterany:{ids[-1]}", "merge.slurm", "out"))
    for command in ("forward", "epistasis"):
        assert_same_tables(tmp_path / command / "out", tmp_path / command / "whole")
    assert n_ranks(tmp_path / "forward/out") == 2


def test_the_scaling_script(tmp_path):
    small = ["--markers=2000", "--samples=200", "--sample-counts=100", "--steps=2"]
    await_end(job := sbatch(tmp_path, "--nodes=1", "--ntasks-per-node=2", "scaling.slurm", tmp_path, *small))
    assert shown(job, "ExitCode") == ["0:0"], (tmp_path / f"slurm-{job}.out").read_text()
    assert set(read_table(tmp_path / f"scaling-{job}/scaling.tsv")["ranks"]) == {1, 2}
