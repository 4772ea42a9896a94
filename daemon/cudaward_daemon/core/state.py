"""Everything that the broker knows. It sees no job: it learns of those from shared memory.

A client belongs to a WorkerSlot, which one worker after another fills. Each worker is given the
client's ledger and slabs, and the verdicts on the steps that killed its predecessors.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import Literal, NamedTuple

from cudaward_daemon.core.events import Instruction
from cudaward_proto.activity import Activity, Slice
from cudaward_proto.actors import Spec
from cudaward_proto.ledger import COMMITTED, SUBMITTED, Ledger, Notice
from cudaward_proto.messages import Failed, Found, Hello, NeedSlab, Ready, Step, Verdict
from cudaward_proto.report import Finding
from cudaward_proto.sources import Source


class Settings(NamedTuple):
    idle_limit: float
    memory_limit: int | None  # for a client that names none
    python: str
    environment: dict[str, str]
    is_installed: Callable[[str], bool]  # of a Python
    is_stopped: Callable[[int], bool]  # of a pid
    has_descriptors: Callable[[], bool]  # to spare
    is_edited: Callable[[Source], bool]


@dataclass(eq=False, slots=True)
class Case:
    """A death's report. Whatever cites it waits until the doctor has finished."""

    citations: list[Callable[[Failed], None]] = field(default_factory=list)
    errors: list[Failed] = field(default_factory=list)  # one for each, which lacks the report


@dataclass(eq=False, slots=True)
class Slab:
    id: int
    size: int
    device: Device
    is_kept: bool = False  # the broker has its descriptor
    is_sealed: bool = False


@dataclass(eq=False, slots=True)
class Publication:
    name: str
    version: bytes
    layout: bytes
    size: int
    slab: Slab
    publisher: int
    holders: int = 0  # its name, each client that has looked it up, and `last_publishing`


@dataclass(eq=False, slots=True)
class Shortage:
    """A request for a slab that does not fit yet."""

    request: NeedSlab
    awaited: dict[Client, int]  # others, and the position up to which they may have sent frees
    give_up_at: float
    pinged: list[Worker] | None = None  # to give back their empty slabs


@dataclass(eq=False, slots=True)
class Client:
    id: int
    pid: int
    session: bytes
    hello: Hello
    ledger: Ledger
    limit: int
    device_key: str | None = None  # chosen for it, and perhaps not yet loaded
    slot: WorkerSlot = field(init=False)  # from its welcome on
    is_welcome: bool = False
    worker: Worker | None = None  # the one that has its ledger
    is_resumed: bool = False  # that worker takes its frames
    open_cases: int = 0  # no worker gets it before their verdicts are complete
    notice: Notice = field(default_factory=Notice)
    verdicts: dict[int, Verdict] = field(default_factory=dict)  # by their first position
    cancelled_at: dict[int, float] = field(default_factory=dict)  # by position
    alone_until: int = 0
    suspect_until: int = 0  # its calls before this were running when their actor crashed
    kills: tuple[int, int] = 0, 0  # the end of its calls at its actor's last death, and how often
    why_lost: str = "the daemon has lost this array's memory"
    segments: dict[int, int | Failed] = field(default_factory=dict)  # their sizes
    slabs: dict[int, Slab] = field(default_factory=dict)
    held: dict[int, Publication] = field(default_factory=dict)  # by slab
    # Its latest Publish or Unpublish, which a replay must not do again.
    last_publishing: tuple[int, Publication | None] | None = None
    shortage: Shortage | None = None
    waiting: tuple[int, float] | None = None  # what it had committed, and since when
    must_reach: int = 0  # at a stop, the position up to which its jobs are in hand

    @property
    def committed(self) -> int:
        return self.ledger.words[COMMITTED]

    @property
    def submitted(self) -> int:
        return self.ledger.words[SUBMITTED]

    @property
    def has_work(self) -> bool:
        notice = self.notice
        return self.submitted > max(self.committed, notice.refused_to) and not notice.lost


# In this order, but "ending" may follow any.
Phase = Literal["spare", "finding", "parked", "loading", "ready", "ending"]


class Reason(Enum):
    """Why the broker ended a worker."""

    NOT_NEEDED = "it was not needed"
    RETIRED = "it asked for a successor"
    FACTORY_FAILED = "its actor's factory raised an exception"
    BROKEN = "it could not go on"
    LOAD_HUNG = "a step of loading took too long"
    STALLED = "it took up no work"
    JOB_OVERDUE = "its job took too long"
    JOB_UNWANTED = "its job was cancelled"
    JOB_MOVED = "its job kept others waiting, and moves to a private worker"


