"""Everything that the broker knows. A worker holds nothing that is not also here.

A client's request is a Job in its queue. `planning` turns the job at the head into Tasks, whose
blocks have places. `dispatch` sends those to the worker of the client's Station, and `answers`
retires them. A client's tasks run, and are acknowledged, in order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import Any, Literal, NamedTuple

from cudaward_daemon.core.events import Instruction, Reply, Route, TellClient
from cudaward_daemon.core.heap import Heap
from cudaward_proto import messages
from cudaward_proto.messages import Found, Hello, Place, Ready, Step
from cudaward_proto.report import Finding
from cudaward_proto.steps import Entry


class Settings(NamedTuple):
    idle_limit: float
    memory_limit: int | None  # for a client that names none
    python: str
    environment: dict[str, str]


@dataclass(eq=False, slots=True)
class Case:
    """A report. Errors that carry it are held back until the doctor has finished with it."""

    report: dict[str, Any] | None = None
    held: list[Reply | TellClient] = field(default_factory=list)
    is_cited: bool = False


@dataclass(eq=False, slots=True)
class Fault:
    """An error. One object marks every block that it has spoilt."""

    error: str
    message: str
    case: Case | None = None


@dataclass(eq=False, slots=True)
class Slab:
    id: int
    size: int
    device: Device
    writable: bool = True
    is_kept: bool = False  # the broker has its descriptor


@dataclass(eq=False, slots=True)
class Block:
    """The memory of one array and its views."""

    place: Place | None  # None only with a fault
    size: int
    fault: Fault | None = None
    publication: Publication | None = None


@dataclass(eq=False, slots=True)
class Publication:
    name: str
    version: bytes
    layout: bytes
    block: Block
    slab: Slab
    publisher: int
    holders: int = 0  # its name, and each lookup


PlacedStep = tuple[bytes, Block | None, list[Block], bytes]  # operation, result, inputs, constants
JobRequest = (messages.Job | messages.Batch | messages.Synchronize) | (
    messages.Publish | messages.Lookup | messages.Unpublish
)


@dataclass(eq=False, slots=True)
class Job:
    client: Client
    route: Route
    request: JobRequest
    came_at: float
    parts: list[bytes] | None = None
    plain_bytes: int = 0
    entries: deque[Entry] | None = None  # what is left to plan of a batch
    tasks: int = 0  # unacknowledged
    slab: Slab | None = None  # made for its publication


@dataclass(eq=False, slots=True)
class Task:
    """What a worker gets in one message: a job, some steps of a batch, or a slab to make."""

    job: Job
    cost: int  # about how many bytes it touches
    steps: list[PlacedStep]
    slab: Slab | None = None
    writes: list[Block] | None = None  # not None for own code
    frees: list[Block] | None = None  # dropped since it was planned; it may be the last to use them
    awaited_by: list[Client] | None = None  # who need those frees
    pieces: list[bytes] | None = None  # of its output, until Done
    faults: dict[int, Fault] | None = None  # of its steps, until Done
    is_sent: bool = False
    suspect: bool = False  # it was in a worker that killed itself, so it runs alone
    grace_ends: float = inf  # set when it is cancelled, or its client leaves


@dataclass(eq=False, slots=True)
class Shortage:
    """How far the search for one block's memory has come."""

    stage: Literal["ask", "wait", "ask again", "give up"] = "ask"
    awaited: int = 0  # tasks
    refusal: Fault | None = None


@dataclass(eq=False, slots=True)
class Client:
    id: int
    pid: int
    session: bytes
    hello: Hello
    limit: float
    device_key: str | None = None  # chosen for it, and perhaps not yet loaded
    station: Station = field(init=False)  # from its welcome on
    is_welcome: bool = False
    is_gone: bool = False
    is_moving: bool = False  # to a private worker, once the shared one has none of its tasks
    segments: dict[int, int | None] = field(default_factory=dict)  # their sizes
    jobs: dict[int, Job] = field(default_factory=dict)  # unanswered
    parts: dict[int, list[bytes]] = field(default_factory=dict)  # of jobs still arriving
    # A Cancel can overtake its job, which comes by another socket.
    cancelled_early: dict[int, None] = field(default_factory=dict)
    plain_bytes: int = 0
    queue: deque[Job] = field(default_factory=deque)  # not yet planned in full
    tasks: deque[Task] = field(default_factory=deque)  # unacknowledged
    ready: deque[Task] = field(default_factory=deque)  # those that are not at a worker
    blocks: dict[int, Block] = field(default_factory=dict)
    slabs: dict[int, Slab] = field(default_factory=dict)
    heap: Heap = field(default_factory=Heap)
    memory: int = 0  # of its blocks
    shortage: Shortage | None = None
    has_faults: bool = False  # on any block, ever
    unseen: dict[Fault, None] = field(default_factory=dict)
    output_route: Route | None = None  # that of its latest own code
    is_in_line: bool = False
    turn: float = 0.0  # its device time, plus what it passed up while idle
    busy: float = 0.0
    jobs_done: int = 0


