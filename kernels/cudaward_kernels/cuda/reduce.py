"""Chains that end in a reduction, through the kernel of reduce.cu."""

import struct
from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

from cudaward_kernels import chains
from cudaward_kernels.chains import INPUT, Chain, ChainProgram, Reduction
from cudaward_kernels.cuda import layout
from cudaward_kernels.cuda.chains import (
    binder,
    blank_words,
    columns_of,
    repeated_columns,
    source_of,
)
from cudaward_kernels.cuda.launcher import THREADS, WARP, Kernel, Launch, Launcher, do_nothing
from cudaward_kernels.cuda.layout import (
    ALL_AXES,
    FEW_AXES,
    WIDEST_LOAD,
    Axis,
    power_of_two,
    type_name,
)
from cudaward_kernels.device import Buffer, Program
from cudaward_proto.errors import ProtocolError
from cudaward_proto.messages import Place
from cudaward_proto.operations.arrays import Reduce
from cudaward_proto.operations.views import ITEM_SIZES, REAL_PARTS, View, dense_strides

Axes = list[Axis]

_STATE_SIZE = 48  # as in the source
_LOADS = 4  # that a thread has in flight
_LIGHT = 4  # inputs and nodes. A longer chain keeps a thread busy with half as many loads.
# The second pass's chain. Only its one input's type is not a dtype.
_OF_STATES = Chain((), (View("bool", (), (), 0),), (), (), (), Reduction((INPUT, 0), *[None] * 2))  # type: ignore[arg-type]
_STATES_SOURCE = source_of(_OF_STATES, (0,)).replace("bool8", "State")

_MAX_PACK = 8  # each element of a pack has a state of its own, in registers
_SHORTEST_SPLIT = 16  # loads for a thread; fewer do not pay for the second pass
_LONGEST_RUN = 1024  # loads for a thread; more would pile up rounding errors
_MAX_SPLITS = 65535

_REDUCERS = {
    "sum": "Sum",
    "prod": "Product",
    "min": "Least",
    "max": "Greatest",
    "nanmin": "LeastNumber",
    "nanmax": "GreatestNumber",
    "mean": "Mean",
    "var": "Variance",
    "std": "Deviation",
    "any": "Greatest",
    "all": "Least",
    "argmin": "WhereLeast",
    "argmax": "WhereGreatest",
}


class Pass(NamedTuple):
    """How one launch shares out its work."""

    width: int  # elements in a load
    across: bool
    lanes: int  # threads of a block that share a column
    splits: int  # blocks that share it
    blocks: int


def prepare(operation: Reduce, launcher: Launcher) -> Program:
    has_no_identity = operation.function.endswith(("min", "max"))
    if has_no_identity and 0 in operation.source.shape[len(operation.shape) :]:
        raise ValueError(f"{operation.function} of no elements has no answer")
    if 0 in operation.shape:
        return do_nothing
    return chains.as_program(prepare_chain(chains.of_one_reduction(operation), launcher))


