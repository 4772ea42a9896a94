"""Every function beside NumPy's: its values, dtypes, errors, views, scalars and writes."""

import ast
import re
from functools import cache, partial
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pytest

from cudaward import Array, xp
from cudaward._connection.registry import connection_for
from cudaward_proto.operations.arrays import UFUNCS
from tests.sampling import some
from tests.xp.cases import ERRORS

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
    weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905
SHAPES = {
    **dict.fromkeys("vwik", (7,)),
    **dict.fromkeys("mnK", (3, 4)),
    "t": (2, 3, 4),
    "s": (4, 4),
    "z": (),
    "e": (0, 3),
}
TEXT = Path(__file__).with_name("calls.txt").read_text()
FAMILIES = {
    name: [call for line in body.splitlines() if line for call in line.split(" | ")]
    for name, body in re.findall(r"^\[(\w+)\]\n(.*?)(?:\n\n|\Z)", TEXT, re.M | re.S)
}
# Where NumPy's releases differ from each other, `xp` follows 2.4.
if not np.__version__.startswith("2.4."):
    CHANGED = re.compile(r"i\[i\] = i|sinc|v\.round\(\)|linalg\.cond|unwrap|triu\(m, k=np\.uint8")
    FAMILIES = {name: list(filterfalse(CHANGED.search, calls)) for name, calls in FAMILIES.items()}
# Each new dtype costs a GPU a compilation for every function.
ON_A_GPU = ["float32 strided nan"]
SIMULATED_SHARE = 7  # one call in so many: the client composes them alike for every device
ON_THE_CPU = [
    *ON_A_GPU,
    *(
        "float64",
        "float64 strided",
        "float64 nan",
        "float16",
        "complex128 strided",
        "complex64 nan",
    ),
    *("int64", "int16 strided", "uint8", "bool strided"),
]


@cache
def values_of(variant):
    dtype, random, made = np.dtype(variant.split()[0]), np.random.default_rng(5), {}
    for name, shape in SHAPES.items():
        whole = [2 * size for size in shape[::-1]] if "strided" in variant else shape
        real, imag = random.integers(0 if dtype.kind in "bu" else -2, 4, (2, *whole))
        values = np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)
        if "nan" in variant:
            values[random.random(whole) < 0.15] = np.nan
        made[name] = {"i": imag % 4, "k": imag > 0, "K": imag > 0}.get(name, values)
    return made


def inputs(call, variant, make):
    """Those that the call names. `make` copies a NumPy array to the library under test."""
    made = {
        name: make(values_of(variant)[name]) for name in SHAPES.keys() & re.findall(r"\w+", call)
    }
    for name, x in made.items():
        made[name] = (
            x[(slice(None, None, -2),) * x.ndim].T if "strided" in variant and x.ndim else x
        )
    return made


def positive_definite(library, x):
    x = library.nan_to_num(x)
    return x @ x.conj().mT + library.eye(x.shape[-2], dtype=x.dtype) * 32


def run(call, library, arrays):
    """Its result, or its error."""
    is_expression = isinstance(ast.parse(call).body[0], ast.Expr) and ";" not in call
    scope = {"np": library, "numpy": np, "METHODS": METHODS, "F": library.nan_to_num, **arrays}
    scope["P"] = partial(positive_definite, library)
    try:
        result = (eval if is_expression else exec)(call, scope)
        if library is xp:  # an error that depends on values shows only now
            connection_for(None).synchronize()
    except (*ERRORS, ZeroDivisionError) as error:
        return error
    return result


def leaves(result):
    result = result.coeffs if isinstance(result, np.poly1d | xp.poly1d) else result
    return (
        [x for part in result for x in leaves(part)]
        if isinstance(result, tuple | list)
        else [result]
    )


def compare(ours, theirs, precision, slack=1):
    if not isinstance(ours, Array):
        assert not isinstance(theirs, np.ndarray) and (ours == theirs or theirs != theirs)
        return
    assert xp.isscalar(ours) == np.isscalar(theirs), "whether it is a scalar"
    expected, got = np.asarray(theirs), ours.get()
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if np.array_equal(got, expected, equal_nan=True):
        return
    assert expected.dtype.kind in "fc", f"{got} is not {expected}"
    eps = slack * max(float(np.finfo(got.dtype).eps), precision)
    scale = min(np.abs(expected[np.isfinite(expected)]).max(initial=0), 100)
    np.testing.assert_allclose(got, expected, 16 * eps, 4 * eps * scale)


def compare_memory(ours, theirs, our_inputs, their_inputs):
    assert ours.flags.writeable == theirs.flags.writeable, "whether it is writable"
    for name, x in their_inputs.items():
        assert xp.shares_memory(ours, our_inputs[name]) == np.shares_memory(theirs, x), "a view?"
    if all(x.flags.c_contiguous for x in their_inputs.values()):  # or a write to `ravel` is lost
        assert ours.flags.c_contiguous >= theirs.flags.c_contiguous, "whether it is contiguous"


def check(call, variant, gpu, writes):
    theirs, ours = inputs(call, variant, np.array), inputs(call, variant, gpu.asarray)
    dtype = np.dtype(variant.split()[0])
    precision = float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0
    expected, got = run(call, np, theirs), run(call, xp, ours)
    if isinstance(expected, Exception):
        if isinstance(expected, TypeError) and not isinstance(got, Exception):
            return  # it takes a dtype that NumPy does not
        kinds = tuple(kind for kind in (*ERRORS, ZeroDivisionError) if isinstance(expected, kind))
        assert isinstance(got, ERRORS if TypeError in kinds else kinds), f"not {expected!r}"
    elif isinstance(got, Exception):
        raise got
    else:
        # A GPU factors matrices by other algorithms than LAPACK's.
        slack = 16 if gpu.device.kind == "gpu" and re.search("linalg|polyfit|roots", call) else 1
        for our_part, their_part in zip(leaves(got), leaves(expected), strict=True):
            compare(our_part, their_part, precision, slack)
            if isinstance(their_part, np.ndarray) and their_part.size:
                compare_memory(our_part, their_part, ours, theirs)
    for name in theirs if writes else ():
        compare(ours[name], theirs[name], precision)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES)
def test_calls(gpu, device, family, latest_client, request):
    failures, is_whole = {}, device == "cpu" or request.config.getoption("thorough")
    one_in = {"cpu": 2, "simulator": SIMULATED_SHARE, "gpu": 1}[device]
    for number, variant in enumerate(ON_THE_CPU if is_whole else ON_A_GPU):
        for call in some(FAMILIES[family], one_in, number):
            try:
                check(call, variant, gpu, family == "writes")
            except Exception as error:
                failures.setdefault(call, []).append(f"{variant}: {error!r:.300}")
    assert not failures, "\n".join(f"{call}  ({len(x)})  {x[0]}" for call, x in failures.items())


def test_every_function_is_called():
    elsewhere = """array_namespace_info asnumpy errstate fromfile load multi_dot row_stack save
        savetxt savez savez_compressed seterr ufunc erf ndarray"""
    named = set(re.findall(r"\w+", TEXT + elsewhere)) | set(UFUNCS) | set(UFUNCS.values())
    ours = {name for name in xp.__all__ if getattr(xp, name) is not getattr(np, name, None)}
    assert ours - named == set()
