"""mx.load of safetensors files."""

import struct

import mlx_like.core as mx
import numpy as np
import pytest

from checkpoints import save_arrays, write_safetensors
from op_cases.case import DTYPES, assert_matches, numpy_dtype


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.usefixtures("device")
def test_every_dtype_loads_from_any_alignment(path):
    arrays = {name: np.arange(15).reshape(3, 5).astype(numpy_dtype(name)) for name in DTYPES}
    loaded = mx.load(save_arrays(path, arrays))
    assert set(loaded) == set(DTYPES)
    for name, array in arrays.items():
        assert_matches(loaded[name] * loaded[name], array * array, name)


def test_scalars_empty_arrays_and_metadata_load(path):
    arrays = {"scalar": np.array(2.5, np.float32), "empty": np.zeros((0, 3), np.int8)}
    save_arrays(path, arrays, {"author": "é"})
    loaded, metadata = mx.load(path, return_metadata=True)
    assert metadata == {"author": "é"}
    assert_matches(loaded["scalar"], arrays["scalar"], "float32")
    assert_matches(loaded["empty"], arrays["empty"], "int8")


def test_loaded_arrays_outlast_a_change_to_their_file(path):
    loaded = mx.load(save_arrays(path, {"x": np.arange(3, dtype=np.int32)}))
    path.write_bytes(b"")
    assert loaded["x"].tolist() == [0, 1, 2]


def test_a_missing_file_is_named(path):
    with pytest.raises(RuntimeError, match=rf"^\[load.*{path}"):
        mx.load(str(path))


@pytest.mark.parametrize(
    ("change", "size", "cause"),
    [
        ({}, 20, "24"),
        ({}, 28, "28"),
        ({"dtype": "F128"}, 24, "F128"),
        ({"shape": [2, 4]}, 24, r"\(2, 4\)"),
        ({"shape": [-2, -3]}, 24, "shape"),
        ({"shape": [2**62, 2**62]}, 24, str(2**62)),
        ({"shape": [2**40], "data_offsets": [0, 2**42]}, 24, str(2**42)),
        ({"data_offsets": [24, 0]}, 24, "24"),
        ({"data_offsets": "all"}, 24, "data_offsets"),
    ],
)
def test_a_header_that_does_not_fit_the_data_is_refused(path, change, size, cause):
    entry = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]} | change
    with pytest.raises(ValueError, match=rf"^\[load.*{path}.*{cause}"):
        mx.load(write_safetensors(path, {"weight": entry}, bytes(size)))


@pytest.mark.parametrize(
    "contents",
    [b"", b"abc", struct.pack("<Q", 2**60) + b"{}", struct.pack("<Q", 3) + b"{a}", b"text " * 9],
)
def test_a_file_of_another_kind_is_refused(path, contents):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=rf"^\[load.*{path}"):
        mx.load(str(path))
