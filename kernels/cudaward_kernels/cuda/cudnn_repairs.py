"""Launches the kernels of cudnn_repairs.cu, which follow cuDNN's where it mistakes infinities."""

from ctypes import addressof, c_int, c_uint, c_uint64, c_void_p
from functools import lru_cache
from math import prod
from typing import Any

from cudaward_kernels.cuda.driver import Gpu
from cudaward_kernels.cuda.launcher import THREADS, blocks_for
from cudaward_kernels.cuda.modules import Modules
from cudaward_proto.operations.nn import Conv2d, Pool2d
from cudaward_proto.operations.views import ITEM_SIZES

_PER_THREAD = 4  # as in the source
_KERNELS = ("finish_convolution", "finish_maximum_2", "finish_maximum_4", "finish_maximum_8")
_MINUS_INFINITY = {
    "float16": 0xFC00,
    "bfloat16": 0xFF80,
    "float32": 0xFF80 << 16,
    "float64": 0xFFF0 << 48,
}


class Repairs:
    """Each method takes the addresses of one piece of a batch, which cuDNN has just been given."""

    def __init__(self, gpu: Gpu, stream: int, modules: Modules) -> None:
        self._driver = gpu.driver
        self._stream = stream
        self._kernels = {name: modules.built_in("cudnn_repairs.cu", {}, name) for name in _KERNELS}

    def finish_convolution(
        self, operation: Conv2d, length: int, result: int, images: int, filters: int, bias: int = 0
    ) -> None:
        count = length * prod(operation.shape[1:])
        self._launch("finish_convolution", operation, count, result, images, filters, bias)

    def finish_maximum(self, operation: Pool2d, planes: int, result: int, images: int) -> None:
        dtype, count = operation.images.dtype, planes * prod(operation.shape[2:])
        name = f"finish_maximum_{ITEM_SIZES[dtype]}"
        self._launch(name, operation, count, result, images, _MINUS_INFINITY[dtype])

    def _launch(self, name: str, operation: Conv2d | Pool2d, count: int, *words: int) -> None:
        values = (_geometry(operation), c_uint(count), *map(c_uint64, words))
        pointers = (c_void_p * len(values))(*map(addressof, values))
        blocks = blocks_for(count, _PER_THREAD)
        self._driver.cuLaunchKernel(
            self._kernels[name], blocks, 1, 1, THREADS, 1, 1, 0, self._stream, pointers, None
        )


@lru_cache(maxsize=1024)
def _geometry(operation: Conv2d | Pool2d) -> Any:
    """The source's `struct Geometry`."""
    if isinstance(operation, Conv2d):
        images, filters = operation.images.shape[1:], operation.filters.shape
        per_group, dilation = filters[0] // operation.groups, operation.dilation
    else:
        images, filters = (1, *operation.images.shape[2:]), (1, 1, *operation.window)
        per_group, dilation = 1, (1, 1)
    steps = (*operation.stride, *operation.padding, *dilation)
    return (c_int * 16)(*images, *filters, *operation.shape[2:], per_group, *steps)
