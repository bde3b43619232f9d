"""Runs under the lab's Grid Engine."""

import json

import pytest

from tests.cluster.helpers import (
    COUNTER,
    await_no_processes,
    await_status,
    await_training,
    finish,
    pids,
    printed,
    start_counter,
    status,
    submit,
)
from tests.cluster.test_here import await_script, write_script
from tests.lab import layout
from tests.lab.gridengine import BIN, NOTICE, PROJECT

pytestmark = [pytest.mark.usefixtures("gridengine")]

FIRST_LIMIT = 30
# The first allocation that gets through three epochs stands still there until it is asked to stop.
OUTLAST_THE_LIMIT = """
import time, keras
from tensorhop import task

def outlast(epoch, logs):
    marker = task.output / f"waited-{task.index}"
    if epoch == 3 and not marker.exists():
        marker.touch()
        while not task.should_stop():
            time.sleep(0.1)

pause = keras.callbacks.LambdaCallback(on_epoch_begin=outlast)
"""


def write_job(workspace, run="true", **keys):
    workspace.write("tensorhop.yaml", json.dumps({"run": run, **keys}))


def request_of(workspace, *arguments):
    script = workspace.tensorhop("run", "--on", "grid", "--dry-run", *arguments).stdout
    return [line.removeprefix("#$ ") for line in script.splitlines() if line.startswith(("#$ -pe", "#$ -l", "#$ -P"))]


@pytest.mark.tensorflow
@pytest.mark.timeout(900)
def test_digits_trains_on_two_hosts_and_survives_a_time_limit(login, gridengine):
    folder = login.copy_example("digits")
    script = login.read("digits/train.py").replace("epochs=15", "epochs=15, callbacks=[pause]")
    login.write("digits/train.py", OUTLAST_THE_LIMIT + script)
    roles = {"worker": {"count": 2, "per_node": 1}, "evaluator": {"run": "python evaluate.py", "per_node": 1}}
    job = {"run": "python train.py", "distribute": True, "software": {"existing": layout.TENSORFLOW}, "roles": roles}
    login.write("digits/tensorhop.yaml", json.dumps({**job, "queue": "limited.q", "account": PROJECT, "requeues": 9}))
    gridengine.set_time_limit(FIRST_LIMIT)
    run = submit(login, folder, "--on", "grid")
    started = await_status(login, run, lambda now: all(task["host"] for task in now["tasks"]), "the start")

    def worker_hosts(found):
        return {task["host"] for task in found["tasks"] if task["role"] == "worker"}

    # Each allocation gets twice the time of the one before, so that a slow machine gets through too.
    ended = None
    while not ended or not ended["ended"]:
        seen = len(ended["attempts"]) if ended else 0
        ended = await_status(login, run, lambda now, seen=seen: now["ended"] or len(now["attempts"]) > seen, "more")
        gridengine.set_time_limit(FIRST_LIMIT * 2 ** len(ended["attempts"]))
    assert ended["metrics"]["accuracy"] >= 0.95
    assert {attempt["outcome"] for attempt in ended["attempts"][:-1]} == {"time-limit"}
    assert len(worker_hosts(started)) == 2
    # Grid Engine may keep a job that it has just requeued off its other hosts.
    assert len(worker_hosts(ended)) == 2 or any("`per_node`" in note for note in ended["notes"])
    assert any("Resuming from the checkpoint" in line for line in printed(login, run)["worker:0"])
    await_no_processes(login)


def test_tasks_of_several_cpus_and_gpus_get_their_slots_under_round_robin(login):
    gpus = "".join(f"{index}, GPU-{login.name}-{index}, 0, 100, A100\\n" for index in range(2))
    login.write("../bin/nvidia-smi", f"#!/bin/sh\nprintf '{gpus}'", mode=0o755)
    login.env["PATH"] += f":{login.folder}/../bin"
    roles = {"worker": {"count": 3, "cpus": 2, "gpus": 1, "memory": "100M"}}
    write_job(login, "echo $JOB_ID $OMP_NUM_THREADS $(hostname) $CUDA_VISIBLE_DEVICES $MINE", roles=roles)
    # Six slots would be three on each of the two hosts with GPUs.
    assert request_of(login) == ["-pe mpi 7", "-l mem_free=200M", "-l gpu=0.5"]

    login.tensorhop("run", "--on", "grid", env={"MINE": "forwarded"})
    ended, lines = status(login), [lines[-1].split() for lines in printed(login).values()]
    assert {(job, threads, mine) for job, threads, _, _, mine in lines} == {(ended["scheduler_id"], "2", "forwarded")}
    assert len({(host, gpu) for _, _, host, gpu, _ in lines}) == 3 and ended["notes"] == []


