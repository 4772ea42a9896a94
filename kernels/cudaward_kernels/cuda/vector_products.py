"""Products of which one operand is a vector, as sums of elementwise products.

They are bound by memory, and the kernel of reduce.cu reads that faster than cuBLAS's GEMM does for
such shapes. It also takes any strides, and a third of the time to start.
"""

from cudaward_kernels import chains
from cudaward_kernels.chains import INPUT, NODE, Chain, Node, Reduction
from cudaward_kernels.cuda import reduce
from cudaward_kernels.cuda.launcher import Launcher
from cudaward_kernels.device import Program
from cudaward_proto.operations.arrays import MatrixProduct, Reduce
from cudaward_proto.operations.views import View, dense_strides

# A product of 16-bit floats would be rounded before it was added.
_DTYPES = ("float32", "float64", "complex64", "complex128")


def suits(operation: MatrixProduct) -> bool:
    """cuBLAS is better at a batch that repeats its matrix, which is a product of matrices."""
    matrix, _ = _operands(operation)
    is_few = len(matrix.shape) <= chains.MAX_AXES
    is_thin = 1 in operation.shape[-2:] and 0 not in matrix.strides
    return is_thin and is_few and matrix.dtype in _DTYPES


def prepare(operation: MatrixProduct, launcher: Launcher) -> Program:
    matrix, vector = _operands(operation)
    dtype, sizes, steps, _ = matrix
    order = sorted(range(len(sizes)), key=lambda axis: -abs(steps[axis]))
    shape, places = tuple([sizes[axis] for axis in order]), tuple(map(order.index, sorted(order)))
    products = View(dtype, sizes, tuple([dense_strides(shape)[at] for at in places]), 0)
    total = Reduce("sum", products, int(operation.a.shape[-1] > 1), dtype, 0.0)

    a, b = (matrix, vector) if operation.shape[-1] == 1 else (vector, matrix)
    inputs = tuple(
        view._replace(shape=shape, strides=tuple([view.strides[axis] for axis in order]))
        for view in (a, b)
    )
    multiply = Node("multiply", (dtype, dtype), dtype, ((INPUT, 0), (INPUT, 1)))
    chain = Chain(shape, inputs, (), (multiply,), (), Reduction((NODE, 0), total, places))
    return chains.as_program(reduce.prepare_chain(chain, launcher))


def _operands(operation: MatrixProduct) -> tuple[View, View]:
    """The matrix and the vector, with the result's axes and then the summed one, squeezed."""
    a, b, _ = operation
    shape, (*batch, along, across) = (*operation.shape, a.shape[-1]), b.strides
    a = a._replace(shape=shape, strides=(*a.strides[:-1], 0, a.strides[-1]))
    b = b._replace(shape=shape, strides=(*batch, 0, across, along))
    a, b = chains.squeezed(a), chains.squeezed(b)
    return (a, b) if operation.shape[-1] == 1 else (b, a)
