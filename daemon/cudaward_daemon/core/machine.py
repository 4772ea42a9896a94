"""The core's one door, and all that depends on time."""

from collections.abc import Callable
from math import inf
from typing import Any

from cudaward_daemon.core import (
    admission,
    clients,
    deaths,
    dispatch,
    events,
    express,
    faults,
    processes,
    slabs,
    workers,
)
from cudaward_daemon.core.events import Event, Exit, Instruction, Log
from cudaward_daemon.core.state import Fault, Reason, Settings, State

STOP_SECONDS = 5.0  # for the jobs in hand to finish
_EXIT_SECONDS = 2.0  # then for the workers to be reaped


class Core:
    def __init__(self, settings: Settings, now: float) -> None:
        self.state = State(settings, now, idle_since=now)

    def handle(self, event: Event, now: float) -> list[Instruction]:
        """Send DeadlinePassed when `state.wake_at` comes."""
        state = self.state
        state.now = now
        _HANDLERS[type(event)](state, event)
        stirred = state.stirred
        while stirred:
            dispatch.serve(state, stirred.pop())
        if state.stop_by != inf:
            _wind_down(state)
        instructions, state.out = state.out, []
        return instructions


def _on_deadline(state: State, event: events.DeadlinePassed) -> None:
    now, state.wake_at = state.now, state.exit_by
    if state.exit_by != inf:
        return
    for worker in list(state.workers.values()):
        if worker.deadline > now:
            state.due(worker.deadline)
        elif worker.phase == "ending":
            deaths.write_off(state, worker)
        else:
            workers.on_overdue(state, worker)
    for station in state.stations():
        if station.start_worker_at <= now:
            processes.fill(state, station)
        state.due(station.start_worker_at)
    if state.tend_spares_at <= now:
        processes.tend_spares(state)
    if state.trim_at <= now:
        slabs.trim_idle(state)
    if not (state.clients or state.stopping or any(d.names for d in state.devices.values())):
        if state.idle_since + state.settings.idle_limit <= now:
            state.out.append(Log(f"no client for {state.settings.idle_limit:g} s"))
            state.stop_by = now
        else:
            state.due(state.idle_since + state.settings.idle_limit)
    state.due(min(state.tend_spares_at, state.trim_at, state.stop_by))


def _on_stop(state: State, event: events.StopAsked) -> None:
    state.stop_by = state.due(min(state.stop_by, state.now + STOP_SECONDS))


def _wind_down(state: State) -> None:
    if state.exit_by == inf:
        if state.now < state.stop_by and any(client.jobs for client in state.clients.values()):
            return
        state.exit_by = state.due(state.now + _EXIT_SECONDS)
        stopped = Fault("DaemonUnavailable", "the daemon was stopped before the job had finished")
        for worker in state.workers.values():
            processes.end(state, worker, Reason.NOT_NEEDED)
            worker.reason = Reason.NOT_NEEDED
        for client in list(state.sessions.values()):
            for job in list(client.jobs.values()):
                faults.finish(state, job, stopped)
            clients.on_left(state, events.ClientLeft(client.id))
    if not state.workers or state.exit_by <= state.now:
        state.out.append(Exit())


_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    events.ClientArrived: clients.on_arrived,
    events.ClientLeft: clients.on_left,
    events.SegmentShared: clients.on_shared,
    events.SegmentReleased: clients.on_released,
    events.JobCancelled: clients.on_cancelled,
    events.ExpressAsked: express.on_asked,
    events.RequestCame: admission.on_request,
    events.WorkerStarted: processes.on_started,
    events.WorkerSaid: workers.on_said,
    events.WorkerPrinted: workers.on_printed,
    events.WorkerEnded: deaths.on_ended,
    events.WorkerNotStarted: deaths.on_not_started,
    events.Investigated: faults.on_investigated,
    events.DeadlinePassed: _on_deadline,
    events.StopAsked: _on_stop,
}