def test_the_parallel_environment_is_one_that_the_job_can_start_in(login):
    def request(**role):
        write_job(login, roles={"worker": role}, queue="shapes.q", account=PROJECT)
        return request_of(login)[1:]

    assert request(count=2, cpus=3) == ["-pe smp 6"]
    assert request(count=2, cpus=3, per_node=1) == ["-pe four 8"]
    # No host has four GPUs, which only the master knows.
    assert request(count=2, cpus=4, gpus=2) == ["-pe four 8", "-l gpu=0.5"]


def test_a_job_that_can_never_start_is_refused_with_the_key_to_change(login):
    def refusal(**keys):
        write_job(login, **keys)
        done = login.tensorhop("run", "--on", "grid", "--detach", check=False)
        assert done.returncode == 2
        return done.stderr

    assert "Set `account`" in refusal(account="alchemy")
    assert "can never start" in (said := refusal(roles={"worker": {"gpus": 3}})) and "`gpus`" in said
    assert "has the rule $round_robin and 48 slots" in refusal(roles={"worker": {"cpus": 17}})
    assert json.loads(login.tensorhop("ps", "--json").stdout) == []


def test_qdel_lets_the_tasks_on_all_hosts_save_and_is_not_requeued_though_one_query_fails(login, gridengine):
    fails_once = f"[ $(hostname) != login ] && {BIN}/qstat -xml | grep -q '<state>d' && mkdir {login.folder}/../failed"
    login.write("../bin/qstat", f'#!/bin/bash\n{fails_once} && exit 1\nexec {BIN}/qstat "$@"', mode=0o755)
    login.env["PATH"] = f"{login.folder}/../bin:{login.env['PATH']}"
    run, found = start_counter(login, "grid", "requeues: 3")
    login.run(["qdel", found["scheduler_id"]])
    ended = await_status(login, run, lambda found: found["ended"], "the end")
    assert (ended["state"], ended["attempt"]) == ("stopped", 1)
    login.run(["test", "-d", "../failed"])
    assert [lines[-1].split()[0] for lines in printed(login, run).values()] == ["saved", "saved"]
    login.lab.wait_until(lambda: not gridengine.jobs(login.name), "the job to leave", timeout=3 * NOTICE)


def test_a_node_that_may_not_ask_the_master_outlasts_its_queues_time_limit(login):
    denial = f'[ $(hostname) = login ] && exec {BIN}/qstat "$@"; echo "denied: no submit host" >&2; exit 1'
    login.write("../bin/qstat", f"#!/bin/bash\n{denial}", mode=0o755)
    login.env["PATH"] = f"{login.folder}/../bin:{login.env['PATH']}"
    run, _ = start_counter(login, "grid", f"requeues: 9\nqueue: short.q\naccount: {PROJECT}")
    await_status(login, run, lambda found: found["attempt"] > 1, "the next allocation")
    ended = finish(login, run)
    assert ended["state"] == "succeeded" and ended["attempts"][0]["outcome"] == "time-limit"
    lines = printed(login, run)["worker:1"]
    assert lines[2] == f"attempt 2 from {lines[1].removeprefix('saved ')}"


def test_tasks_that_are_still_saving_at_the_time_limit_get_the_notice_and_a_new_job(login):
    login.write("task.py", COUNTER.replace("if not task.is_s", "time.sleep(5 * task.should_stop())\nif not task.is_s"))
    roles = {"worker": {"count": 2, "per_node": 1}}
    write_job(login, "python task.py", roles=roles, requeues=9, queue="short.q", account=PROJECT)
    run = submit(login, "--on", "grid")
    first = await_training(login, run)["scheduler_id"]
    await_status(login, run, lambda found: found["scheduler_id"] != first, "the next job")
    assert finish(login, run)["state"] == "succeeded"
    for lines in printed(login, run).values():
        assert lines[2] == f"attempt 2 from {lines[1].removeprefix('saved ')}"


