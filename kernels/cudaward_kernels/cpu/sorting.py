"""Sorting and searching, in NumPy.

Its stable sorts are several times slower than its others. So those are used, and then whatever
shows the order of equal elements is put right.
"""

import numpy as np

from cudaward_kernels.cpu.elements import Elements, need_scratch, program_of
from cudaward_kernels.cpu.slabs import HostSlabs
from cudaward_kernels.device import Program
from cudaward_proto.operations.sorting import Search, Sort
from cudaward_proto.operations.views import dense_size

_SEARCHED_AT_ONCE = 1 << 15
_FEW = 256  # elements, whose stable sort is quicker than any repair


def prepare_sort(operation: Sort, slabs: HostSlabs) -> Program:
    _, axis, gives_indices, kth = operation
    scratch = 3 * dense_size("int64", operation.shape) * gives_indices

    def sort(source: Elements, out: Elements) -> None:
        need_scratch(scratch)
        if not out.size:
            return
        source, out = source.swapaxes(axis, -1), out.swapaxes(axis, -1)
        if not gives_indices:
            out[...] = source
            out.partition(kth) if kth else _sort(source, out)
        elif kth:
            out[...] = source.argpartition(kth)
        else:
            _argsort(source, out)

    return program_of(sort, operation, slabs)


def _sort(source: Elements, out: Elements) -> None:
    kind = out.dtype.kind
    is_counted = out.itemsize == 1  # the stable sort of bytes is a radix sort
    out.sort(kind="stable" if kind == "c" or is_counted or out.size <= _FEW else None)
    if kind == "f" and out.size > _FEW:
        # Zeros and NaNs have signs. Each row has as many of them as it had.
        if (zeros := out == 0).any():
            out[zeros] = source[source == 0]
        if np.isnan(out[..., -1]).any():
            out[np.isnan(out)] = source[np.isnan(source)]


def _argsort(source: Elements, out: Elements) -> None:
    length = source.shape[-1]
    if source.size <= _FEW or source.dtype.kind == "c" or source.itemsize < 4 or length >> 31:
        out[...] = source.argsort(kind="stable")
    elif source.itemsize == 4:
        _sort_with_positions(_ranks(source), np.arange(length), out)
    else:
        order = source.argsort()
        values = np.take_along_axis(source, order, -1) if source.ndim > 1 else source.take(order)
        rises = (values[..., 1:] != values[..., :-1]) & (values[..., :-1] == values[..., :-1])
        if rises.all():
            out[...] = order
        else:
            out[..., 0], out[..., 1:] = 0, rises
            _sort_with_positions(np.cumsum(out, -1, out=out), order, out)


def _ranks(source: Elements) -> Elements:
    """int32 values in the same order."""
    if source.dtype.kind != "f":
        return source if source.dtype.kind == "i" else (source ^ np.uint32(1 << 31)).view(np.int32)
    bits = (source + np.float32(0)).view(np.int32)  # -0 becomes 0
    bits ^= bits >> 31 & 0x7FFFFFFF
    bits[np.isnan(source)] = 0x7FFFFFFF
    return bits


def _sort_with_positions(ranks: Elements, positions: Elements, out: Elements) -> None:
    np.left_shift(ranks, 32, out, dtype=np.int64)
    out |= positions
    out.sort()
    out &= 0xFFFFFFFF


def prepare_search(operation: Search, slabs: HostSlabs) -> Program:
    table_view, _, is_right = operation
    scratch = 0 if table_view.is_dense else dense_size(table_view.dtype, table_view.shape)

    def search(table: Elements, values: Elements, out: Elements) -> None:
        need_scratch(scratch)
        table = np.ascontiguousarray(table)
        for start in range(0, out.size, _SEARCHED_AT_ONCE):
            part = slice(start, start + _SEARCHED_AT_ONCE)
            out[part] = table.searchsorted(values[part], "right" if is_right else "left")

    return program_of(search, operation, slabs)
