"""Matrix products: the choice of who computes one, and resident views as they need them."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from cudaward_kernels.cuda import exact, vector_products
from cudaward_kernels.cuda.blas import TYPES, Blas
from cudaward_kernels.cuda.elementwise import prepare_copy
from cudaward_kernels.cuda.launcher import Launcher, do_nothing
from cudaward_kernels.cuda.schedule import (
    Axis,
    Matrices,
    Multiplier,
    Product,
    repeated,
    simplified,
    split_batch,
)
from cudaward_kernels.device import Buffer, Program
from cudaward_proto.messages import Place
from cudaward_proto.operations.arrays import MatrixProduct
from cudaward_proto.operations.views import ITEM_SIZES, View, aligned, dense_size, dense_strides

# A call costs about as long as copying this many bytes.
_BYTES_PER_CALL = 4 << 20
_LARGEST_SAVING_COPY = 256 << 20


class Products:
    def __init__(self, blas: Blas, launcher: Launcher, *, has_kernels: bool) -> None:
        self._blas = blas
        self._launcher = launcher
        self._has_kernels = has_kernels
        self._largest_saving_copy = _LARGEST_SAVING_COPY if has_kernels else 0
        self.multiplier = lru_cache(maxsize=1024)(self._multiplier)

    def prepare(self, operation: MatrixProduct) -> Program:
        launcher, address = self._launcher, self._launcher.address
        if not (size := dense_size(operation.result_dtype, operation.shape)):
            return do_nothing
        if not operation.a.shape[-1]:  # cuBLAS would leave an empty sum unwritten
            return lambda result, inputs, constants: launcher.clear(address(result), size)
        if self._has_kernels and vector_products.suits(operation):
            return vector_products.prepare(operation, launcher)

        views, copies, scratch_size = [operation.a, operation.b], [], 0
        for number, source in _to_copy(operation.a, operation.b, self._largest_saving_copy):
            offset = scratch_size // ITEM_SIZES[source.dtype]
            target = View.dense(source.dtype, source.shape)._replace(offset=offset)
            copies.append((number, prepare_copy(source, target, launcher)))
            views[number] = _stretched(target, views[number].shape)
            scratch_size += aligned(dense_size(source.dtype, source.shape))
        multiply = self._multiplier(operation.a.dtype, operation.tf32, *_product(*views))

        def in_place(result: Place, inputs: Sequence[Place], constants: bytes | Buffer) -> None:
            multiply(address(inputs[0]), address(inputs[1]), address(result))

        def from_copies(result: Place, inputs: Sequence[Place], constants: bytes | Buffer) -> None:
            scratch, places = launcher.scratch(scratch_size), list(inputs)
            for number, copy in copies:
                copy(scratch, (inputs[number],), constants)
                places[number] = scratch
            in_place(result, places, constants)

        return from_copies if copies else in_place

    def _multiplier(
        self, dtype: str, tf32: bool, product: Product, repeats: tuple[Axis, ...]
    ) -> Multiplier:
        if dtype in TYPES:
            return repeated(self._blas.prepare(dtype, tf32, product), repeats)
        return repeated(exact.prepare(dtype, product, self._launcher), repeats)


def _to_copy(a: View, b: View, largest_saving_copy: int) -> list[tuple[int, View]]:
    """Which operands must be made dense, or had better be, and what of each to copy."""
    unsuited = {n: _distinct(view) for n, view in enumerate((a, b)) if not _matrices(view)}
    suited = (
        _stretched(View.dense(view.dtype, unsuited[n].shape), view.shape) if n in unsuited else view
        for n, view in enumerate((a, b))
    )
    calls = prod(axis.size for axis in _product(*suited)[1])
    # Dense operands make one batch of any number of axes.
    size = dense_size(a.dtype, a.shape) + dense_size(b.dtype, b.shape)
    if size <= min((calls - 4) * _BYTES_PER_CALL, largest_saving_copy):
        return [(n, view) for n, view in enumerate((a, b)) if not view.is_dense]
    return list(unsuited.items())


def _distinct(view: View) -> View:
    """With each matrix that the batch repeats there only once."""
    batch = zip(view.shape[:-2], view.strides, strict=False)
    return view._replace(shape=(*(size if step else 1 for size, step in batch), *view.shape[-2:]))


def _stretched(view: View, shape: tuple[int, ...]) -> View:
    axes = zip(view.shape, view.strides, strict=True)
    return view._replace(shape=shape, strides=tuple(step * (size > 1) for size, step in axes))


def _matrices(view: View) -> Matrices | None:
    """The view as BLAS takes it, but for the batch's stride, or None if it cannot."""
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    offset = view.offset * ITEM_SIZES[view.dtype]
    batch = zip(view.shape[:-2], view.strides, strict=False)
    if any(size > 1 and step < 0 for size, step in batch):
        return None  # NVIDIA does not say that a batch may run backwards
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrices(offset, 0, columns if rows == 1 else down, False)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrices(offset, 0, rows if columns == 1 else across, True)
    return None


def _product(a: View, b: View) -> tuple[Product, tuple[Axis, ...]]:
    """For views that BLAS can take."""
    first, second = _matrices(a), _matrices(b)
    assert first and second
    (*sizes, m, k), n = a.shape, b.shape[-1]
    axes = map(Axis, sizes, a.strides, b.strides, dense_strides((*sizes, m, n)))
    simple, m = simplified(axes, m, None if first.transposed else first.leading)
    batch, repeats = split_batch(simple, a.dtype)
    first, second = first._replace(stride=batch.a), second._replace(stride=batch.b)
    return Product(first, second, Matrices(0, batch.c, n, False), m, n, k, batch.size), repeats