def test_a_host_that_is_done_saving_when_the_limit_comes_does_not_make_the_run_count_as_deleted(login, gridengine):
    slow_chief = "time.sleep(8 * (task.should_stop() and task.index == 0))\nif not task.is_s"
    login.write("task.py", COUNTER.replace("if not task.is_s", slow_chief))
    roles = {"worker": {"count": 2, "per_node": 1}}
    write_job(login, "python task.py", roles=roles, requeues=9, queue="short.q", account=PROJECT)
    run = submit(login, "--on", "grid")
    await_training(login, run, attempt=2)
    ended = finish(login, run)
    assert (ended["state"], ended["attempts"][0]["outcome"]) == ("succeeded", "time-limit")


@pytest.mark.parametrize("restarts", [1, 3])
def test_a_killed_agent_is_replaced_within_the_job_or_with_its_shell_in_a_new_one(login, restarts):
    run, found = start_counter(login, "grid", f"restarts: {restarts}\nrequeues: 1")
    host = found["tasks"][1]["host"]
    login.lab.run(host, ["kill", "-9", *pids(login, host, "join")])
    assert await_training(login, run, attempt=2)["scheduler_id"] == found["scheduler_id"]

    shell_and_agent = [each.pid for each in login.processes(host)[host] if " join " in each.command]
    login.lab.run(host, ["kill", "-9", *shell_and_agent])
    await_status(login, run, lambda now: now["scheduler_id"] != found["scheduler_id"], "the next job")
    ended = finish(login, run)
    assert ended["state"] == "succeeded"
    assert {attempt["outcome"] for attempt in ended["attempts"][:-1]} == {"node-failure"}


def test_a_sweep_is_one_array_and_a_run_can_wait_for_its_trial(login):
    write_job(login, "echo $RATE in $JOB_ID.$SGE_TASK_ID", sweep={"grid": {"RATE": [1, 2, 3]}, "parallel": 2})
    sweep = submit(login, "--on", "grid")
    write_job(login)
    later = submit(login, "--on", "grid", "--after", f"{sweep}-3")
    login.tensorhop("wait", later)
    login.tensorhop("wait", sweep)
    array = status(login, f"{sweep}-1")["scheduler_id"].partition(".")[0]
    assert printed(login, f"{sweep}-2") == {"worker:0": [f"2 in {array}.2"]}


def test_here_runs_in_the_users_own_job(login):
    write_job(login, "echo $JOB_ID $(hostname)", roles={"worker": {"count": 2}})
    write_script(login, "#$ -o /dev/null -j y -S /bin/bash -pe mpi 2", "tensorhop run --here")
    login.run("qsub mine.sh")
    assert "succeeded" in await_script(login)
    lines = [lines[-1].split() for lines in printed(login).values()]
    assert {job for job, _ in lines} == {status(login)["scheduler_id"]} and len({host for _, host in lines}) == 2


def test_site_add_tells_it_from_pbs_and_doctor_checks_two_hosts(login):
    # As on a login node without Slurm.
    login.run("mkdir ../bin && ln -s /usr/bin/* ../bin/ && rm ../bin/sbatch")
    login.env["PATH"] = f"{BIN}:{login.folder}/../bin"
    login.tensorhop("site", "add", "found")
    entry = login.lab.read("login", f"{login.home}/sites.yaml").partition("found:")[2]
    assert "scheduler: sge" in entry and "queue short.q: 3 nodes, up to 12" in entry and "gpu_resource: gpu" in entry

    write_job(login)
    checks = json.loads(login.tensorhop("doctor", "--on", "grid", "--json", check=False).stdout)["checks"]
    assert {check["name"] for check in checks if check["outcome"] == "failed"} == {"tensorflow"}  # the job has none
    passed = {check["name"]: check["detail"] for check in checks if check["outcome"] == "ok"}
    assert passed["memory resource"] == "mem_free" and {"scheduler", "requeues", "network"} <= passed.keys()


def test_why_explains_a_root_that_the_nodes_lack(login):
    login.write_sites(f"grid: {{scheduler: sge, root: /srv/scratch/{login.name}}}")
    write_job(login)
    run = submit(login, "--on", "grid")
    await_status(login, run, lambda found: "never start" in (found["reason"] or ""), "the error state")
    assert "`root`" in login.tensorhop("why", run, check=False).stdout
    assert "stopped" in login.tensorhop("stop", run).stdout
    login.tensorhop("rm", run, "--yes")
