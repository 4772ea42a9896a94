"""A slice: about a millisecond of one stream's steps, one wait for the device, and one commit."""

from itertools import filterfalse
from math import inf
from typing import Any

from cudaward_daemon.worker.core.fusion import Fusion
from cudaward_daemon.worker.core.host import Host, OwnResult
from cudaward_daemon.worker.core.memory import MustWait
from cudaward_daemon.worker.core.plans import Plan, Plans
from cudaward_daemon.worker.core.steps import Inherited, Refused, Steps
from cudaward_daemon.worker.core.stream import Stream
from cudaward_daemon.worker.core.windows import may_begin_window
from cudaward_kernels.device import Device, DeviceLost
from cudaward_proto.activity import (
    BEGAN_NS,
    CLIENT,
    FIRST,
    IS_OWN_CODE,
    LAST,
    SLICES_DONE,
    STEPS,
    Activity,
)
from cudaward_proto.errors import ProtocolError
from cudaward_proto.frames import Step
from cudaward_proto.ledger import (
    ANSWERS_READ,
    ANSWERS_SIZE,
    JOBS,
    MAX_FAULT,
    WAKE_AT,
    Answer,
    fence,
    pack_fault,
    unpack_fault,
)
from cudaward_proto.messages import NeedSlab, NeedVerdict, Verdict

# A slice's cost is about the bytes that it touches.
_CPU_COST = 1 << 20
_LEAST_GPU_COST = 64 << 20
_MILLISECONDS_TO_READ_A_GPU = 32  # all of its memory: the larger ones are faster in proportion
_MILLISECONDS_WHEN_ALONE = 8  # the device idles for up to a tenth of one between slices
_MOST_STEPS = 256
_LONG_NS = 2_000_000
_ANSWER_ROOM = ANSWERS_SIZE - MAX_FAULT  # a slice ends at the first error that it answers
_BROKER_KNOWS_MORE = ("OutOfMemory", "LoadError")
# These come from values, so every attempt met them. After any other, a write may be half done.
_BEFORE_ANY_WRITE = ("IndexError", "ValueError")


