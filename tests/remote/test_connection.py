import os
from concurrent.futures import ThreadPoolExecutor

from tensorhop.core import files
from tensorhop.remote import LocalConnection, connection
from tests.local import wait_until


def test_a_read_that_hangs_is_told_of_and_still_answered(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(connection, "_LONG_WAIT", 0.05)
    os.mkfifo(tmp_path / "record")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(LocalConnection(str(tmp_path)).read, files.read_text, tmp_path / "record")
        try:
            wait_until(lambda: "localhost has not answered" in capsys.readouterr().err, "the warning")
        finally:
            (tmp_path / "record").write_text("late")
    assert answer.result() == "late"
