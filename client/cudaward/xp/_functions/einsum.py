"""Einstein sums: two operands at a time, by a matrix product or by a product and a sum."""

from functools import lru_cache
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from cudaward._arrays.array import Array
from cudaward.xp._core import dtypes, layout, writes
from cudaward.xp._core.copies import as_dtype, order_letter
from cudaward.xp._core.operands import Out, deliver, exported, on_device
from cudaward.xp._core.plans import as_result
from cudaward.xp._functions.creation import converted
from cudaward.xp._functions.products import product
from cudaward_proto.operations.views import Shape

_LETTERS = ascii_letters[26:] + ascii_letters[:26]  # in the order of their numbers

Term = tuple[Array, str]  # with a label for each axis


@exported
def einsum(
    *operands: Any,
    out: Out = None,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Any:
    """It always chooses an order of products, as NumPy does with `optimize=True`."""
    subscripts, given = _as_text(operands)
    arrays, to_host = on_device(*given)
    inputs, output, path = _parse(subscripts, tuple([x._view.shape for x in arrays]))
    own = [x._view.dtype for x in arrays]
    name = dtypes.promote(own) if dtype is None else dtypes.name_of(dtype)
    for each in own:
        dtypes.require_cast(each, name, casting)
    terms = [_distinct(as_dtype(x, name), labels) for x, labels in zip(arrays, inputs, strict=True)]
    for pair in path:
        second, first = (terms.pop(place) for place in pair)
        terms.append(_contract(first, second, output + "".join(labels for _, labels in terms)))
    result, labels = _summed(terms[0], output)
    result = result.transpose([labels.index(label) for label in output])
    is_view = result._block is arrays[0]._block
    if not output:
        result = result[()]
    elif not is_view:
        result = converted(result, name, "F" if order_letter(order) == "F" else "C", copy=False)
    return deliver(writes.into(out, result, casting), to_host and out is None)


@exported
def einsum_path(*operands: Any, **options: Any) -> Any:
    stand_ins = [np.broadcast_to(0, x.shape) if type(x) is Array else x for x in operands]
    return np.einsum_path(*stand_ins, **options)


def _as_text(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    if not operands or isinstance(operands[0], str):
        return "".join(operands[:1]), operands[1:]

    def text(numbers: Any) -> str:
        return "".join("..." if each is ... else _LETTERS[each] for each in numbers)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, operands[:-1:2]


@lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, list[list[int]]]:
    """The labels of the operands and the result, and which pairs to take, the later one first."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, letters = left.split(","), left.replace("...", "").replace(",", "")
    is_text = set(letters + output.replace("...", "", 1)) <= set(_LETTERS)
    if not is_text or len(inputs) != len(shapes):
        raise ValueError(f"{subscripts!r} are not subscripts for {len(shapes)} operands")
    unused, covered = "".join(x for x in _LETTERS if x not in subscripts), 0
    sizes: dict[str, int] = {}
    for place, shape in enumerate(shapes):
        width = max(len(shape) - len(inputs[place].replace("...", "")), 0)
        covered = max(covered, width)
        inputs[place] = labels = inputs[place].replace("...", unused[:width][::-1], 1)
        if len(labels) != len(shape):
            raise ValueError(f"the subscripts of operand {place} do not fit its shape, {shape}")
        for label, size in zip(labels, shape, strict=True):
            known = sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
            if size not in (1, known) or size != shape[labels.index(label)]:
                raise ValueError(f"the sizes of {label!r} in {subscripts!r} do not agree: {shapes}")
    if not arrow:
        output = "..." + "".join(sorted(x for x in letters if letters.count(x) == 1))
    elif covered and "..." not in output:
        raise ValueError(f"the output of {subscripts!r} needs an ellipsis")
    output = output.replace("...", unused[:covered][::-1])
    if len(set(output)) != len(output) or not set(output) <= sizes.keys():
        raise ValueError(f"the output of {subscripts!r} repeats a label, or has one of no input")
    path = [[1, 0]] * (len(shapes) - 1)
    if len(shapes) > 2:
        stand_ins = [np.broadcast_to(0, shape) for shape in shapes]
        found = np.einsum_path(
            f"{','.join(inputs)}->{output}", *stand_ins, optimize=("greedy", 2**62)
        )
        if all(len(pair) == 2 for pair in found[0][1:]):
            path = [sorted(pair, reverse=True) for pair in found[0][1:]]
    return inputs, output, path


def _distinct(x: Array, labels: str) -> Term:
    """A repeated label takes a diagonal."""
    if len(once := "".join(dict.fromkeys(labels))) == len(labels):
        return x, labels
    dtype, shape, strides, offset = x._view
    steps = [sum(s for s, each in zip(strides, labels, strict=True) if each == x) for x in once]
    sizes = tuple([shape[labels.index(label)] for label in once])
    return x._viewed(layout.strided(dtype, sizes, tuple(steps), offset)), once


def _summed(term: Term, needed: str) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return (x.sum(axes, x.dtype), "".join(filter(needed.__contains__, labels))) if axes else term


def _contract(first: Term, second: Term, needed: str) -> Term:
    a, a_labels = _summed(first, needed + second[1])
    b, b_labels = _summed(second, needed + first[1])
    plan = _plan(a_labels, a._view.shape, b_labels, b._view.shape, needed)
    a, b = _grouped(a, *plan.first), _grouped(b, *plan.second)
    if plan.shape is None:
        return _summed((a * b, plan.labels), needed)
    return as_result(as_dtype(product(a, b), a._view.dtype), plan.shape), plan.labels


class _Plan(NamedTuple):
    first: tuple[Shape, Shape]  # the order of an operand's axes, and the shape that it then takes
    second: tuple[Shape, Shape]
    shape: Shape | None  # of the result, if it is a matrix product and not an elementwise one
    labels: str


@lru_cache(maxsize=1024)
def _plan(a: str, a_shape: Shape, b: str, b_shape: Shape, needed: str) -> _Plan:
    a_sizes, b_sizes = dict(zip(a, a_shape, strict=True)), dict(zip(b, b_shape, strict=True))
    batch = "".join(x for x in a if x in b and x in needed)
    inner = "".join(x for x in a if x in b and x not in needed)
    rows, columns = "".join(x for x in a if x not in b), "".join(x for x in b if x not in a)
    if not inner or (batch and not rows + columns) or any(a_sizes[x] != b_sizes[x] for x in inner):
        labels = a + columns
        return _Plan(_groups(a_sizes, *labels), _groups(b_sizes, *labels), None, labels)
    first, second = _groups(a_sizes, *batch, rows, inner), _groups(b_sizes, *batch, inner, columns)
    sizes = *map(a_sizes.__getitem__, rows), *map(b_sizes.__getitem__, columns)
    shape = layout.common_shape(first[1][:-2], second[1][:-2]) + sizes
    return _Plan(first, second, shape, batch + rows + columns)


def _groups(sizes: dict[str, int], *groups: str) -> tuple[Shape, Shape]:
    """For one axis to each group of labels. An operand need not have them all."""
    own = [[label for label in group if label in sizes] for group in groups]
    order = tuple(list(sizes).index(label) for group in own for label in group)
    return order, tuple(prod(sizes[label] for label in group) for group in own)


def _grouped(x: Array, order: Shape, shape: Shape) -> Array:
    return Array(x._block, layout.permuted(x._view, order)).reshape(shape)
