"""What can happen to the core, and what it can ask for in return."""

from typing import Any, NamedTuple

from cudaward_doctor.watch import Outcome
from cudaward_proto.messages import Answer, Hello, Message, Printed, Request
from cudaward_proto.report import Report

Route = bytes | int  # the connection that a reply must take: ZeroMQ's, or the control socket's


class ClientArrived(NamedTuple):
    client: int
    pid: int
    session: bytes
    hello: Hello


class ClientLeft(NamedTuple):
    client: int


class SegmentShared(NamedTuple):
    client: int
    segment: int
    size: int | None  # None if the broker had no room for its descriptor


class SegmentReleased(NamedTuple):
    client: int
    segment: int


class RequestCame(NamedTuple):
    route: Route
    request: Request


class JobCancelled(NamedTuple):
    client: int
    job: int


class ExpressAsked(NamedTuple):
    client: int


class WorkerStarted(NamedTuple):
    worker: int
    pid: int


class WorkerSaid(NamedTuple):
    """A SlabMade is passed on only if the broker could keep its descriptor."""

    worker: int
    message: Message


class WorkerPrinted(NamedTuple):
    worker: int
    printed: Printed


class WorkerEnded(NamedTuple):
    """It has been reaped, and everything that it said has been passed on."""

    worker: int
    outcome: Outcome


class WorkerNotStarted(NamedTuple):
    worker: int
    reason: str


class Investigated(NamedTuple):
    case: int
    report: dict[str, Any]


class DeadlinePassed(NamedTuple):
    pass


class StopAsked(NamedTuple):
    pass


Event = (
    (ClientArrived | ClientLeft | SegmentShared | SegmentReleased | RequestCame | JobCancelled)
    | (WorkerStarted | WorkerSaid | WorkerPrinted | WorkerEnded | WorkerNotStarted)
    | (ExpressAsked | Investigated | DeadlinePassed | StopAsked)
)


class TellClient(NamedTuple):
    client: int
    message: Message


class Reply(NamedTuple):
    client: int | None  # None for a stranger, who gets the reply only if it can go at once
    route: Route
    message: Answer


class StartWorker(NamedTuple):
    worker: int
    python: str
    environment: dict[str, str]


class TellWorker(NamedTuple):
    worker: int
    message: Message


class EndWorker(NamedTuple):
    worker: int
    hung: bool  # take its stacks first


class InterruptWorker(NamedTuple):
    """Raise KeyboardInterrupt in the function that it is running, if there is one."""

    worker: int


class DropSlab(NamedTuple):
    """Close its descriptor."""

    slab: int


class DropParcel(NamedTuple):
    client: int
    job: int


class Investigate(NamedTuple):
    """Save a death's report, and answer with Investigated."""

    case: int
    report: Report
    outcome: Outcome | None  # given if the doctor should look deeper first
    hello: Hello
    about: dict[str, Any]


class Log(NamedTuple):
    text: str


class Exit(NamedTuple):
    pass


Instruction = (TellClient | Reply | StartWorker | TellWorker | EndWorker) | (
    InterruptWorker | DropSlab | DropParcel | Investigate | Log | Exit
)
