"""`plm submit`: the [job] table, and its scripts run under bash on mock clusters. `make test-slurm` has a real one."""

import json
import os
import re
import shutil
import signal
import tomllib

import pytest

from plm_cluster import InputError
from plm_cluster.options.config import read_job

from .helpers import ROOT, read_store, read_table
from .schedulers.mock import COMMANDS, Cluster, plm, program

ODD = "a b'c\"d $HOME `id` $(id) %j #x,y:z;*é\n#$ -q closed\n#PBS -q closed\n#SBATCH --partition=closed\n"
every_scheduler = pytest.mark.parametrize("cluster", COMMANDS, indirect=True)


def only(*kinds):
    return pytest.mark.parametrize("cluster", kinds, indirect=True)


@pytest.fixture
def cluster(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cluster(getattr(request, "param", "slurm"), tmp_path / "queue", monkeypatch)


@pytest.fixture
def config(cluster, sim, tmp_path):
    """Writes a config whose [job] table has these keys."""

    def write(*lines, folder=tmp_path, genotypes=sim / "genotypes.h5", **job):
        keys = {"command": "forward", "genotypes": str(genotypes), "pheno": str(sim / "pheno.tsv"), "out": "out"}
        keys |= {"factors": ["family"], "steps": 2, "enter": 1, "mode": "auto"}
        job = {"scheduler": cluster.kind, "time": "1h"} | job
        top, table = (
            [f"{key} = {json.dumps(value)}" for key, value in section.items() if value is not None]
            for section in (keys, job)
        )
        (folder / "study.toml").write_text("\n".join([*top, "[job]", *table, *lines]))
        return folder / "study.toml"

    return write


def write_calls(sim, path, markers=40):
    read_store(sim / "genotypes.h5")[0].iloc[:, :markers].to_csv(path, sep="\t", index_label="id", na_rep="NA")
    return path


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("02:00:00", 7200), ('"36:00:01"', 129601), ('"1-12:00:00"', 129600), ('"1d 12h"', 129600), ('"90m"', 5400)],
)
def test_times(config, text, seconds):
    assert read_job(config(f"time = {text}", time=None)).time == seconds


@pytest.mark.parametrize("command", ["run", "submit"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gpu = 1", r'study.toml: \[job\] has no key "gpu". Did you mean "gpus"'),
        ("seed = 1", r"Move it above \[job\]"),
        ('nodes = "two"', r"\[job\] nodes must be a whole number"),
        ("gpus = true", "gpus must be a whole number"),
        ("warning = 90", "warning must be a time with its units"),
        ('warning = "2:00"', "warning must be a time with its units"),
        ('warning = "1h"', "Make it less than time"),
        ("memory = 64000000", "memory must be a size with its unit"),
        ('account = "a\\n#SBATCH --nodes=9"', "account must be a name"),
        ('queue = "a b"', "queue must be a name"),
        ("setup = [1]", "setup must be text, or a list of lines"),
        ('launcher = "a\\nb"', "launcher must be one line"),
    ],
)
def test_a_wrong_table_is_refused(config, command, line, message):
    with pytest.raises(InputError, match=message):
        plm(command, config(line))


