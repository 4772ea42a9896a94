"""What is left to NumPy: arrays with rules of their own, and those that share a file's bytes."""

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


def shown(result):
    if isinstance(result, tuple | list):
        return [shown(part) for part in result]
    return repr(result.get() if type(result) is xp.ndarray else result)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_answers_are_numpys():
    hosts = {
        "s": pytest.importorskip("pandas").Series([1.25, np.nan, 3], index=[7, 5, 6]),
        "masked": np.ma.array([1.0, 4, 9], mask=[0, 1, 0]),
        "matrix": np.matrix(np.arange(9).reshape(3, 3)),
    }
    for call in OWN_RULES.strip().replace("\n", " | ").split(" | "):
        ours, theirs = (
            shown(eval(f"({call}), x", {"np": library, "x": library.array([2.0, 0, 1]), **hosts}))
            for library in (xp, np)
        )
        assert ours == theirs, call


def test_a_dtype_that_no_device_has_is_refused():
    x = xp.arange(3.0)
    for call in lambda: x.astype(str), lambda: xp.where(x > 1, "y", "n"), lambda: xp.array(["a"]):
        with pytest.raises(TypeError, match="no dtype"):
            call()


def test_pandas_does_not_take_a_mask_for_positions():
    rows, x = pytest.importorskip("pandas").DataFrame({"a": [5, 6, 7]}), xp.arange(3)
    with pytest.raises(TypeError, match=r"mask\.get\(\)"):
        rows.iloc[x > 0]
    assert [*rows.iloc[(x > 0).get()].a] == [*rows.iloc[x[1:]].a] == [6, 7]
    assert [*rows.assign(b=x > 0).b] == np.asarray(x > 0, int).tolist() == [0, 1, 1]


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
