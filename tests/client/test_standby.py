"""An agent that is started ahead of its supervisor."""

import sys

import pytest

from tensorhop.core.folder import RunFolder
from tensorhop.node.runs import standby
from tensorhop.remote import LocalConnection
from tests.local import wait_until

KILLED_ONCE = 'read -r line; echo "$line" >> heard; [ "$(wc -l < heard)" -eq 2 ] || kill -KILL $$'


@pytest.fixture
def folder(tmp_path):
    RunFolder(tmp_path).supervisor_log.parent.mkdir(exist_ok=True)
    return tmp_path


@pytest.mark.parametrize("was_started", [True, False])
def test_the_agent_and_its_replacement_both_learn_the_endpoint(folder, was_started):
    command, heard = ["bash", "-c", KILLED_ONCE], RunFolder(folder).supervisor_log.with_name("heard")
    if was_started:
        standby.start(str(folder), command)
    standby.release(str(folder), command, "10.0.0.1:20000")
    wait_until(lambda: heard.exists() and heard.read_text() == "10.0.0.1:20000\n" * 2, "both lives")


def test_an_agent_that_is_never_released_ends_without_a_trace(folder, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("root")
    agent = [sys.executable, LocalConnection(str(elsewhere)).runtime(), "agent", str(folder), "-", "0-0"]
    command = ["bash", "-c", '"$@"; echo $? > "$0"', str(elsewhere / "code"), *agent]
    standby.start(str(folder), command)
    standby.dismiss(command)
    wait_until(lambda: (elsewhere / "code").exists() and (elsewhere / "code").read_text(), "its end")
    assert (elsewhere / "code").read_text() == "0\n"
    assert [path.read_text() for path in folder.rglob("*") if path.is_file()] == [""]
