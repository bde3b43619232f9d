import os
import socket
import subprocess

import pytest

from tensorhop.node.system import port_owners, sockets


@pytest.mark.parametrize("has_sock_diag", [True, False])
def test_a_listener_is_the_tasks_or_a_strangers(has_sock_diag, monkeypatch, tmp_path):
    if not has_sock_diag:
        monkeypatch.setattr(sockets, "can_tell", lambda: False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as task:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            assert port_owners.stranger_listens(port, task.pid, str(tmp_path)) is True
            assert port_owners.stranger_listens(port, os.getsid(0), str(tmp_path)) is False
        assert port_owners.stranger_listens(port, task.pid, str(tmp_path)) is None
