"""The supervisor's I/O: it turns sockets, signals and time into events, and carries out the machine's actions."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hmac
import os
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Sequence, TypeVar

from tensorhop.core import debug_log, serialization
from tensorhop.core.folder import RunFolder
from tensorhop.core.plan import Plan
from tensorhop.node.launchers.base import Command
from tensorhop.node.protocol import messages, network
from tensorhop.node.protocol.assignments import Seat
from tensorhop.node.runs.run_store import last_words
from tensorhop.node.schedulers import node_scheduler
from tensorhop.node.schedulers.base import Allocation
from tensorhop.node.supervisor import events, rungs
from tensorhop.node.supervisor.launching import commands_for
from tensorhop.node.supervisor.machine import Machine, Phase
from tensorhop.node.supervisor.notifier import Notifier
from tensorhop.node.supervisor.prerequisites import Prerequisites
from tensorhop.node.supervisor.state_writer import StateWriter
from tensorhop.node.system import clocks, commands, sockets

T = TypeVar("T")

_TICK = 0.25
_PULSE_TICKS = 4
_SIGCONT_LAG = 1.5
_HANDSHAKE_TIMEOUT = 30
_LONGEST_MESSAGE = 16 * 2**20
_POLL_INTERVAL = 1.0
_SAVE_INTERVAL = 2.0
_AGENT_EXIT_TIMEOUT = 5.0
_log = debug_log.get_logger(__name__)


class Server:
    def __init__(
        self,
        plan: Plan,
        seats: Sequence[Seat],
        machine: Machine,
        allocation: Allocation,
        writer: StateWriter,
        notifier: Notifier,
        key: bytes,
    ) -> None:
        self._plan, self._seats, self._machine = plan, seats, machine
        self._allocation, self._writer, self._key = allocation, writer, key
        self._agents: dict[int, asyncio.StreamWriter] = {}
        self._launchers: dict[subprocess.Popen[bytes], tuple[int, ...]] = {}
        self._prerequisites = Prerequisites(RunFolder(plan.folder), plan)
        self._notifier = notifier
        self._disk = ThreadPoolExecutor(1)
        self._continued_at = float("-inf")
        #: Events that are not in the run folder yet.
        self.log: list[tuple[float, str]] = []

    async def run(self) -> None:
        """Supervise until the machine finishes."""
        self._loop = asyncio.get_running_loop()
        self._actions: asyncio.Queue[events.Action] = asyncio.Queue()
        self._changed = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            self._loop.add_signal_handler(signum, self._dispatch, events.Signalled())
        for warning in node_scheduler(self._plan.scheduler).warning_signals:
            self._loop.add_signal_handler(warning, self._on_warning)
        self._loop.add_signal_handler(signal.SIGCONT, self._on_sigcont)
        local = self._is_on_one_host()
        # Even on one host, tasks are told of the interface, so one that the host lacks must be refused here.
        reachable = network.own_addresses(self._plan.interface) if self._plan.interface or not local else []
        addresses = [network.LOOPBACK] if local else reachable
        port = network.hold_port(self._plan.ports, network.LOOPBACK if local else "")
        self._endpoint = self._machine.state.supervisor = f"{','.join(addresses)}:{port.number}"
        self._listener = port.listener
        if self._plan.interface:
            self._listen_only_at(addresses[0])
        listener = await asyncio.start_server(self._accept, sock=port.listener, limit=_LONGEST_MESSAGE, backlog=4096)
        jobs = [asyncio.ensure_future(job) for job in (self._run_actions(), self._tick(), self._save_periodically())]
        try:
            done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            listener.close()
            for job in jobs:
                job.cancel()
            await self._dismiss_agents()
            self._disk.shutdown()

    def _is_on_one_host(self) -> bool:
        hosts = {seat.host for seat in self._seats}
        if self._plan.is_local or len(hosts) > 1 or not self._plan.is_batch:
            return self._plan.is_local or len(hosts) == 1
        # A batch script may run on a host that is none of the job's nodes.
        own = node_scheduler(self._plan.scheduler).host_name()
        return (hosts.pop() or "").partition(".")[0] == own.partition(".")[0]

    def _listen_only_at(self, address: str | None) -> None:
        """The port asks for the run's key in any case, so it may stay open where the system cannot close it."""
        if interface := address and network.interface_of(address):
            with contextlib.suppress(OSError):
                sockets.hold_to(self._listener, interface)

    def _relay(self, seat: int, message: messages.WhoCalls | messages.CallerIs) -> None:
        if isinstance(message, messages.CallerIs):
            self._send([message.seat], message)
        elif (there := self._machine.agent_table.seat_at(message.host)) is not None:
            self._send([there], dataclasses.replace(message, seat=seat))
        else:
            self._send([seat], messages.CallerIs(message.number, is_own=False))

    def _dispatch(self, event: events.Event) -> None:
        _log_event(event)
        actions = self._machine.handle(event, events.Now(time.time(), clocks.awake()))
        for action in actions:
            self._actions.put_nowait(action)
        if _is_worth_saving(event, actions):
            self._changed.set()

    # Where events come from

    async def _tick(self) -> None:
        ticked_at = time.monotonic()
        while True:
            for _ in range(_PULSE_TICKS):
                await asyncio.sleep(_TICK)
                before, ticked_at = ticked_at, time.monotonic()
                if ticked_at - before > clocks.LONGEST_PAUSE:
                    # Only SIGCONT tells a suspension from a stalled host, whose time runs on.
                    was_suspended, ticked_at = await self._is_continued_since(before), time.monotonic()
                    if was_suspended:
                        self._dispatch(events.Continued(ticked_at - before))
                self._dispatch(events.Tick())
            self._send(list(self._agents), messages.Pulse())

    async def _is_continued_since(self, moment: float) -> bool:
        """The signal may lag, as it does when a batch script has to pass it on."""
        deadline = time.monotonic() + _SIGCONT_LAG
        while self._continued_at <= moment and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return self._continued_at > moment

    def _on_warning(self) -> None:
        self._allocation.was_warned = True
        self._dispatch(events.Signalled())

    def _on_sigcont(self) -> None:
        self._continued_at = time.monotonic()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Cancelled: the supervisor is leaving while a caller is still connected.
        with contextlib.suppress(OSError, EOFError, ValueError, asyncio.TimeoutError, asyncio.CancelledError):
            # Or a message that follows another would wait 40 ms for the first one's acknowledgement.
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if await asyncio.wait_for(self._authenticate(reader, writer), _HANDSHAKE_TIMEOUT):
                first = messages.decode(await reader.readline())
                if isinstance(first, messages.Hello):
                    await self._serve_agent(first, reader, writer)
                elif isinstance(first, messages.StopRun):
                    self._dispatch(events.StopRequested())
                elif isinstance(first, messages.RecordProfile):
                    self._send(list(self._agents), first)
        writer.close()

    async def _authenticate(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Challenge and response in both directions: each side proves that it has the run's key."""
        theirs, ours = await reader.readexactly(network.NONCE_SIZE), os.urandom(network.NONCE_SIZE)
        writer.write(ours + network.proof(self._key, b"listener", theirs))
        answer = await reader.readexactly(network.PROOF_SIZE)
        return hmac.compare_digest(answer, network.proof(self._key, b"caller", ours))

    async def _serve_agent(
        self, hello: messages.Hello, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        seat = self._machine.agent_table.free_seat(hello)
        if seat is None or self._machine.phase is Phase.FINISHED:
            writer.write(messages.encode(messages.Goodbye()))
            return
        self._agents[seat] = writer
        self._dispatch(events.Joined(seat, hello))
        if not self._machine.agent_table.absent:
            self._listen_only_at(self._machine.agent_table.common_route())
        try:
            while (line := await reader.readline()) and self._agents.get(seat) is writer:
                message = messages.decode(line)
                if isinstance(message, (messages.WhoCalls, messages.CallerIs)):
                    self._relay(seat, message)
                else:
                    self._dispatch(events.AgentMessage(seat, message))
        finally:
            if self._agents.get(seat) is writer:
                del self._agents[seat]
                self._dispatch(events.Left(seat))

    async def _save_periodically(self) -> None:
        """Poll the run folder for a stop, and save the state when it has changed, or else as a heartbeat."""
        saved_at = polled_at = float("-inf")
        while True:
            began = time.monotonic()
            if began - polled_at >= _POLL_INTERVAL:
                polled_at = began
                await self._poll_folder()
            # The last record is written when the agents are gone, so that an ended run has no processes.
            due = self._changed.is_set() or began - saved_at >= _SAVE_INTERVAL
            if due and self._machine.phase is not Phase.FINISHED:
                saved_at = began
                self._changed.clear()
                self._machine.state.updated = time.time()
                log, self.log = self.log, []
                await self._on_disk(self._writer.save, serialization.dump(self._machine.state), log)
            # Sleep in proportion to the time taken, so that saving a huge run's state leaves time for the rest.
            await asyncio.sleep(min(_POLL_INTERVAL, 4 * (time.monotonic() - began) + 0.01))
            # Not wait_for, which before Python 3.12 swallows a cancellation that comes with the change.
            change = asyncio.ensure_future(self._changed.wait())
            await asyncio.wait([change], timeout=_POLL_INTERVAL)
            change.cancel()

    async def _poll_folder(self) -> None:
        if await self._on_disk(self._writer.is_stop_requested):
            self._dispatch(events.StopRequested())
        if self._machine.phase is Phase.HELD:
            released = await self._on_disk(self._prerequisites.check, self._machine.state.inputs)
            awaited = f"run {self._plan.behind or ' and '.join(self._plan.awaited)}"
            self._machine.state.waiting_for = "its tasks to start" if released else awaited
            if released:
                await self._on_disk(self._writer.unshare_code)
                self._dispatch(released)

    # Where actions go

    async def _run_actions(self) -> None:
        while True:
            action = await self._actions.get()
            _log_action(action)
            if isinstance(action, events.Send):
                self._send(action.seats, action.message)
            elif isinstance(action, events.Launch):
                self._launch(action.seats)
            elif isinstance(action, events.Drop) and action.seat in self._agents:
                self._agents.pop(action.seat).transport.abort()
            elif isinstance(action, events.StopMpiWorld):
                await self._stop_mpi_world(action.seats)
            elif isinstance(action, events.Fence):
                await self._on_disk(self._writer.raise_fence, action.attempt)
            elif isinstance(action, events.QueryEndReason):
                self._in_background(lambda: events.EndReason(self._allocation.verdict()))
            elif isinstance(action, events.Requeued):
                self._notifier.requeued(self._machine.state, action.failure)
            elif isinstance(action, events.CompareAtRung):
                if outranked := await self._on_disk(rungs.compare, self._plan, action):
                    self._dispatch(outranked)
            elif isinstance(action, events.Log):
                self.log.append((time.time(), action.text))
            elif isinstance(action, events.Finish):
                return

    def _send(self, seats: Sequence[int], message: messages.Message) -> None:
        line = messages.encode(message)
        for seat in seats:
            if seat in self._agents:
                self._agents[seat].write(line)

    def _launch(self, numbers: Sequence[int]) -> None:
        if self._plan.launcher:
            table = self._machine.agent_table
            seats = [
                dataclasses.replace(self._seats[n], host=table.hosts[n], was_filled=table.join_counts[n] > 0)
                for n in numbers
            ]
            for command in commands_for(self._plan, seats, self._endpoint):
                self._start_launcher(command)

    def _start_launcher(self, command: Command) -> None:
        seats, program = tuple(seat.index for seat in command.seats), os.path.basename(command.words[0])
        _log.debug("$ %s", commands.describe(command.words))
        began = time.monotonic()
        try:
            environment = {**commands.environment(command.without), **command.env}
            process = subprocess.Popen(
                command.words, stdin=subprocess.DEVNULL, env=environment, start_new_session=not command.stays
            )
        except OSError as error:
            self._dispatch(events.LaunchFailed(seats, f"{program}: {error.strerror}"))
            return
        self._launchers[process] = seats
        launches = [self._machine.agent_table.join_counts[seat] for seat in seats]

        def await_launcher() -> events.Event:
            code = process.wait()
            _log.debug("%s: exit %d after %.3f s", program, code, time.monotonic() - began)
            self._allocation.note_launcher_exit(code)
            # A seat whose agent did come belongs to a later launch by now.
            vacant = (
                seat for seat, then in zip(seats, launches) if self._machine.agent_table.join_counts[seat] == then
            )
            return events.LaunchFailed(
                tuple(vacant), f"{program} exited with code {code}", last_words(self._plan.folder)
            )

        self._in_background(await_launcher)

    async def _dismiss_agents(self) -> None:
        self._send(list(self._agents), messages.Goodbye())
        deadline = time.monotonic() + _AGENT_EXIT_TIMEOUT
        while self._agents and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        # A launcher with agents yet to come may be waiting for their nodes, and would never end by itself.
        timeout = 0.5 if self._machine.agent_table.join_counts.count(0) else _AGENT_EXIT_TIMEOUT
        await _end_launchers(list(self._launchers), timeout)

    async def _stop_mpi_world(self, seats: Sequence[int]) -> None:
        self._send(seats, messages.Goodbye(replaced=True))
        for seat in self._agents.keys() & seats:
            self._agents.pop(seat).close()
        ending = [process for process, launched in self._launchers.items() if launched == seats]
        await _end_launchers(ending, _AGENT_EXIT_TIMEOUT)

    async def _on_disk(self, function: Callable[..., T], *arguments: Any) -> T:
        return await self._loop.run_in_executor(self._disk, function, *arguments)

    def _in_background(self, find_event: Callable[[], events.Event]) -> None:
        """Run a blocking function in a thread, and dispatch the event that it returns."""

        def work() -> None:
            event = find_event()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._dispatch, event)

        threading.Thread(target=work, daemon=True).start()


def _is_worth_saving(event: events.Event, actions: Sequence[events.Action]) -> bool:
    """Whether the record should not wait for the next heartbeat. The steps of a rendezvous do not show in it."""
    what = event.message if isinstance(event, events.AgentMessage) else event
    if isinstance(what, (events.Joined, messages.Reserved, messages.Checked)):
        return not all(isinstance(action, events.Send) for action in actions)
    return bool(actions) or not isinstance(what, (events.Tick, messages.Beat, messages.Scored))


def _log_event(event: events.Event) -> None:
    if isinstance(event, events.AgentMessage):
        if not isinstance(event.message, messages.ROUTINE):
            _log.debug("from agent %d: %s", event.seat, messages.describe(event.message))
    elif isinstance(event, events.Joined):
        _log.debug("from agent %d: %s", event.seat, messages.describe(event.hello))
    elif isinstance(event, events.LaunchFailed):
        # Every launcher's exit comes as this event. It is a failure only if one of its agents never came.
        if event.seats:
            _log.debug("agents %s never came: %s", event.seats, event.reason)
    elif not isinstance(event, events.Tick):
        _log.debug("event %s", event)


def _log_action(action: events.Action) -> None:
    if isinstance(action, events.Send):
        _log.debug("to agents %s: %s", ",".join(map(str, action.seats)), messages.describe(action.message))
    elif isinstance(action, events.Log):
        _log.debug("%s", action.text)
    elif isinstance(action, events.Requeued):
        _log.debug("requeued in place: %s", action.failure.cause)
    else:
        _log.debug("action %s", action)


async def _end_launchers(launchers: Sequence[subprocess.Popen[bytes]], timeout: float) -> None:
    """Wait for the launchers to exit, then send SIGTERM, wait again, and send SIGKILL."""
    for end in (subprocess.Popen.terminate, subprocess.Popen.kill):
        deadline = time.monotonic() + timeout
        while any(process.returncode is None for process in launchers) and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        for process in launchers:
            end(process)
