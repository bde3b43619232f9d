"""Closing a task's port to strangers. TensorFlow listens on every interface, and runs whatever a caller sends it.

There are two guards, and neither touches the data that flows afterwards.

- The listening socket is held to one interface, as soon as the agent sees it.
- A Python that imports TensorFlow hands its `listen` and `accept` calls to the agent, through seccomp. The agent then
  holds the socket to the interface before it listens, and passes on only connections from the user's own processes.
"""

from __future__ import annotations

import array
import contextlib
import errno
import os
import select
import socket
import struct
import threading
import time
from pathlib import Path
from typing import Callable, Sequence

from tensorhop.node.agent import seccomp
from tensorhop.node.system import pipes, port_owners, sockets
from tensorhop.node.system.sockets import Address, SocketInfo

#: Set in a job's `env`, it leaves the ports as TensorFlow opens them.
OPT_OUT = "TENSORHOP_OPEN_PORTS"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
# The pause between looks for the socket is this share of the youngest task's age.
_PAUSE_SHARE = 0.002


class PortGuard:
    def __init__(
        self,
        task: str,
        port: int,
        interface: str | None,
        is_own: Callable[[Address, Address], bool],
        door: Path,
    ) -> None:
        """`is_own` says whether a connection between two addresses is the user's. Filters come in by `door`."""
        self._task, self._port, self._interface, self._is_own = task, port, interface, is_own
        self._members: Callable[[], list[int]] = list
        self._seen: set[int] = set()
        #: What the user should know, by its kind. One that has been passed on is empty.
        self._notes: dict[str, str] = {}
        self._door = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            folder = os.open(door.parent, os.O_RDONLY)
            try:
                self._door.bind(f"/proc/self/fd/{folder}/{door.name}")  # a socket's path must be short
            finally:
                os.close(folder)
            self._door.listen()
            pipes.in_background(self._take_filters)

    def watch(self, members: Callable[[], list[int]]) -> None:
        """Begin to look for a socket that the task's processes have opened without asking."""
        if self._interface:
            self._members = members
            _WATCH.add(self)

    def take_notes(self) -> list[str]:
        new = {kind: note for kind, note in list(self._notes.items()) if note}
        self._notes.update(dict.fromkeys(new, ""))
        return list(new.values())

    def close(self) -> None:
        _WATCH.remove(self)
        with contextlib.suppress(OSError):
            self._door.shutdown(socket.SHUT_RDWR)
        self._door.close()

    def look_among(self, listeners: Sequence[SocketInfo]) -> None:
        """Hold the task's socket to its interface, if it is one of these and is open to all."""
        for found in listeners:
            if found.port == self._port and found.is_open_to_all and found.inode not in self._seen:
                self._seen.add(found.inode)
                if holder := port_owners.find_socket(self._members(), found.inode):
                    self._hold(*holder)

    def _hold(self, pid: int, descriptor: int) -> None:
        try:
            with socket.socket(fileno=sockets.borrow(pid, descriptor)) as listener:
                sockets.hold_to(listener, self._interface or "")
        except (ProcessLookupError, FileNotFoundError):
            return
        except OSError as error:
            if error.errno != errno.EBADF:  # or else the task has closed it already
                self._notes.setdefault(
                    "open",
                    "TensorFlow's port stayed open on every interface, and whoever reaches it can run code as you. "
                    f"Closing it needs Linux 5.7 and the right to debug your processes ({error.strerror or error}).",
                )

    def _take_filters(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                pipes.in_background(self._take_filter, self._door.accept()[0])

    def _take_filter(self, caller: socket.socket) -> None:
        """Let a process install its filter only if its calls can be served, and then serve them."""
        with caller, contextlib.suppress(OSError, IndexError, ValueError):
            pid = struct.unpack("3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            os.close(sockets.borrow(pid, int(caller.recv(16) or -1)))
            if not seccomp.is_available():
                return
            caller.sendall(b"y")
            descriptors = array.array("i", caller.recvmsg(1, socket.CMSG_SPACE(4))[1][0][2])
            caller.close()
            for call in seccomp.calls(descriptors[0]):
                self._serve(call)

    def _serve(self, call: seccomp.Call) -> None:
        with contextlib.suppress(OSError), call.borrow_socket() as listener:
            is_internet = listener.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and listener.getsockname()[1] == self._port:
                if not call.is_listen:
                    pipes.in_background(lambda copy: self._accept(call, copy), _copy(listener))
                    return
                if self._interface and listener.getsockname()[0] in ("0.0.0.0", "::"):
                    self._hold(os.getpid(), listener.fileno())
        call.let_through()

    def _accept(self, call: seccomp.Call, listener: socket.socket) -> None:
        """Do the call for the task, passing over connections that are not the user's."""
        with listener:
            poller = select.poll()
            poller.register(listener, select.POLLIN)
            try:
                while call.is_waiting():
                    if os.get_blocking(listener.fileno()) and not poller.poll(200):
                        continue
                    connection, address = listener.accept()
                    with connection:
                        caller = sockets.plain(address)
                        if self._is_own(caller, sockets.plain(connection.getsockname())):
                            call.hand_over(connection, address)
                            return
                        self._notes.setdefault(
                            "refused",
                            f"{self._task} refused a connection from {caller[0]}, which was none of your processes on "
                            f"the run's hosts. If it is needed, set {OPT_OUT}: 1 under `env`.",
                        )
            except OSError as error:
                call.fail(error.errno or errno.ECONNABORTED)


class _Watch:
    """One thread that lists the host's listening sockets for all guards, as the list costs the same for one."""

    def __init__(self) -> None:
        #: With the time at which each was added.
        self._guards: dict[PortGuard, float] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, guard: PortGuard) -> None:
        with self._changed:
            self._guards[guard] = time.monotonic()
            self._thread = self._thread or pipes.in_background(self._run)
            self._changed.notify()

    def remove(self, guard: PortGuard) -> None:
        with self._changed:
            self._guards.pop(guard, None)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._guards)
                age = time.monotonic() - max(self._guards.values())
                self._changed.wait(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, age * _PAUSE_SHARE)))
                guards = list(self._guards)
            with contextlib.suppress(OSError):  # this system does not list its sockets
                listeners = sockets.listeners()
                for guard in guards:
                    guard.look_among(listeners)


_WATCH = _Watch()


def _copy(listener: socket.socket) -> socket.socket:
    """Unlike `dup`, this leaves alone whether the socket blocks, which the task's own descriptor shares."""
    return socket.socket(fileno=os.dup(listener.fileno()))
