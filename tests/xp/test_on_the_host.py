"""What is left to NumPy: dtypes that no device has, and arrays with rules of their own."""

import pickle

import numpy as np
import pytest

from cudaward import xp
from tests.xp.cases import assert_same

pytestmark = [pytest.mark.devices("cpu"), pytest.mark.usefixtures("latest_client")]

# x is an array of the library under test. The others are on the host.
OWN_RULES = """
np.mean(s) | np.sum(s) | np.max(s) | np.std(s) | np.argmax(s) | np.cumsum(s) | np.round(s, 1)
np.clip(s, 0, x) | np.log(s) | np.maximum(s, s.sort_index()) | np.add(x, s) | np.divmod(s, 2)
np.abs(s.to_frame()) | s.to_frame().agg(np.sum) | np.median(s) | x + s | s * x | x.__iadd__(s)
np.mean(masked) | np.sqrt(masked) | x - masked | x < masked | matrix * x[:, None] | x * matrix
np.sum(matrix, 1) | np.asarray(s) | np.add(s, 1, out=x).tolist()
"""
NO_DTYPE = """
np.array(["a", "b", "c"])[x.argsort()] | np.asarray(["1", "2"]).astype(int) | np.full(2, "a")
np.unique(["b", "a", "b"], return_inverse=True) | np.isin(["a"], ["a", "b"]) | x.astype(str)
np.where(x > 1, "y", "n") | np.select([x > 1], ["y"], "n") | np.empty(2, object)
np.prod(np.arange(1, 30), dtype=object) | np.broadcast_arrays(x, [None]) | np.array([x[0], None])
np.loadtxt(["a b"], str) | np.zeros(1, [("a", int)]) | np.diff(np.array([1, 3], "datetime64[D]"))
"""


def shown(result):
    if isinstance(result, tuple | list):
        return [shown(part) for part in result]
    return repr(result.get() if type(result) is xp.ndarray else result)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("calls", [OWN_RULES, NO_DTYPE], ids=["own rules", "no dtype"])
def test_the_answers_are_numpys(calls):
    hosts = {
        "s": pytest.importorskip("pandas").Series([1.25, np.nan, 3], index=[7, 5, 6]),
        "masked": np.ma.array([1.0, 4, 9], mask=[0, 1, 0]),
        "matrix": np.matrix(np.arange(9).reshape(3, 3)),
    }
    for call in calls.strip().replace("\n", " | ").split(" | "):
        ours, theirs = (
            shown(eval(f"({call}), x", {"np": library, "x": library.array([2.0, 0, 1]), **hosts}))
            for library in (xp, np)
        )
        assert ours == theirs, call


def test_numbers_go_back_to_the_device():
    x = xp.arange(3.0)
    assert_same(xp.broadcast_arrays(x, [None])[0], np.arange(3.0))


def test_what_would_be_lost_on_the_host_is_refused(gpu):
    x = xp.arange(3.0)
    with pytest.raises(TypeError, match="no dtype object"):
        xp.array([x, x[1:]], dtype=object)
    with pytest.raises(TypeError, match="no dtype <U1"):
        xp.array(["a"], device=gpu)
    with pytest.raises(ValueError, match="read-only"):
        xp.copyto(x, np.ones(3, object), casting="unsafe")


def test_functions_are_pickled_by_name():
    for function in xp.asarray, xp.asanyarray, xp.sum, xp.zeros, xp.reshape:
        assert pickle.loads(pickle.dumps(function)) is function


def test_an_archive_gives_arrays_on_the_device(tmp_path):
    xp.savez(tmp_path / "a.npz", weights=xp.arange(3.0), names=["a"])
    with xp.load(tmp_path / "a.npz") as archive:
        assert_same(archive["weights"], np.arange(3.0))
        assert dict(archive)["names"].tolist() == ["a"]


def test_writes_reach_a_mapped_file_and_a_buffer(tmp_path):
    xp.save(path := tmp_path / "a.npy", xp.zeros(2))
    xp.load(path, mmap_mode="r+")[:] = xp.ones(2)
    assert_same(xp.load(path), np.ones(2))
    xp.frombuffer(buffer := bytearray(2), "uint8")[1] = 7
    assert list(buffer) == [0, 7]
