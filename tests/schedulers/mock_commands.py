"""Stand-ins for the schedulers' commands. The queue is a folder with a file for each job, and nothing runs by itself.

Usage: mock_commands.py QUEUE slurm|pbs|sge COMMAND [ARGUMENTS]
"""

import json
import sys
from pathlib import Path

queue, kind, command, *words = sys.argv[1:]
paths = sorted(Path(queue).glob("*.json"), key=lambda path: int(path.stem))
jobs = [json.loads(path.read_text()) for path in paths]
tasks = [(job, index) for job in jobs for index in job["left"]]


def save(job):
    Path(queue, f"{job['number']}.json").write_text(json.dumps(job))


def submit():
    script = Path(words.pop()).read_text() if words and words[-1].startswith("/") else sys.stdin.read()
    prefix = {"slurm": "#SBATCH ", "pbs": "#PBS ", "sge": "#$ "}[kind]
    lines = [line.removeprefix(prefix) for line in script.split("\n") if line.startswith(prefix)]
    lines += words if kind == "slurm" else [" ".join(words[-2:])]
    given = dict(line.partition("=" if kind == "slurm" else " ")[::2] for line in lines)
    if given.get("--partition", given.get("-q")) == "closed":
        sys.exit(f"{command}: that queue is closed")
    if given.get("-J") == "1-1":
        sys.exit("qsub: illegal -J value")
    array = given.get({"slurm": "--array", "pbs": "-J", "sge": "-t"}[kind])
    spans = [span.split("-") for span in array.split(",")] if array else []
    number = 101 + len(jobs)
    waits = given.get("--dependency", given.get("-W", "")).split(":")[1:] or given.get("-hold_jid", "").split(",")
    job = {
        "number": number,
        "id": f"{number}{'[]' if array else ''}.server" if kind == "pbs" else str(number),
        "name": given.get("--job-name", given.get("-N")),
        "left": [index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)] or [None],
        "after": [wait for wait in waits if wait],
        "restarts": 0,
        "directives": lines,
        "script": script,
    }
    save(job)
    print(f"{number}.{array}:1" if array and kind == "sge" else job["id"])


if command in ("sbatch", "qsub"):
    submit()
elif command in ("scancel", "qdel"):
    for job in jobs:
        if job["id"] in words:
            save(job | {"left": []})
elif command == "scontrol":
    Path(queue, "requeued").write_text(" ".join(words))
elif command == "squeue":
    for job, index in tasks:
        if f"--name={job['name']}" in words:
            print(job["id"], index or "N/A")
elif command == "qselect":
    ids = (job["id"].replace("[]", f"[{i}]" if "-T" in words else "[]") for job, i in tasks if job["name"] in words)
    print(*dict.fromkeys(ids), sep="\n")
elif command == "qstat":
    entry = "<job_list><JB_job_number>{id}</JB_job_number><JB_name>{name}</JB_name><state>{}</state>{}</job_list>"
    entries = (entry.format(job.get("state", "qw"), f"<tasks>{i}</tasks>" if i else "", **job) for job, i in tasks)
    print(f"<job_info><job_info>{''.join(entries)}</job_info></job_info>")
