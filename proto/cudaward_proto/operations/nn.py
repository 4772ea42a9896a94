"""The operations behind `nn`. Each reads dense views of one floating-point dtype.

cuDNN counts in 32 bits and checks little: a stride of 0 kills it with SIGFPE, and a large dilation
wraps round. So `needs` refuses all that it might get wrong, on every device alike. The client shows
these refusals to the user as ValueError.
"""

from math import prod
from typing import NamedTuple

from cudaward_proto.errors import ProtocolError
from cudaward_proto.operations.views import ITEM_SIZES, Needs, Shape, View, dense_size

DTYPES = ("float16", "bfloat16", "float32", "float64")
POOLINGS = ("max", "average", "average_unpadded")  # the last leaves the padding out of its count
MAX_SIZE = 2**31 - 1  # in elements. A batch may be larger: it is taken in pieces.
VIEW_ALIGNMENT = 16  # in bytes, for cuDNN's vector loads

Pair = tuple[int, ...]  # down, then across


class Conv2d(NamedTuple):
    """Cross-correlates images (N, C, H, W) with filters (K, C / groups, R, S); adds a bias (K)."""

    images: View
    filters: View
    bias: View | None
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    tf32: bool

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(filter(None, (self.images, self.filters, self.bias)))

    @property
    def reach(self) -> Pair:
        """The rows and columns that a dilated filter spans."""
        sizes = zip(self.filters.shape[2:], self.dilation, strict=True)
        return tuple((size - 1) * dilation + 1 for size, dilation in sizes)

    @property
    def shape(self) -> Shape:
        return (self.images.shape[0], self.filters.shape[0], *_positions(self, self.reach))

    @property
    def multiplications(self) -> int:
        return prod(self.shape) * prod(self.filters.shape[1:])

    def needs(self) -> Needs:
        extents = _extents(self.views)
        if len(self.images.shape) != 4 or len(self.filters.shape) != 4:
            raise ProtocolError("the images and the filters must each have 4 axes")
        channels, (count, depth, *window) = self.images.shape[1], self.filters.shape
        if not 1 <= self.groups <= MAX_SIZE or count % self.groups:
            raise ProtocolError(f"{count} filters cannot be shared among {self.groups} groups")
        if channels != depth * self.groups:
            raise ProtocolError(
                f"filters {self.filters.shape} with groups={self.groups} need images of "
                f"{depth * self.groups} channels, not {channels}"
            )
        if self.bias and self.bias.shape != (count,):
            raise ProtocolError(f"the bias must have the shape ({count},), not {self.bias.shape}")
        _check_pair("the filters' size", tuple(window), 1)
        _check_pair("dilation", self.dilation, 1)
        _check_sliding(self, self.reach, channels)
        _check_size("the filters", self.filters.shape)
        _check_size("one image of the result", self.shape[1:])
        return Needs(dense_size(self.images.dtype, self.shape), extents)

    def __str__(self) -> str:
        return f"conv2d {self.images} with {self.filters.shape}"


class Pool2d(NamedTuple):
    """One of POOLINGS over each plane of images (N, C, H, W). Padding never wins a maximum."""

    function: str
    images: View
    window: Pair
    stride: Pair
    padding: Pair

    @property
    def views(self) -> tuple[View, ...]:
        return (self.images,)

    @property
    def shape(self) -> Shape:
        return (*self.images.shape[:2], *_positions(self, self.window))

    def needs(self) -> Needs:
        extents = _extents(self.views)
        if self.function not in POOLINGS or len(self.images.shape) != 4:
            raise ProtocolError(f"pooling is one of {POOLINGS}, over images of 4 axes")
        _check_pair("kernel_size", self.window, 1)
        _check_sliding(self, self.window, 1)
        if any(2 * pad > size for pad, size in zip(self.padding, self.window, strict=True)):
            raise ProtocolError(f"padding {self.padding} is over half of kernel_size {self.window}")
        return Needs(dense_size(self.images.dtype, self.shape), extents)

    def __str__(self) -> str:
        name = "max_pool2d" if self.function == "max" else "avg_pool2d"
        return f"{name} {self.images} by {self.window}"


class Softmax(NamedTuple):
    source: View
    axis: int

    @property
    def views(self) -> tuple[View, ...]:
        return (self.source,)

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def folded(self) -> tuple[int, int, int]:
        """The sizes before, of and after the axis."""
        shape, axis = self.shape, self.axis
        return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])

    def needs(self) -> Needs:
        extents = _extents(self.views)
        if not 0 <= self.axis < len(self.shape):
            raise ProtocolError(f"{self.source} has no axis {self.axis}")
        _check_size("the axis and those after it", self.shape[self.axis :])
        return Needs(dense_size(self.source.dtype, self.shape), extents)

    def __str__(self) -> str:
        return f"softmax {self.source} along axis {self.axis}"


NnOperation = Conv2d | Pool2d | Softmax


def is_packed(view: View) -> bool:
    """Whether these operations can read the view where it lies."""
    return view.is_dense and not view.offset * ITEM_SIZES[view.dtype] % VIEW_ALIGNMENT


def _extents(views: tuple[View, ...]) -> tuple[int, ...]:
    extents = tuple(view.extent() for view in views)
    if views[0].dtype not in DTYPES or any(view.dtype != views[0].dtype for view in views):
        raise ProtocolError(f"the operands must share one dtype of {DTYPES}")
    if not all(map(is_packed, views)):
        raise ProtocolError(f"the operands must be dense, and aligned to {VIEW_ALIGNMENT} bytes")
    return extents


def _padded(operation: Conv2d | Pool2d) -> Pair:
    sizes = zip(operation.images.shape[2:], operation.padding, strict=True)
    return tuple(size + 2 * pad for size, pad in sizes)


def _positions(operation: Conv2d | Pool2d, reach: Pair) -> Pair:
    axes = zip(_padded(operation), reach, operation.stride, strict=True)
    return tuple((size - span) // stride + 1 for size, span, stride in axes)


def _check_sliding(operation: Conv2d | Pool2d, reach: Pair, channels: int) -> None:
    _check_pair("the images' size", operation.images.shape[2:], 1)
    _check_pair("stride", operation.stride, 1)
    _check_pair("padding", operation.padding, 0)
    padded = _padded(operation)
    if any(span > size for span, size in zip(reach, padded, strict=True)):
        raise ProtocolError(f"a window that spans {reach} does not fit in padded images {padded}")
    _check_size("one padded image", (channels, *padded))


def _check_pair(name: str, pair: Pair, least: int) -> None:
    if len(pair) != 2 or not all(least <= value <= MAX_SIZE for value in pair):
        raise ProtocolError(f"{name} must be two integers from {least} to {MAX_SIZE}, not {pair}")


def _check_size(name: str, shape: Shape) -> None:
    if prod(filter(None, shape)) > MAX_SIZE:
        raise ProtocolError(f"{name}, {shape}, may have at most {MAX_SIZE} elements")