@pytest.mark.parametrize(
    ("job", "words", "message"),
    [
        ({"time": None}, (), "with a time limit"),
        ({}, ("--pheno", "nowhere.tsv"), "nowhere.tsv cannot be read"),
        ({}, ("--genotypes", "nowhere.bed"), "nowhere.bed cannot be read"),
        ({}, ("--trait", "trai"), 'Did you mean "trait"'),
        ({}, ("--part", "1/2"), "set array"),
        ({}, ("-o", "back\\slash"), "has a backslash"),
        ({}, ("-o", "latin\udce9"), "not UTF-8"),
        ({"setup": 'echo "open'}, (), "not valid bash"),
        ({"setup": "#$ -V"}, (), "Move it to the key directives"),
        ({"directives": "qos=long"}, (), "Give an option of sbatch or qsub"),
        ({"launcher": "mpirun -n {total_rank}"}, (), 'Did you mean "total_ranks"'),
        ({"scheduler": "sge", "cpus": 2}, (), "qconf -spl"),
        ({"scheduler": "sge", "gpus": 1}, (), "own name for GPUs"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(config, cluster, tmp_path, job, words, message):
    with pytest.raises(InputError, match=message):
        plm("submit", config(**job), *words)
    assert not cluster.left()
    assert {path.name for path in tmp_path.iterdir()} == {"queue", "study.toml"}


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "scan", "pheno": "traits.csv", "trait": "status"},
        {"command": "resample", "pheno": "traits.csv", "trait": "status"},
        {"command": "epistasis", "pheno": "traits.csv", "trait": "status", "condition": ["m1", "m9"]},
        {"command": "predict", "pheno": "traits.csv", "trait": "trait", "covariate_file": "f.csv", "fold_by": "family"},
        {"command": "predict", "effects": "earlier"},
        {"command": "loci", "run": "earlier"},
    ],
    ids=lambda keys: f"{keys['command']} with {list(keys)[-1]}",
)
def test_what_a_run_would_take_is_submitted(cluster, sim, tmp_path, keys):
    table = read_table(sim / "pheno.tsv")
    table[["id", "family"]].to_csv("f.csv", index=False)
    table["status"] = (table["trait"] > 0).map({True: "case", False: "control"})
    table.drop(columns="family").to_csv("traits.csv", index=False)
    keys = {"genotypes": str(sim / "genotypes.h5"), "out": "out"} | keys
    if "earlier" in keys.values():
        plm("predict", keys["genotypes"], "--pheno=traits.csv", "--trait=trait", "--chrom=1", "--mode=cpu", "-oearlier")
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    (tmp_path / "study.toml").write_text("\n".join([*lines, "[job]", 'time = "1h"']))
    plm("submit", tmp_path / "study.toml")
    assert len(cluster.left()) == 1


def test_the_scheduler_is_found_on_the_path(config, cluster, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(cluster.folder))
    plm("submit", path := config(scheduler=None), "--dry-run")
    assert "#SBATCH" in capsys.readouterr().out
    program(cluster.folder / "qconf", "")
    with pytest.raises(InputError, match='commands of "slurm", "sge"'):
        plm("submit", path)
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(InputError, match="No scheduler"):
        plm("submit", path)
    with pytest.raises(InputError, match="sbatch cannot be run"):
        plm("submit", config())


@pytest.mark.parametrize(
    ("cluster", "directives", "run", "merge", "launchers"),
    [
        (
            "slurm",
            ["#SBATCH --qos=long"],
            "--account=lab --partition=gpu --array=1-4 --nodes=2 --ntasks-per-node=2 --gpus-per-node=2 "
            "--cpus-per-task=3 --mem=6144M --time=26:00:00 --signal=B:USR1@300 --open-mode=append --requeue --qos=long",
            "--account=lab --partition=cpu --nodes=1 --ntasks-per-node=1 --cpus-per-task=3 --mem=6144M "
            "--time=26:00:00 --open-mode=append --qos=long",
            [f"srun --mpi={mpi} --kill-on-bad-exit --cpus-per-task=3 /" for mpi in ("pmix", "pmi2")],
        ),
        (
            "pbs",
            ["-P wheat"],
            "-A lab -q gpu -S /bin/bash -j oe -o /dev/null -J 1-4 -r y "
            "-l select=2:ncpus=6:mpiprocs=2:ompthreads=3:ngpus=2:mem=6144mb -l place=scatter -l walltime=26:00:00 "
            "-P wheat",
            "-A lab -q cpu -S /bin/bash -j oe -o /dev/null -l select=1:ncpus=3:mpiprocs=1:ompthreads=3:mem=6144mb "
            "-l walltime=26:00:00 -P wheat",
            ["mpiexec -n 4 --map-by ppr:2:node --bind-to none /", "mpiexec -n 4 -ppn 2 -genvlist "],
        ),
        (
            "sge",
            ["-pe mpi {total_cpus}", "-l gpu={gpus}", "-P wheat"],
            "-A lab -q gpu -S /bin/bash -j y -o /dev/null -t 1-4 -r y -l h_rt=26:00:00 -l mem_free=1024M "
            "-pe mpi 12 -l gpu=2 -P wheat",
            "-A lab -q cpu -S /bin/bash -j y -o /dev/null -l h_rt=26:00:00 -l mem_free=6144M -P wheat",
            ["mpiexec -n 4 --map-by ppr:2:node --bind-to none /", "mpiexec -n 4 -ppn 2 -genvlist "],
        ),
    ],
    indirect=["cluster"],
    ids=COMMANDS,
)
def test_the_request_and_its_dry_run(config, cluster, tmp_path, capsys, directives, run, merge, launchers):
    sizes = {"nodes": 2, "gpus": 2, "cpus": 3, "memory": "6G", "time": "1d2h", "array": 4}
    path = config(**sizes, account="lab", queue="gpu", cpu_queue="cpu", directives=directives)
    plm("submit", path, "--dry-run")
    shown = capsys.readouterr().out
    assert not cluster.left()
    assert not (tmp_path / "out").exists()
    plm("submit", path)
    for number, expected in ((101, run), (102, merge)):
        script = cluster.job(number)["script"]
        assert " ".join(re.findall(r"^#(?:SBATCH|PBS|\$) (.*)", script, re.MULTILINE)[1:]) == expected
        assert script in shown
    for index, (library, launcher) in enumerate(zip(("Open MPI 4.1", "MPICH 4.3"), launchers, strict=True), 1):
        cluster.run(101, index, MOCK_MPI=library)
        log = cluster.folder / "output" if cluster.kind == "slurm" else tmp_path / f"out/jobs/1/part-{index}.log"
        assert launcher in log.read_text()


