"""The CPU's slabs: shared memory, which the broker's descriptor keeps alive."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudaward_kernels.device import Buffer
from cudaward_proto import segments
from cudaward_proto.errors import OutOfMemory
from cudaward_proto.host_memory import available_memory
from cudaward_proto.messages import SLAB_GRANULE, Place
from cudaward_proto.operations.views import ITEM_SIZES, View
from cudaward_proto.text import byte_size


class HostSlabs:
    can_export = True

    def __init__(self) -> None:
        self.memory: dict[int, Buffer] = {}

    def make(self, slab: int, size: int) -> int:
        # Shared memory is promised without being there, and then the kernel kills somebody.
        if size > SLAB_GRANULE and size > (available := available_memory()):
            raise OutOfMemory(f"this machine has {byte_size(available)} available")
        try:
            fd = segments.create(size)
        except OSError as error:
            raise OutOfMemory(f"no shared memory could be had: {error.strerror}") from None
        try:
            self.open(slab, size, fd, writable=True)
        except BaseException:
            os.close(fd)
            raise
        if size > SLAB_GRANULE:
            segments.use_huge_pages(self.memory[slab].data)
        return fd

    def open(self, slab: int, size: int, fd: int, *, writable: bool) -> None:
        try:
            self.memory[slab] = np.frombuffer(segments.map_lazily(fd, size, writable), np.uint8)
        except OSError as error:
            raise OutOfMemory(f"shared memory could not be mapped: {error.strerror}") from None

    def close(self, slab: int) -> None:
        del self.memory[slab]

    def array(self, place: Place, view: View) -> NDArray[Any]:
        item = ITEM_SIZES[view.dtype]
        offset = place[1] + (0 if 0 in view.shape else view.offset * item)
        strides = [stride * item for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, self.memory[place[0]], offset, strides)