class Slices:
    def __init__(self, device: Device, host: Host, activity: Activity, is_private: bool) -> None:
        self._device, self._host, self._activity = device, host, activity
        self._cost = _CPU_COST
        if device.is_asynchronous:
            self._cost = max(device.memory // _MILLISECONDS_TO_READ_A_GPU, _LEAST_GPU_COST)
        self._cost_when_alone = self._cost * _MILLISECONDS_WHEN_ALONE
        self._step_cost = self._cost // _MOST_STEPS
        self._plans = Plans(self._step_cost)
        self.steps = Steps(device, host, activity, self._plans, is_private)
        self._fusion = Fusion(device, self.steps, self._plans, self._cost)
        self._began_ns, self._is_contended = 0, False

    def run(self, stream: Stream, began_ns: int, is_alone: bool, is_contended: bool) -> bool:
        """False if it can do nothing until its client has read some answers.

        Raises ProtocolError if an entry is malformed.
        """
        noted, plans, steps, blocks = self._activity.words, self._plans, self.steps, stream.blocks
        position, count, failures, request = stream.position, 0, 0, None
        budget: float = self._cost_when_alone if is_alone and not stream.timeout else self._cost
        if position < stream.alone_until:
            budget = 0
        room = _ANSWER_ROOM - stream.answers_end + stream.words[ANSWERS_READ]
        answers: list[Answer] = []
        self._began_ns, self._is_contended = began_ns, is_contended
        queue, first = stream.queue, position
        while position - first < len(queue):
            entry = queue[position - first]
            if type(entry) is int:
                blocks.free(entry)
            elif entry is not None:
                try:
                    encoded, results, inputs, _, target = entry
                    plan, starts = plans[encoded]
                    for number in results:
                        if type(number) is not int:
                            raise TypeError
                except (TypeError, ValueError):
                    if count:
                        break
                    raise ProtocolError(f"this is no step and no free: {entry!r:.80}") from None
                may_fuse = plan.fuses and position >= stream.singly_until and budget > 0
                if may_fuse and may_begin_window(queue, position - first, plan, plans):
                    try:
                        if done := self._fuse(stream, plan, position, count, budget):
                            position, count, budget = done
                            continue
                    except MustWait as waiting:
                        request = waiting.request
                        break
                budget -= plan.cost
                if budget < 0 and count:
                    break
                if target is not None and (room := room - plan.answer_size) < 0:
                    break
                if not count:
                    self._note(stream, plan, position)
                count += 1
                noted[LAST], noted[STEPS] = position, count
                try:
                    blocks.read.update(inputs)  # even if it is refused: a replay may not be
                    if stream.verdicts or stream.reply:
                        steps.heed_broker(stream, plan, entry, position)
                    if plan.fills or plan.writes:
                        run, is_new = steps.fill if plan.fills else steps.write, not plan.program
                        output = run(stream, plan, starts, entry, position)
                        if is_new and self._host.now_ns() - began_ns > _LONG_NS:  # it compiled
                            budget = -inf
                    else:
                        output = steps.run_other(stream, plan, entry, position)
                except MustWait as waiting:
                    request, count = waiting.request, count - 1
                    break
                except DeviceLost:
                    raise
                except Exception as error:
                    fault = self._fail(stream, plan, entry, position, error)
                    if isinstance(fault, NeedVerdict):
                        request, count = fault, count - 1
                        break
                    failures += 1
                    if target is not None:
                        answers.append((position, fault, b"", 0, False))
                        budget = -inf
                else:
                    if target is not None:
                        answers.append(_answer(position, output))
            position += 1
        if noted[CLIENT] and not self._finish(stream, position):
            return True
        has_moved = position != stream.position
        if has_moved:
            stream.words[JOBS] += count - failures
            stream.commit(position, answers)
            noted[SLICES_DONE] += count > failures
            fence()
            if (wake_at := stream.words[WAKE_AT]) and (answers or position >= wake_at):
                self._host.wake(stream.client)
        noted[CLIENT] = 0
        if blocks.holders and not stream.reply:
            steps.memory.drop_unheld(stream)
        if request:
            stream.is_parked = True
            stream.has_wished = type(request) is NeedSlab and not request.least
            self._host.tell(request)
        return has_moved or room >= 0

    def _note(self, stream: Stream, plan: Plan, position: int) -> None:
        """That a slice begins. The broker believes the rest once it sees the client."""
        noted = self._activity.words
        noted[FIRST], noted[LAST], noted[STEPS] = position, position, 1
        noted[BEGAN_NS], noted[IS_OWN_CODE] = self._began_ns, 0
        self._activity.text[:] = plan.text
        noted[CLIENT] = stream.client

    def _fuse(
        self, stream: Stream, plan: Plan, position: int, count: int, budget: float
    ) -> tuple[int, int, float] | None:
        """Those three after the window that starts here, if it can be run. Raises MustWait."""
        noted, fusion = self._activity.words, self._fusion
        if not count:
            self._note(stream, plan, position)
        noted[LAST], noted[STEPS] = position, count + 1  # to find one may load NVRTC, and kernels
        if stream.reply and stream.has_wished:
            self.steps.take_wish(stream)
        if not (found := fusion.find(stream, position, self._began_ns, self._is_contended)):
            return None
        window, fused = found
        steps = len(window.constants)
        budget -= fused.cost + self._step_cost * (1 + steps // 4)
        if budget < 0 and count:
            raise MustWait
        noted[LAST], noted[STEPS] = stream.position + window.end - 1, count + steps
        if not fusion.run(stream, window, fused, position):
            stream.singly_until = stream.position + window.end
            return None
        return stream.position + window.end, count + steps, budget

    def _fail(
        self, stream: Stream, plan: Plan, step: Step, position: int, error: Exception
    ) -> bytes | NeedVerdict:
        """Mark the step's results with its error, which comes back packed."""
        blocks, is_deferred = stream.blocks, plan.fills or plan.writes
        changed = [number for number in step[1] if is_deferred and number in blocks.places]
        if isinstance(error, Inherited) and not changed:
            fault = error.fault
        else:
            if isinstance(error, Inherited):
                failed = unpack_fault(error.fault)
                blocks.mark_seen(error.fault)  # the new one tells it
            else:
                failed = error.failed if isinstance(error, Refused) else self._host.explain(error)
                if failed.error in _BROKER_KNOWS_MORE and not isinstance(error, Refused):
                    return NeedVerdict(stream.client, position, failed)
            if is_deferred:  # it will be read far from its cause
                failed = failed._replace(message=f"{plan.description} failed: {failed.message}")
                fault = blocks.new_fault(failed, position)
            else:
                fault = pack_fault(failed)
            if plan.writes and failed.error not in _BEFORE_ANY_WRITE:
                changed = list(filterfalse(blocks.is_writable, changed))
        for number in step[1]:
            (blocks.warn if number in changed else blocks.poison)(number, fault)
        if not is_deferred:
            blocks.mark_seen(fault)
        return fault

    def _finish(self, stream: Stream, end: int) -> bool:
        """If the wait fails, nobody knows which step did, so they run again one at a time."""
        noted = self._activity.words
        try:
            self._device.finish()
        except DeviceLost:
            raise
        except Exception as error:
            if noted[STEPS] == 1:
                failed, first = self._host.explain(error), noted[FIRST]
                has_begun = bool(noted[IS_OWN_CODE])
                stream.add_verdict(Verdict(stream.client, first, first + 1, has_begun, failed))
            stream.alone_until, noted[CLIENT] = end, 0
            stream.recover()
            return False
        return True


def _answer(position: int, output: Any) -> Answer:
    return (
        output.answer(position) if type(output) is OwnResult else (position, None, output, 0, False)
    )