def prepare_chain(chain: Chain, launcher: Launcher, *, waits: bool = True) -> ChainProgram:
    """The order of the sums is that which the operation's own source would give."""
    assert chain.reduction
    _, operation, _ = chain.reduction
    source, results, threads = operation.source, prod(operation.shape), launcher.threads_to_fill
    pack = min(_MAX_PACK, WIDEST_LOAD // ITEM_SIZES[source.dtype])
    chain, kept, reduced, offset = _axes(chain)
    own_kept, own_reduced = _only(kept, -2, -1), _only(reduced, -1)
    plan = share_out(own_kept, own_reduced, offset, pack, threads, _MAX_SPLITS)
    arrays = range(1, len(kept[0]) - 2)
    kept, reduced = _only(kept, *arrays, -1), _only(reduced, *arrays)
    length = prod(source.shape[len(operation.shape) :])

    def launch(plan: Pass, chain: Chain, text: str, kept: Axes, reduced: Axes) -> Launch:
        axes = (
            [*reduced, *(x[:-1] for x in kept)]
            if plan.across
            else [*(x[:-1] for x in kept), *reduced]
        )
        is_whole = axes[-1][0] % plan.width == 0 or (not plan.across and len(reduced) == 1)
        repeats = repeated_columns(chain, axes, plan.width) if is_whole else None
        repeats = 0 if plan.width == 1 else repeats
        capacity = FEW_AXES if max(len(kept), len(reduced)) <= FEW_AXES else ALL_AXES
        macros = {
            "DTYPE": type_name(_element_dtype(operation)),
            "REDUCER": _REDUCERS[operation.function],
            "RESULT": type_name(operation.result_dtype),
            "WIDTH": plan.width,
            "ACROSS": int(plan.across),
            "AXES": capacity,
            "COLUMNS": len(reduced[0]) - 1,
            "REPEATS": repeats or 0,
            "IS_PACKED": int(repeats is not None),
            "LOADS": _LOADS if len(chain.inputs) + len(chain.nodes) <= _LIGHT else _LOADS // 2,
        }
        [correction] = struct.unpack("q", struct.pack("d", operation.correction))
        job = [*blank_words(chain), 0, 0, results, prod(x[0] for x in reduced), length, correction]
        job += plan.lanes.bit_length() - 1, *layout.words(kept, capacity)
        job += layout.words(reduced, capacity)
        kernel = Kernel("reduce.cu", macros, "reduce", text, waits)
        return launcher.launch(kernel, plan.blocks, job, blocks_down=plan.splits)

    first = launch(plan, chain, source_of(chain, columns_of(chain)[1]), kept, reduced)
    run, address, result_word = (
        binder(chain, first, launcher),
        launcher.address,
        len(blank_words(chain)),
    )

    def in_one_pass(places: Sequence[Place], constants: bytes | Buffer) -> None:
        first.words[result_word] = address(places[-1])
        run(places, constants)

    if plan.splits == 1:
        return in_one_pass
    sizes, _, result_strides = zip(*own_kept, strict=True)
    kept = list(zip(sizes, dense_strides(sizes), result_strides, strict=True))
    reduced = [(plan.splits, results)]
    second = share_out(kept, reduced, 0, 1, threads, 1)
    merge = launch(second, _OF_STATES, _STATES_SOURCE, kept, reduced)
    states_size, merged_word = plan.splits * results * _STATE_SIZE, len(blank_words(_OF_STATES))

    def in_two_passes(places: Sequence[Place], constants: bytes | Buffer) -> None:
        first.words[result_word + 1] = merge.words[0] = address(launcher.scratch(states_size))
        merge.words[merged_word] = address(places[-1])
        run(places, constants)
        merge.start()

    return in_two_passes


def _only(axes: Axes, *columns: int) -> Axes:
    """With those of their strides, and then as few as possible."""
    chosen = [(axis[0], *(axis[column] for column in columns)) for axis in axes]
    return layout.merged(chosen) or [(1, *[0] * len(columns))]


def _element_dtype(operation: Reduce) -> str:
    """What the elements are cast to."""
    own, result = operation.source.dtype, operation.result_dtype
    is_inexact = "float" in result or result in REAL_PARTS
    match operation.function:
        case "sum" | "prod":
            return result
        case "any" | "all" if result == "bool":
            return result
        case "min" | "max" | "nanmin" | "nanmax" if result == own:
            return own
        case "argmin" | "argmax" if result == "int64":
            return own
        case "mean" if is_inexact:
            return result
        case "var" | "std" if "float" in result:
            return own if own in REAL_PARTS else result
    raise ProtocolError(f"there is no {operation.function!r:.40} from {own} to {result}")


def _axes(chain: Chain) -> tuple[Chain, Axes, Axes, int]:
    """The kept axes and the reduced ones, in the order of the source's memory, and where it starts.

    Each has the strides of the chain's columns and of the source; a kept one has the result's too.
    """
    assert chain.reduction
    _, operation, places = chain.reduction
    (_, shape, strides, offset), outer = operation.source, len(operation.shape)
    columns, _ = columns_of(chain)
    axes = [(shape[n], *(own[at] for own in columns), strides[n]) for n, at in enumerate(places)]
    pairs = zip(axes, dense_strides(operation.shape), strict=False)
    kept = sorted([(*axis, step) for axis, step in pairs], key=lambda x: -(abs(x[-2]) or inf))
    reduced = axes[outer:]
    if 0 in shape:
        reduced = [(0, *[0] * (len(columns) + 1))]
    elif not operation.function.startswith("arg"):  # whose answers depend on the order
        reduced.sort(key=lambda axis: -(abs(axis[-1]) or inf))
        # A complex product depends on which elements come last, and NumPy reverses no axis.
        may_reverse = operation.function != "prod" or operation.result_dtype not in REAL_PARTS
        if may_reverse and (back := sum((x[0] - 1) * min(x[-1], 0) for x in reduced)):
            offset += back  # only the source of a chain with no nodes runs backwards
            chain = chain._replace(inputs=(chain.inputs[0]._replace(offset=offset),))
            reduced = [tuple(map(abs, axis)) for axis in reduced]
    return chain, kept or [(1, *[0] * (len(columns) + 2))], reduced, offset


def _gap(axis: Axis) -> float:
    return abs(axis[1]) or inf


def share_out(
    kept: Sequence[Axis],
    reduced: Sequence[Axis],
    offset: int,
    pack: int,
    threads: int,
    max_splits: int,
) -> Pass:
    """Neighbouring threads read neighbouring elements, and about `threads` of them have work."""
    across = _gap(kept[-1]) < _gap(reduced[-1])
    axes = [*reduced, *kept] if across else [*kept, *reduced]
    is_packed = (
        max(len(kept), len(reduced)) <= FEW_AXES
        and layout.lies_in_packs(axes, 0, offset, pack)
        and (axes[-1][0] % pack == 0 or (not across and len(reduced) == 1))
    )
    width = pack if is_packed else 1
    columns = prod(axis[0] for axis in kept) // (width if across else 1)
    loads = prod(axis[0] for axis in reduced) // (1 if across else width)

    if across:  # a warp stays in one row, if the rows are that wide
        lanes = max(1, THREADS // power_of_two(columns))
        most_lanes = max(lanes, THREADS // WARP)
    else:
        lanes, most_lanes = min(WARP, power_of_two(-(-loads // _LOADS))), THREADS
    while lanes < most_lanes and (
        (columns * lanes < threads and loads > lanes * _LOADS) or loads > lanes * _LONGEST_RUN
    ):
        lanes *= 2
    blocks, run = -(-columns * lanes // THREADS), loads // lanes
    splits = max(min(threads // (blocks * THREADS), run // _SHORTEST_SPLIT), run // _LONGEST_RUN)
    return Pass(width, across, lanes, min(max(splits, 1), max_splits), blocks)
