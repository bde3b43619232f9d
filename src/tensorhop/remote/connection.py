"""A connection to one host of a site."""

import contextlib
import contextvars
import errno
import functools
import os
import socket
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import IO, ParamSpec, TypeVar

from tensorhop.core import notices
from tensorhop.core.errors import TensorhopError, Unreachable
from tensorhop.core.recipe import Step
from tensorhop.node.rpc import bootstrap
from tensorhop.node.schedulers import scheduler_module
from tensorhop.node.system import commands
from tensorhop.remote import runtime

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
#: One to read from, and one to write to.
Streams = tuple[IO[bytes], IO[bytes]]
#: A site's scheduler, and the site's modules and setup lines, which may be what provides its commands.
SchedulerSetup = tuple[str, tuple[Step, ...]]

_MAX_PARALLEL = 64
_REREADS = 3
_LONG_WAIT = 60.0
ROOT_ADVICE = "Make room there, or give the site another `root`."


class Connection(ABC):
    """Opens on first use, and again after it broke."""

    host: str
    #: Whether the last try to open it failed.
    is_down = False

    @property
    @abstractmethod
    def root(self) -> str:
        """The site's root as an absolute path."""

    @property
    @abstractmethod
    def python(self) -> str:
        """The interpreter that runs tensorhop's own code there."""

    @abstractmethod
    def _call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R: ...

    def call(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run a module-level function of `tensorhop.node` on the host."""
        try:
            return self._call(function, *args, **kwargs)
        except OSError as error:
            advice = ROOT_ADVICE if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES) else ""
            subject = f"{error.filename}: " if error.filename else ""
            raise TensorhopError(f"{self.host}: {subject}{error.strerror or error}. {advice}".strip()) from error

    def read(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """A call that changes nothing, and so is repeated if the connection drops under it."""
        with _warning_if_late(self.host):
            for _ in range(_REREADS):
                try:
                    return self.call(function, *args, **kwargs)
                except Unreachable:
                    if self.is_down:
                        raise
            return self.call(function, *args, **kwargs)

    @abstractmethod
    def stream(self, function: Callable[..., None], /, *args: object) -> contextlib.AbstractContextManager[Streams]:
        """Converse with `function(reader, writer, *args)` on the host, while other calls go on."""

    def runtime(self) -> str:
        """The folder there that holds this version of tensorhop."""
        return f"{self.root}/runtime/{runtime.version()}"

    @abstractmethod
    def close(self) -> None: ...


class LocalConnection(Connection):
    host = "localhost"

    def __init__(self, root: str, python: str | None = None, scheduler: SchedulerSetup | None = None) -> None:
        self._root = bootstrap.expand(root)
        self._python = python or _base_python()
        self._scheduler = scheduler

    @property
    def root(self) -> str:
        return self._root

    @property
    def python(self) -> str:
        return self._python

    def _call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        with commands.adding(self._scheduler_variables):
            return function(*args, **kwargs)

    @functools.cached_property
    def _scheduler_variables(self) -> dict[str, str]:
        return scheduler_module.variables(*self._scheduler) if self._scheduler else {}

    @contextlib.contextmanager
    def stream(self, function: Callable[..., None], /, *args: object) -> Iterator[Streams]:
        def converse() -> None:
            with contextlib.suppress(OSError), far, far.makefile("rb") as reader, far.makefile("wb") as writer:
                function(reader, writer, *args)

        near, far = socket.socketpair()
        threading.Thread(target=converse, daemon=True).start()
        reader, writer = near.makefile("rb"), near.makefile("wb")
        try:
            yield reader, writer
        finally:
            with contextlib.suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)
            for end in (reader, writer, near):
                with contextlib.suppress(OSError):
                    end.close()

    def runtime(self) -> str:
        folder = super().runtime()
        if not bootstrap.is_installed(folder, runtime.file_count()):
            self.call(bootstrap.install, folder, runtime.archive())
        return folder

    def close(self) -> None:
        pass


@contextlib.contextmanager
def _warning_if_late(host: str) -> Iterator[None]:
    """A file system that hangs leaves the connection alive, so nothing else would tell the user."""
    text = f"{host} has not answered for {_LONG_WAIT:g} s. The file system of its root may be slow, or may hang."
    timer = threading.Timer(_LONG_WAIT, notices.warn, [text])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _base_python() -> str:
    """The interpreter under this virtual environment, which compute nodes are likelier to have than the environment."""
    python = sys.executable
    # Only the file's own links are followed: a folder's may lead elsewhere on a compute node.
    while sys.prefix != sys.base_prefix and python.startswith(sys.prefix + os.sep) and os.path.islink(python):
        python = os.path.normpath(os.path.join(os.path.dirname(python), os.readlink(python)))
    return python


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, in parallel. All calls finish before an error is raised, so that the caller can clean up after them."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(len(items), _MAX_PARALLEL)) as pool:
        futures = [pool.submit(contextvars.copy_context().run, function, item) for item in items]
    return [future.result() for future in futures]
