"""A mock cluster, which runs the submitted scripts under bash.

Their plm is a stand-in that notes its arguments. `replay` gives those to the real one in this process, which is quick.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from plm_cluster.cli.commands import plm as group

COMMANDS = {
    "slurm": "sbatch squeue scancel scontrol",
    "pbs": "qsub qselect qdel pbs_rstat",
    "sge": "qsub qstat qdel qconf",
}
PYTHON = """\
shift 3
if [[ $1 == doctor ]]; then echo "MPI library: ${MOCK_MPI:-MPICH}"; exit; fi
[[ $MOCK_STOPS ]] && trap 'kill $!; exit $MOCK_STOPS' USR1 && { sleep 20 & }
printf '%s\\0' "$@" >"$MOCK_QUEUE/arguments"
echo plm has started
wait
exit ${MOCK_STATUS:-0}
"""


def plm(*words):
    group.main([*map(str, words)], "plm", standalone_mode=False)


def program(path, text):
    path.write_text(f"#!/bin/bash\n{text}")
    path.chmod(0o755)


class Cluster:
    def __init__(self, kind, folder, monkeypatch):
        self.kind, self.folder = kind, folder
        folder.mkdir()
        mock = [sys.executable, "-IS", str(Path(__file__).with_name("mock_commands.py")), str(folder), kind]
        for command in COMMANDS[kind].split():
            program(folder / command, f'exec {shlex.join(mock)} {command} "$@"')
        for launcher in ("srun", "mpiexec"):
            program(folder / launcher, f'echo {launcher} "$@"')
        program(folder / "python", PYTHON)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        monkeypatch.setenv("MOCK_QUEUE", str(folder))
        monkeypatch.setattr(sys, "executable", str(folder / "python"))

    def job(self, number):
        return json.loads((self.folder / f"{number}.json").read_text())

    def update(self, number, **changes):
        (self.folder / f"{number}.json").write_text(json.dumps(self.job(number) | changes))

    def left(self):
        """The indices still in the queue, by job."""
        numbers = sorted(int(path.stem) for path in self.folder.glob("*.json"))
        return {number: left for number in numbers if (left := self.job(number)["left"])}

    def waits_for(self, number):
        return [int(earlier[:3]) for earlier in self.job(number)["after"]]

    def run(self, number, index=None, signals=(), **env):
        """Run one task, and give its status. It gets the signals once plm has started."""
        job = self.job(number)
        noted = self.folder / "arguments"
        requeued = self.folder / "requeued"
        for path in (noted, requeued):
            path.unlink(missing_ok=True)
        env |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID"), job["id"])
        env |= dict.fromkeys(("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "SGE_TASK_ID") if index else (), index)
        env |= {"SLURM_RESTART_COUNT": job["restarts"], "SLURM_CPUS_PER_TASK": 3}
        (spooled := self.folder / "spooled").write_text(job["script"])
        with (self.folder / "output").open("w") as output:
            env = os.environ | {name: str(value) for name, value in env.items()}
            shell = subprocess.Popen(["bash", spooled], env=env, cwd=self.folder, stdout=output, stderr=output)
        while signals and not noted.exists() and shell.poll() is None:
            time.sleep(0.01)
        for number_of_signal in signals:
            time.sleep(0.05)
            shell.send_signal(number_of_signal)
        status = shell.wait(30)
        if requeued.exists() or (self.kind, status) == ("sge", 99):
            self.update(number, restarts=job["restarts"] + 1)
        else:
            self.update(number, left=[other for other in job["left"] if other != index])
        return status

    def arguments(self):
        """Those of the last task's plm, if it started."""
        noted = self.folder / "arguments"
        return noted.read_bytes().decode().split("\0")[:-1] if noted.exists() else None

    def replay(self, number, index=None):
        assert self.run(number, index) == 0
        plm(*self.arguments())