# In this order, but "ending" may follow any.
Phase = Literal["spare", "finding", "parked", "loading", "ready", "ending"]


class Reason(Enum):
    """Why the broker ended a worker."""

    NOT_NEEDED = "it was not needed"
    BROKEN = "it could not go on"
    LOAD_HUNG = "a step of loading took too long"
    JOB_OVERDUE = "its job took too long"
    JOB_UNWANTED = "its job was cancelled"
    JOB_MOVED = "its job kept others waiting, and moves to a private worker"
    EXPRESS_HUNG = "a product from an express lane took too long"


@dataclass(eq=False, slots=True)
class Worker:
    id: int
    hello: Hello  # whose environment it has
    started_at: float
    phase: Phase = "spare"
    station: Station | None = None  # None for a spare, and while it loads for clients that wait
    device_key: str | None = None
    pid: int | None = None
    waiting: list[Client] = field(default_factory=list)  # for this load to end
    attempt: int = 1
    found: Found | None = None
    may_have_context: bool = False
    was_ready: bool = False
    step: Step | None = None
    running: deque[Task] = field(default_factory=deque)  # sent and unacknowledged, in order
    busy_since: float = 0.0  # when running[0] began
    segments: set[tuple[int, int]] = field(default_factory=set)  # mapped: (client, segment)
    slabs: set[int] = field(default_factory=set)  # mapped
    express: Literal["closed", "open", "closing"] = "closed"
    slow_task_at: float = -inf  # when it was last sent one that an express lane could not carry
    deadline: float = inf
    reason: Reason | None = None
    culprit: Task | None = None  # what was running when the broker ended it
    finding: Finding | None = None

    @property
    def may_be_in_a_lane(self) -> bool:
        """Then its first task may be waiting for another client's product."""
        return self.express != "closed" and self.owner is None

    @property
    def owner(self) -> Client | None:
        return self.station.owner if self.station else None


@dataclass(eq=False, slots=True)
class Station:
    """A post that one worker after another fills: a device's shared one, or a client's own."""

    device: Device
    hello: Hello  # the environment in which it last loaded
    owner: Client | None = None
    worker: Worker | None = None
    line: list[tuple[float, int, Client]] = field(default_factory=list)  # a heap, by turn
    turn: float = 0.0  # of the latest client to be served
    last_served: int = 0
    contended_until: float = -inf
    start_worker_at: float = inf
    trouble: str | None = None  # why it can run no job
    # All three count in a row: progress clears them.
    deaths: int = 0
    outside_kills: int = 0
    failed_loads: int = 0


@dataclass(eq=False, slots=True)
class Device:
    key: str
    facts: Ready
    shared: Station = field(init=False)
    private: set[Station] = field(default_factory=set)
    slab_bytes: int = 0
    names: dict[str, Publication] = field(default_factory=dict)
    versions: dict[bytes, Publication] = field(default_factory=dict)
    restarts: int = 0  # of the shared worker
    busy: float = 0.0


@dataclass(eq=False, slots=True)
class State:
    settings: Settings
    now: float
    idle_since: float
    out: list[Instruction] = field(default_factory=list)
    stirred: list[Client] = field(default_factory=list)  # this event may let them go on
    clients: dict[int, Client] = field(default_factory=dict)
    sessions: dict[bytes, Client] = field(default_factory=dict)
    workers: dict[int, Worker] = field(default_factory=dict)
    spares: dict[Hashable, Worker] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)
    resolved: dict[Hashable, Found] = field(default_factory=dict)  # by loader key
    load_failure: Finding | None = None  # if the latest client got no device
    slabs: dict[int, Slab] = field(default_factory=dict)
    untrimmed: set[Client] = field(default_factory=set)
    cases: dict[int, Case] = field(default_factory=dict)  # under investigation
    next_worker: int = 1
    next_slab: int = 1
    wake_at: float = -inf  # no deadline is earlier
    trim_at: float = inf
    tend_spares_at: float = inf
    stop_by: float = inf
    exit_by: float = inf

    @property
    def stopping(self) -> bool:
        return self.stop_by != inf

    def due(self, time: float) -> float:
        """Every deadline passes through here."""
        if time < self.wake_at:
            self.wake_at = time
        return time

    def stations(self) -> list[Station]:
        return [each for d in self.devices.values() for each in (d.shared, *d.private)]