@dataclass(eq=False, slots=True)
class Worker:
    id: int
    hello: Hello  # whose environment it has
    started_at: float
    phase: Phase = "spare"
    slot: WorkerSlot | None = None  # None for a spare, and while it loads for clients that wait
    device_key: str | None = None
    pid: int | None = None
    activity: Activity | None = None
    address: str | None = None  # of its socket for frames
    waiting: list[Client] = field(default_factory=list)  # for this load to end
    attempt: int = 1
    found: Found | None = None
    may_have_context: bool = False
    was_ready: bool = False
    step: Step | None = None
    pings: int = 0  # unanswered
    quiet_since: float = inf  # it has had a Ping, and has been seen to run nothing
    orphaned_at: dict[int, float] = field(default_factory=dict)  # by client, until the next Pong
    deadline: float = inf  # for a step of loading, or to be reaped
    reason: Reason | None = None
    culprit: Slice | None = None  # what was running when the broker ended it
    finding: Finding | None = None
    met_watchdog: bool = False  # the device ended its slice for taking too long

    @property
    def owner(self) -> Client | None:
        return self.slot.owner if self.slot else None

    @property
    def actor(self) -> Actor | None:
        return self.slot.actor if self.slot else None

    @property
    def is_private(self) -> bool:
        return self.slot is not None and self.slot.is_private

    @property
    def running(self) -> Slice | None:
        return self.activity.read() if self.activity else None


@dataclass(eq=False, slots=True)
class WorkerSlot:
    """A device's shared worker, or the private one of a client or an actor, through its deaths."""

    device: Device
    hello: Hello  # the environment in which it last loaded
    owner: Client | None = None
    clients: dict[int, Client] = field(default_factory=dict)
    actor: Actor | None = None
    worker: Worker | None = None
    clock: int = 0  # the virtual time that its last worker had reached
    start_worker_at: float = inf
    look_at: float = inf  # when to see what its worker is running
    trouble: str | None = None  # why it can run no job
    # All three count in a row: progress clears them.
    deaths: int = 0
    blameless_deaths: int = 0
    failed_loads: int = 0

    @property
    def is_private(self) -> bool:
        return self.owner is not None or self.actor is not None


@dataclass(eq=False, slots=True)
class Actor:
    spec: Spec
    slot: WorkerSlot  # whose clients are its handles
    recipe_size: int
    methods: tuple[str, ...] | None = None  # from its first build on
    is_built: bool = False  # in the worker that it has now
    sources: dict[str, Source] = field(default_factory=dict)  # by path
    holds: set[int] = field(default_factory=set)  # of forked processes
    ends_at: float = inf
    restarts: int = 0
    failed_builds: int = 0  # in a row
    why_not_built: Failed | None = None  # until that worker has been reaped
    lost: Failed | None = None  # why it has ended
    outcome: bytes | None = None  # what its factory raised, if that is why

    @property
    def is_held(self) -> bool:
        return bool(self.slot.clients or self.holds)


@dataclass(eq=False, slots=True)
class Device:
    key: str
    facts: Ready
    shared: WorkerSlot = field(init=False)
    private: set[WorkerSlot] = field(default_factory=set)
    slab_bytes: int = 0
    names: dict[str, Publication] = field(default_factory=dict)
    versions: dict[bytes, Publication] = field(default_factory=dict)
    restarts: int = 0  # of the shared worker
    past_busy: float = 0.0  # for clients that have left


@dataclass(eq=False, slots=True)
class State:
    settings: Settings
    now: float
    idle_since: float
    out: list[Instruction] = field(default_factory=list)
    clients: dict[int, Client] = field(default_factory=dict)
    workers: dict[int, Worker] = field(default_factory=dict)
    spares: dict[Hashable, Worker] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)
    actors: dict[bytes, Actor] = field(default_factory=dict)  # by id, of which one may have several
    actor_names: dict[str, Actor] = field(default_factory=dict)
    # Why each ended, and whether that was for want of handles.
    ended_actors: dict[bytes, tuple[Failed, bool]] = field(default_factory=dict)
    holds: dict[int, Actor] = field(default_factory=dict)
    resolved: dict[Hashable, Found] = field(default_factory=dict)  # by loader key
    load_failure: Finding | None = None  # if the latest client got no device
    short: dict[int, Client] = field(default_factory=dict)  # those with a shortage
    cases: dict[int, Case] = field(default_factory=dict)  # under investigation
    next_worker: int = 1
    next_slab: int = 1
    wake_at: float = -inf  # no deadline is earlier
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

    def slots(self) -> list[WorkerSlot]:
        return [each for d in self.devices.values() for each in (d.shared, *d.private)]
