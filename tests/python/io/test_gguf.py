"""GGUF files, against the `gguf` package."""

import io
import random
import struct

import mlx_like.core as mx
import numpy as np
import pytest

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

PACKED = {"Q4_0": {"bits": 4}, "Q4_1": {"bits": 4}, "Q8_0": {"bits": 8}, "MXFP4": {"mode": "mxfp4"}}
QUANTIZED = [*PACKED, *"Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS".split()]


def random_blocks(name, *shape):
    """Any bits whose values float16 can hold, and those values."""
    size, length = gguf.GGML_QUANT_SIZES[Type[name]]
    pool = np.random.default_rng(0).integers(0, 256, (4000, length), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.dequantize(pool, Type[name])).max(axis=1)
    blocks = np.resize(pool[(peaks > 1e-3) & (peaks < 1e4)], (np.prod(shape) // size, length))
    blocks = blocks.reshape(*shape[:-1], -1)
    return blocks, gguf.dequantize(blocks, Type[name])


def written(path, tensors, describe=lambda writer: None):
    writer = gguf.GGUFWriter(path, "llama")
    describe(writer)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kind", QUANTIZED)
def test_blocks_load_as_float16(tmp_path, kind):
    # More blocks than are converted at once.
    blocks, expected = random_blocks(kind, 3, 700, 256)
    loaded = mx.load(written(tmp_path / "a.gguf", {"table": (blocks, kind)}))
    assert list(loaded) == ["table"]
    np.testing.assert_array_equal(loaded["table"], expected.astype(np.float16), strict=True)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kind", PACKED)
def test_a_weight_stays_quantized_where_a_mode_holds_it(tmp_path, kind):
    blocks, expected = random_blocks(kind, 2, 5, 64)
    loaded = mx.load(written(tmp_path / "a.gguf", {"a.weight": (blocks, kind)}))
    weight, scales = loaded.pop("a.weight"), loaded.pop("a.scales")
    if kind != "MXFP4":
        scales, biases = scales.astype(mx.float32), loaded.pop("a.biases").astype(mx.float32)
    else:
        biases = None
    values = mx.dequantize(weight, scales, biases, 32, dtype=mx.float32, **PACKED[kind])
    assert not loaded
    np.testing.assert_array_equal(values, expected)


def test_the_parts_of_a_weight_replace_no_other_tensor(tmp_path):
    blocks, expected = random_blocks("Q8_0", 2, 32)
    tensors = {"a.weight": (blocks, "Q8_0"), "a.scales": (np.float32([7]), "F32")}
    loaded = mx.load(written(tmp_path / "a.gguf", tensors))
    assert loaded["a.scales"].tolist() == [7]
    np.testing.assert_array_equal(loaded["a.weight"], expected.astype(np.float16))


def test_metadata_loads_with_its_types(tmp_path):
    def describe(writer):
        writer.add_custom_alignment(64)
        writer.add_bool("flag", True)
        writer.add_float64("exact", 0.1)
        writer.add_array("sizes", [1, -2])
        writer.add_array("pieces", ["größe", b"\xff".decode("latin-1")])

    path = written(tmp_path / "a.gguf", {"x": (np.float32([1, 2]), "F32")}, describe)
    arrays, metadata = mx.load(path, return_metadata=True)
    assert arrays["x"].tolist() == [1, 2]
    assert metadata.pop("general.architecture") == "llama"
    assert metadata.pop("pieces") == ["größe", "ÿ"]
    assert {key: (value.tolist(), value.dtype) for key, value in metadata.items()} == {
        "general.alignment": (64, mx.uint32),
        "flag": (True, mx.bool_),
        "exact": (0.1, mx.float64),
        "sizes": ([1, -2], mx.int32),
    }


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("alignment", [32, 256])
def test_the_package_reads_what_is_saved(tmp_path, alignment):
    kinds = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16, "F64": mx.float64}
    kinds |= {"I8": mx.int8, "I16": mx.int16, "I32": mx.int32, "I64": mx.int64}
    arrays = {name: mx.arange(15).reshape(3, 5).astype(dtype).T for name, dtype in kinds.items()}
    metadata = {"general.alignment": mx.array(alignment, mx.uint32), "name": "ö", "all": ["a", ""]}
    mx.save_gguf(tmp_path / "a", arrays, metadata | {"scores": mx.array([0.5, 2])})

    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    assert {t.name: t.tensor_type.name for t in reader.tensors} == {name: name for name in kinds}
    for tensor in reader.tensors:
        assert list(tensor.shape) == [3, 5]
        assert tensor.data.tobytes() == bytes(arrays[tensor.name])
    fields = [reader.fields[key].contents() for key in ("name", "all", "scores")]
    assert fields == ["ö", ["a", ""], [0.5, 2]]
    for name, loaded in mx.load(tmp_path / "a.gguf").items():
        assert loaded.dtype == kinds[name]
        assert mx.array_equal(loaded, arrays[name])


def small_file():
    file = io.BytesIO()
    arrays = {"point": mx.array(1.0), "none": mx.zeros((0, 2)), "rows": mx.ones((2, 4))}
    mx.save_gguf(file, arrays, {"stray": ["\udcff"], "empty": [], "n": mx.zeros(0, mx.int8)})
    return file.getvalue()


def test_scalars_empty_values_and_stray_bytes_pass_through_a_file_object():
    arrays, metadata = mx.load(io.BytesIO(small_file()), return_metadata=True)
    assert {k: a.shape for k, a in arrays.items()} == {"point": (), "none": (0, 2), "rows": (2, 4)}
    assert (metadata["stray"], metadata["empty"], metadata["n"].shape) == (["\udcff"], [], (0,))


def test_every_truncation_is_refused():
    whole = small_file()
    for size in range(len(whole)):
        with pytest.raises(ValueError, match=r"^\[load\] .* it ends"):
            mx.load(io.BytesIO(whole[:size]), format="gguf")


def test_a_damaged_file_loads_or_is_refused():
    whole, draws, refusals = small_file(), random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(whole)
        damaged[draws.randrange(len(whole))] = draws.choice([0, 1, 2, 8, 9, 12, 127, 255])
        try:
            mx.eval(mx.load(io.BytesIO(damaged), format="gguf", return_metadata=True))
        except ValueError:
            refusals += 1
    assert 0 < refusals < 3000


def header(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def named(text):
    return struct.pack("<Q", len(text)) + text


def tensor(name, extents, kind=0, offset=0):
    return named(name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (header(version=1), "version is 1"),
        (header(version=3 << 24), "big-endian"),
        (header(tensors=2**60), "claims 1152921504606846976 tensors"),
        (header(keys=1) + struct.pack("<Q", 2**63), "ends within its header"),
        (header(keys=1) + named(b"k") + struct.pack("<IIQ", 9, 10, 2**61), "ends within"),
        (header(keys=1) + named(b"k") + struct.pack("<II", 9, 9), "list of lists"),
        (header(keys=1) + named(b"general.alignment") + struct.pack("<II", 4, 0), "alignment"),
        (header(1) + tensor(b"t", [2**40, 2**40]), r"more than 2\^56"),
        (header(1) + tensor(b"t", [2**40]), "ends before the tensor 't'"),
        (header(1) + tensor(b"t", [1], offset=2**64 - 1), "ends before the tensor 't'"),
        (header(1) + tensor(b"t", [33], kind=2), "not whole blocks of Q4_0"),
        (header(1) + tensor(b"t", [256], kind=16), "IQ2_XXS, which is not supported"),
        (header(1) + tensor(b"t", [1], kind=99), "unknown type 99"),
        (header(2) + tensor(b"t", [1]) * 2, "'t' is repeated"),
        (header(2) + tensor(b"t", [1]) + tensor(b"u", [1]), "overlaps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_refused_with_its_cause(start, cause):
    with pytest.raises(ValueError, match=cause):
        mx.load(io.BytesIO(start + bytes(256)))


@pytest.mark.parametrize(
    ("arrays", "metadata", "cause"),
    [
        ({"w": mx.ones(2, mx.uint32)}, {}, "'w' is uint32"),
        ({}, {"k": mx.ones((2, 2))}, "'k' is float32 of shape"),
        ({}, {"k": mx.ones(2, mx.float16)}, "'k' is float16"),
        ({}, {"k": 1}, "an array, a str or a list of str"),
        ({}, {"general.alignment": mx.array(3, mx.uint32)}, "power of two"),
    ],
)
def test_what_the_format_lacks_is_refused_and_leaves_no_file(tmp_path, arrays, metadata, cause):
    with pytest.raises(ValueError, match=cause):
        mx.save_gguf(tmp_path / "a", arrays, metadata)
    assert list(tmp_path.iterdir()) == []