@only("slurm")
@pytest.mark.parametrize(("library", "flag"), [("Intel MPI 2021.16", "pmi2"), ("Cray MPICH 3.4", "cray_shasta")])
def test_srun_suits_the_vendors_libraries(config, cluster, library, flag):
    plm("submit", config(nodes=2))
    cluster.run(101, MOCK_MPI=library)
    assert f"srun --mpi={flag} " in (cluster.folder / "output").read_text()


@pytest.mark.parametrize(("setup", "is_kept_out"), [("true", True), ("export CUDA_VISIBLE_DEVICES=2,3", False)])
def test_only_gpus_that_the_user_names_reach_the_other_nodes(config, capsys, setup, is_kept_out):
    plm("submit", config(scheduler="pbs", nodes=2, setup=setup), "--dry-run")
    assert ("-genvlist" in capsys.readouterr().out) == is_kept_out


def test_slurm_gets_no_variable_that_would_overrule_the_script(config, monkeypatch):
    class Submitted(Exception):
        pass

    def run_command(_command, environment):
        raise Submitted(environment)

    kept = {"SBATCH_ACCOUNT": "site", "SBATCH_EXPORT": "NONE", "SLURM_CONF": "a", "PMIX_MCA_gds": "hash"}
    overruling = {"SBATCH_PARTITION": "debug", "SBATCH_QOS": "short", "SBATCH_MEM_PER_CPU": "1G"}
    of_allocation = {"SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "100", "CUDA_VISIBLE_DEVICES": "0"}
    for name, value in (kept | overruling | of_allocation).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("plm_cluster.schedulers.base.run_command", run_command)
    with pytest.raises(Submitted) as submitted:
        plm("submit", config(scheduler="slurm", queue="gpu", memory="4G", directives="--qos=long"))
    (environment,) = submitted.value.args
    assert environment.keys() & (kept | overruling | of_allocation) == kept.keys()


@pytest.mark.parametrize(
    ("scheduler", "directive", "ours"),
    [
        ("slurm", "--gres=gpu:a100:{gpus}", "--gpus-per-node"),
        ("pbs", "-l select=1:ngpus={gpus}:model=a100", "mpiprocs"),
    ],
)
def test_a_sites_own_request_for_gpus_replaces_ours(config, capsys, scheduler, directive, ours):
    plm("submit", config(scheduler=scheduler, gpus=2, array=2, directives=directive), "--dry-run")
    _, run, merge = capsys.readouterr().out.split("#!/bin/bash")
    assert directive.format(gpus=2) in run
    assert ours not in run
    assert "a100" not in merge


@every_scheduler
def test_a_conversion_an_array_and_a_merge_in_odd_folders(config, cluster, sim, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    calls = write_calls(sim, folder / f"{ODD}.tsv")
    out = folder / ODD
    path = config(folder=folder, genotypes=calls, array=2, setup="touch set-up")
    plm("run", path, "-o", "whole", "--steps", 3)
    plm("submit", path, "-o", out, "--steps", 3)
    path.write_text("Queued jobs do not read this.")
    assert cluster.left() == {101: [None], 102: [1, 2], 103: [None]}
    assert (cluster.waits_for(102), cluster.waits_for(103)) == ([101], [101, 102])
    for task in ((101,), (102, 2), (102, 1), (103,)):
        cluster.replay(*task)
    assert (out / "steps.tsv").read_text() == (tmp_path / "whole/steps.tsv").read_text()
    assert (folder / "set-up").exists()
    if cluster.kind == "slurm":
        assert f"--output={str(out).replace('%', '%%')}/jobs/1/part-%a.log" in cluster.job(102)["directives"]
    else:
        assert (out / "jobs/1/part-2.log").read_text() == "plm has started\n"


@every_scheduler
def test_only_the_missing_parts_are_submitted_again(config, cluster, capsys):
    plm("submit", path := config(array=5))
    plm("submit", path)
    assert "nothing to submit" in capsys.readouterr().out
    for changed, words in (
        ("steps", [path, "--steps", 9]),
        ("array", [config(array=6, folder=cluster.folder), "-o", "out"]),
    ):
        with pytest.raises(InputError, match=f"differ from this run in {changed}. .* or cancel them: .*101.*102"):
            plm("submit", *words)
    cluster.replay(101, 1)
    cluster.update(101, left=[4])  # the others have failed

    plm("submit", config(array=5, time="2h"))
    assert "1 done, 1 queued or running" in capsys.readouterr().out
    assert list(cluster.left()) == [101, 103, 104]
    assert cluster.waits_for(104) == [101, 103]
    parts = []
    for index in cluster.left()[103][:2]:
        cluster.replay(103, index)
        parts.append(cluster.arguments()[-1])
    assert parts == ["2/5", "3/5"]

    cluster.update(101, left=[])
    plm("submit", path)
    assert cluster.waits_for(106) == [103, 105]
    cluster.run(105, *cluster.left()[105])
    assert cluster.arguments()[-1] == "4/5"


def test_a_conversion_is_not_repeated_unless_its_file_changes(config, cluster, sim, tmp_path):
    plm("submit", path := config(genotypes=write_calls(sim, tmp_path / "calls.tsv"), array=2))
    cluster.update(102, left=[])
    plm("submit", path)
    assert cluster.waits_for(104) == [101]
    cluster.replay(101)
    cluster.replay(104, 1)
    cluster.update(104, left=[])
    plm("submit", path)
    assert cluster.left() == {106: [2], 107: [None]}

    cluster.update(106, left=[])
    cluster.update(107, left=[])
    write_calls(sim, tmp_path / "calls.tsv", markers=30)
    with pytest.raises(InputError, match=r"GENOTYPES .* differs from .*jobs/genotypes-"):
        plm("submit", path)
    plm("submit", path, "--overwrite")
    for job in (108, 109, 110):
        cluster.update(job, left=[])
    plm("submit", path, "--overwrite")  # the part that is done is still of the old genotypes
    for task in ((111,), (112, 1), (112, 2), (113,)):
        cluster.replay(*task)
    assert json.loads((tmp_path / "out/run.json").read_text())["n_markers"] == 30
    assert len(list(tmp_path.glob("out/jobs/*.h5"))) == 2


@only("slurm", "pbs")
def test_a_refusal_leaves_no_jobs(config, cluster):
    with pytest.raises(InputError, match=r"failed with status 1: .*that queue is closed\nThe script is .*merge\.sh"):
        plm("submit", config(array=2, cpu_queue="closed"))
    assert cluster.job(101)["left"] == []
    plm("submit", config(array=2))
    assert list(cluster.left()) == [102, 103]


@every_scheduler
@pytest.mark.parametrize("array", [None, 3])
def test_a_warned_job_goes_back_into_the_queue_but_not_for_ever(config, cluster, array):
    plm("submit", path := config(array=array, requeues=1))
    task = 101, array and 2
    cluster.run(*task, signals=[signal.SIGUSR1], MOCK_STOPS=75)
    first = cluster.arguments()
    if cluster.kind == "pbs":
        task = max(cluster.left()), None
        assert task[0] == (103 if array else 102)
    elif cluster.kind == "slurm":
        assert (cluster.folder / "requeued").read_text() == ("requeue 101_2" if array else "requeue 101")
    before = cluster.left()
    plm("submit", path)
    assert cluster.left() == before
    assert task[1] in before[task[0]]

    assert cluster.run(*task, signals=[signal.SIGUSR1], MOCK_STOPS=138) == 75
    assert cluster.arguments() == first
    assert sum(map(len, cluster.left().values())) == sum(map(len, before.values())) - 1


@pytest.mark.parametrize(
    ("signals", "env", "status"),
    [
        ([signal.SIGTERM], {"MOCK_STOPS": 75}, 75),
        ([signal.SIGUSR1], {"MOCK_STOPS": 0}, 0),
        ([], {"MOCK_STATUS": 2}, 2),
        ([], {"MOCK_STATUS": 75}, 75),
    ],
)
def test_a_cancelled_finished_or_failed_job_is_not_requeued(config, cluster, signals, env, status):
    plm("submit", config())
    assert cluster.run(101, signals=signals, **env) == status
    assert not cluster.left()


@pytest.mark.parametrize(
    ("setup", "left"), [("false", {}), ("kill -USR1 $$", {101: [None]}), ("kill -USR1 $$; kill -TERM $$", {})]
)
def test_plm_is_not_started_after_a_failure_or_a_signal_in_the_setup(config, cluster, setup, left):
    plm("submit", config(setup=setup))
    cluster.run(101)
    assert (cluster.arguments(), cluster.left()) == (None, left)


@only("pbs")
def test_a_timer_stops_a_part_and_the_merge_waits_for_its_successor(config, cluster, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    plm("submit", path := config(folder=folder, array=2, time="2s", warning="1s"))
    cluster.run(101, 1, MOCK_STOPS=75)
    cluster.update(101, left=[])
    cluster.run(102)
    assert cluster.arguments() is None
    assert (cluster.left(), cluster.waits_for(104)) == ({103: [None], 104: [None]}, [103])
    plm("submit", path)
    assert (list(cluster.left()), cluster.waits_for(106)) == ([103, 105, 106], [103, 105])
    for number, last in ((103, "1/2"), (105, "2/2"), (106, "--threads=1")):
        cluster.run(number)
        assert cluster.arguments()[-1] == last


@only("sge")
def test_a_job_in_an_error_state_is_reported(config, cluster):
    plm("submit", config())
    cluster.update(101, state="Eqw")
    with pytest.raises(InputError, match="qstat -j 101"):
        plm("submit", config())


def test_the_configs_work(cluster, tmp_path):
    configs = shutil.copytree(ROOT / "configs", tmp_path / "configs")
    for name, words in (("simulate-cases", ["--markers", 200, "--samples", 200]), ("convert", [])):
        with (configs / f"{name}.toml").open("a") as file:
            file.write('[job]\nscheduler = "slurm"\ntime = "5m"\n')
        plm("submit", configs / f"{name}.toml", *words)
        cluster.replay(*cluster.left())
        with pytest.raises(InputError, match="add --overwrite"):
            plm("submit", configs / f"{name}.toml")
    assert read_store(tmp_path / "demo/tiny.h5")[0].shape == (6, 4)
    plm("run", configs / "case-control.toml", "--dry-run")
    with pytest.raises(InputError, match="holds no finished run"):
        plm("submit", configs / "array.toml", "--genotypes", configs / "tiny-calls.tsv", "--condition", tmp_path)
    plm("submit", configs / "array.toml")
    assert cluster.left() == {103: list(range(1, 17)), 104: [None]}


def test_the_ready_scripts_are_what_submit_writes(config, capsys):
    def logic(script):
        """But for comments, and the lines with the user's own names and paths."""
        theirs = re.compile(r"$|# |#SBATCH --job-name=|cd |plm=|plm_arguments=")
        return [line for line in script.split("\n") if not theirs.match(line)]

    def written(**job):
        plm("submit", config(**job), "--dry-run")
        return ["#!/bin/bash" + script for script in capsys.readouterr().out.split("#!/bin/bash")[1:]]

    ready = {path.stem: path.read_text() for path in (ROOT / "jobs").iterdir()}
    (forward,) = written(nodes=2, gpus=4, cpus=8, time="30m")
    array, merge = written(**tomllib.loads((ROOT / "configs/array.toml").read_text())["job"])
    for name, script in (("forward", forward), ("epistasis-array", array), ("merge", merge)):
        assert logic(ready.pop(name)) == logic(script), name
    assert re.search(r"^case .*^esac", forward, re.MULTILINE | re.DOTALL)[0] in ready.pop("scaling")
    assert not ready
