"""Looks ahead in a stream's queue for steps that may be fused, and for the frees among them."""

from typing import Any, NamedTuple

from cudaward_daemon.worker.core.plans import Plan, Plans

_MOST_STEPS, _MOST_ENTRIES = 128, 512
_GLANCE = 6  # entries: a step is seldom followed by more frees

Operand = int | tuple[int, int]  # a block's number; with a start, unless that is 0


class Window(NamedTuple):
    """The key tells its structure, with each operand by its place in `operands`.

    For a step it has the plan, each input and its block, and the result. For a free it has ~place.
    """

    key: tuple[Any, ...]
    operands: list[Operand]
    constants: list[bytes]  # of each step
    other_frees: list[int]
    end: int  # in the queue
    cost: float  # of its steps, if they ran singly
    is_open: bool  # it ends only because the queue does


def may_begin_window(queue: list[Any], start: int, plan: Plan, plans: Plans) -> bool:
    """A quick look, which spares a lone step the cost of `look_ahead`."""
    if plan.writes:
        return False
    for entry in queue[start + 1 : start + _GLANCE]:
        if type(entry) is tuple:
            try:
                return plans[entry[0]][0].fuses
            except (TypeError, ValueError, IndexError):
                return False
    return True


def look_ahead(queue: list[Any], start: int, plans: Plans, budget: float, may_store: Any) -> Window:
    """Raises TypeError or ValueError if an entry is malformed.

    `may_store` tells of a block whether a write to it can start now. A write ends a window.
    """
    key, constants, frees = list[Any](), list[bytes](), list[int]()
    places: dict[Operand, int] = {}
    cost, live, is_ending, is_open = 0.0, 0, False, False
    best = None  # where to cut one that is too long: where the fewest temporaries are alive
    fewest = end = start + _MOST_ENTRIES
    for index in range(start, min(len(queue), end)):
        entry = queue[index]
        if type(entry) is int:
            live -= 1
            key.append(~places[entry]) if entry in places else frees.append(entry)
            continue
        if entry is None:
            continue
        placed, results, inputs, data, target = entry
        plan: Plan
        plan, starts = plans[placed]
        if is_ending or not plan.fuses or target is not None:
            end, best = index, None
            break
        if live <= fewest and 2 * len(constants) >= _MOST_STEPS:
            fewest, best = live, (len(key), len(constants), len(frees), index, cost)
        if len(constants) == _MOST_STEPS or (cost + plan.cost > budget and constants):
            end = index
            break
        (result,) = results
        if type(result) is not int or type(data) is not bytes or len(data) != plan.data_size:
            raise TypeError
        if is_ending := plan.writes:
            if result in places or result in inputs or not may_store(result):
                end, best = index, None
                break
            inputs = (result, *inputs)
        key.append(plan)
        if starts:
            for number, at in zip(inputs, starts, strict=True):
                block = places.setdefault(number, len(places))
                key += places.setdefault((number, at), len(places)) if at else block, block
        else:
            for number in inputs:
                key += (places.setdefault(number, len(places)),) * 2
        live += result not in places
        key.append(places.setdefault(result, len(places)))
        constants.append(data)
        cost += plan.cost
    else:
        is_open, end = len(queue) < end, min(len(queue), end)
    if best and not is_open:
        keys, steps, freed, end, cost = best
        del key[keys:], constants[steps:], frees[freed:]
    return Window(tuple(key), list(places), constants, frees, end, cost, is_open)
