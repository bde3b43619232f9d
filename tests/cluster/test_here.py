"""`run --here`, from batch scripts of the user's own: under real Slurm, and under the stand-ins for PBS."""

import json

import pytest

from tests.cluster.helpers import COUNTER, await_status, await_suspension, await_training, pids, printed, status
from tests.lab.layout import CLIENT, TENSORFLOW
from tests.standins.site import PbsSite

PRO_REQUEST = "#PBS -N mine -l select=1:ncpus=3+1:ncpus=1 -l place=scatter"


def write_script(login, header, *lines):
    """Compute nodes have no client, so the script brings one."""
    login.run(["cp", "-r", f"{CLIENT}/src", "../client"])
    variables = f"TENSORHOP_HOME={login.home} PYTHONPATH=../client PATH={login.env.get('PATH', '$PATH')}"
    client = f'tensorhop() {{ {TENSORFLOW}/bin/python -m tensorhop "$@"; }}'
    start = ["#!/bin/bash", header, f"cd {login.folder}", f"export {variables}", client, "exec > ../said 2>&1"]
    login.write("mine.sh", "\n".join([*start, *lines, "echo done", ""]))


def await_script(login):
    def said():
        text = login.run("cat ../said", check=False).stdout
        return text.endswith("done\n") and text

    return login.lab.wait_until(said, "the script to end")


@pytest.mark.parametrize(
    ("dialect", "header"), [("pro", PRO_REQUEST), ("torque", "#PBS -N mine -l nodes=1:ppn=3+1:ppn=1")]
)
def test_a_run_fills_the_pbs_job_that_it_is_in_and_no_more(login, dialect, header):
    site = PbsSite(login, dialect)
    login.write("task.sh", "echo $PBS_JOBID $(hostname)")
    write_script(login, header, *(f"tensorhop run task.sh --here --workers {count}" for count in (5, 4)))
    login.run("qsub mine.sh")
    assert "has no CPUs left for worker:4" in await_script(login)
    assert sorted(lines[0] for lines in printed(login).values()) == ["1.login n1"] * 3 + ["1.login n2"]
    assert (status(login)["scheduler_id"], len(site.states())) == ("1.login", 1)


@pytest.mark.parametrize(
    ("keys", "message"), [("", "only inside a PBS job"), ("launcher: aprun", "only aprun knows the nodes")]
)
def test_refusals(login, keys, message):
    PbsSite(login, "pro", keys)
    login.write("task.sh", "true")
    done = login.tensorhop("run", "task.sh", "--here", "--on", "pbs", check=False)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("scheduler", ["slurm", "pbs"])
def test_a_run_that_was_killed_with_its_job_has_ended_also_when_seen_from_the_login_node(lab, login, scheduler):
    if scheduler == "pbs":
        PbsSite(login, "pro")
    else:
        login.write_sites(f"slurm: {{scheduler: slurm, root: ~/{login.name}/root}}")
    login.write("task.py", COUNTER)
    lines = ["tensorhop run task.py --here --detach > ../id", "echo done", "until [ -e ../leave ]; do sleep 0.1; done"]
    write_script(login, PRO_REQUEST if scheduler == "pbs" else "#SBATCH --output=/dev/null", *lines)
    login.run("qsub mine.sh" if scheduler == "pbs" else "sbatch mine.sh")
    await_script(login)
    run = login.read("../id").strip()
    host = await_training(login, run)["tasks"][0]["host"]
    if scheduler == "pbs":
        login.run("qsig -s suspend 1.login")
        await_suspension(login, run)
        login.run("qsig -s resume 1.login")
    # As a job's end does it, all at once, so that no agent is left to say that the supervisor is gone.
    everything = [pid for program in ("supervise", "agent", "join") for pid in pids(login, host, program)]
    lab.run(host, f"kill -STOP {' '.join(map(str, everything))}; kill -KILL {' '.join(map(str, everything))}")
    await_status(login, run, lambda found: found["state"] == "unknown", "the record to go stale")
    login.write("../leave", "")
    ended = json.loads(login.tensorhop("wait", run, "--json", check=False).stdout)
    assert ended["state"] == "failed" and f"job {ended['scheduler_id']} has ended" in ended["failure"]["summary"]
