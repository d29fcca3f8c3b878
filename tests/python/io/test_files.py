"""Saving, NumPy's formats, file objects, and what lazy loads promise."""

import fcntl
import gzip
import io
import json
import os
import random
import struct
import subprocess
import sys
import zipfile

import mlx_like.core as mx
import numpy as np
import pytest

from checkpoints import save_arrays
from conftest import eventually
from libraries import build_library
from op_cases.case import DTYPES, assert_matches, numpy_dtype, to_ours

FORMATS = ("npy", "npz", "deflated", "safetensors")
# More than a load copies into memory.
LARGE = np.arange(1_300_000, dtype=np.int32)
SMALL = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def save(kind, file, x):
    if kind == "npy":
        mx.save(file, x)
    elif kind == "safetensors":
        mx.save_safetensors(file, {"x": x})
    else:
        (mx.savez if kind == "npz" else mx.savez_compressed)(file, x=x)


def load(file, **options):
    loaded = mx.load(file, **options)
    return loaded["x"] if isinstance(loaded, dict) else loaded


def path_for(folder, kind):
    return folder / f"größe.{'npz' if kind == 'deflated' else kind}"


def saved(kind, x):
    file = io.BytesIO()
    save(kind, file, x)
    return file.getvalue()


def npy_file(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode() + data


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kind", FORMATS)
def test_what_is_saved_loads_again(tmp_path, kind):
    path = path_for(tmp_path, kind)
    for dtype in DTYPES:
        for values in (SMALL, SMALL[0, 0, 1], SMALL[:, :0]):
            x = to_ours(np.asarray(values), dtype).T
            save(kind, path, x)
            assert_matches(load(path), values.T, dtype)
            assert saved(kind, x) == path.read_bytes()


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_large_strided_array_is_saved_whole(tmp_path, kind):
    values = LARGE[:300_000].reshape(300, -1)
    save(kind, path_for(tmp_path, kind), (mx.array(values) + 1).T)
    assert_matches(load(path_for(tmp_path, kind)), values.T + 1, "int32")


@pytest.mark.parametrize("savez", [mx.savez, mx.savez_compressed])
def test_numpy_reads_what_is_saved(tmp_path, savez):
    x = mx.array(SMALL)
    mx.save(str(tmp_path / "a"), x)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), SMALL, strict=True)
    savez(tmp_path / "b", x, x > 3, **{"层.0/w": x[0]})
    with np.load(tmp_path / "b.npz") as archive:
        assert set(archive) == {"arr_0", "arr_1", "层.0/w"}
        np.testing.assert_array_equal(archive["arr_1"], SMALL > 3, strict=True)
        np.testing.assert_array_equal(archive["层.0/w"], SMALL[0], strict=True)
    savez(tmp_path / "none")
    assert mx.load(tmp_path / "none.npz") == {}


def test_an_archive_takes_thousands_of_keywords(tmp_path):
    arrays = {f"layers.{i}": mx.array([i]) for i in range(2000)}
    mx.savez(file=tmp_path / "x", **arrays)
    loaded = mx.load(tmp_path / "x.npz", stream=mx.cpu)
    assert list(loaded) == list(arrays)
    assert loaded["layers.1999"].item() == 1999


def test_safetensors_are_saved_aligned_and_with_their_metadata(tmp_path):
    arrays = {"a": mx.array([1, 2, 3], mx.uint8), "é": mx.array([1.5], mx.float64)}
    mx.save_safetensors(tmp_path / "w", arrays, {"format": "mlx"})
    contents = (tmp_path / "w.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    assert length % 8 == 0
    assert json.loads(contents[8 : 8 + length]) == {
        "__metadata__": {"format": "mlx"},
        "é": {"dtype": "F64", "shape": [1], "data_offsets": [0, 8]},
        "a": {"dtype": "U8", "shape": [3], "data_offsets": [8, 11]},
    }
    assert contents[8 + length :] == struct.pack("<d3B", 1.5, 1, 2, 3)


@pytest.mark.parametrize(
    ("dtype", "shape", "loaded"),
    [
        ("F4", [2, 6], (2, 3)),
        ("F4", [4, 3], (6,)),
        ("F6_E2M3", [2, 4], (2, 3)),
        ("F6_E3M2", [4, 2], (6,)),
    ],
)
def test_floats_that_share_bytes_load_as_those_bytes(dtype, shape, loaded):
    header = json.dumps(
        {
            "packed": {"dtype": dtype, "shape": shape, "data_offsets": [0, 6]},
            "plain": {"dtype": "I8", "shape": [1], "data_offsets": [6, 7]},
        }
    ).encode()
    arrays = mx.load(io.BytesIO(struct.pack("<Q", len(header)) + header + bytes(range(7))))
    assert_matches(arrays["packed"], np.arange(6).reshape(loaded), "uint8")
    assert arrays["plain"].tolist() == [6]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_every_order_that_numpy_writes_loads(tmp_path, version):
    for dtype in DTYPES:
        values = SMALL.astype(numpy_dtype(dtype)) + (1j * SMALL if dtype == "complex64" else False)
        forms = [values, np.asfortranarray(values)]
        if dtype != "bfloat16":
            forms += [form.astype(form.dtype.newbyteorder(">")) for form in forms]
        for form in forms:
            with (tmp_path / "x.npy").open("wb") as file:
                np.lib.format.write_array(file, form, version)
            assert_matches(mx.load(tmp_path / "x.npy"), values, dtype)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("limit", [0, 300, zipfile.ZIP64_LIMIT])
def test_archives_load_with_and_without_zip64(tmp_path, monkeypatch, savez, limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    arrays = {"z": SMALL, "größe": np.asfortranarray(SMALL), "a": np.float32(3)}
    savez(tmp_path / "x.npz", **arrays)
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.writestr("README", "Weights.")
        archive.writestr("__MACOSX/._z.npy", "Attributes.")
    loaded = mx.load(tmp_path / "x.npz")
    assert list(loaded) == list(arrays)
    for name, values in arrays.items():
        assert_matches(loaded[name], values, "float32")


def test_a_header_may_be_spelled_as_python_allows():
    text = """{"shape":(2L,),\t'fortran_order':True,'descr':'=i2'}"""
    assert mx.load(io.BytesIO(npy_file(text, b"\1\0\2\0"))).tolist() == [1, 2]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kind", FORMATS)
def test_file_objects_serve_and_may_be_closed(tmp_path, kind):
    for opener, mode in [(open, "wb"), (open, "ab"), (gzip.open, "wb")]:
        with opener(tmp_path / "file", mode) as file:
            file.write(b"abc")
            save(kind, file, mx.array(SMALL))
        with opener(tmp_path / "file", "rb") as file:
            file.read(3)
            loaded = load(file)
        (tmp_path / "file").unlink()
        assert_matches(loaded, SMALL, "float32")


@pytest.mark.parametrize("kind", FORMATS)
def test_a_pipe_serves_as_a_file(kind):
    ends = os.pipe()
    with open(ends[0], "rb") as reader:
        with open(ends[1], "wb") as writer:
            save(kind, writer, mx.array(SMALL))
        assert_matches(load(reader), SMALL, "float32")


def test_arrays_may_follow_each_other_in_one_file():
    parts = [[1, 2], [], [3]]
    file = io.BytesIO(b"".join(saved("npy", mx.array(part)) for part in parts))
    assert [mx.load(file).tolist() for _ in parts] == parts


@pytest.mark.parametrize("kind", FORMATS)
def test_the_error_of_a_file_object_reaches_the_caller(kind):
    class Broken(io.BytesIO):
        def write(self, _):
            raise OSError("broken")

        read = write

    with pytest.raises(OSError, match="broken"):
        save(kind, Broken(), mx.ones(2))
    with pytest.raises(OSError, match="broken"):
        load(Broken(saved(kind, mx.ones(2))), format=kind.replace("deflated", "npz"))


def test_only_the_tensors_that_are_used_are_read(tmp_path, device):
    path = save_arrays(tmp_path / "w.safetensors", {"a": LARGE, "b": LARGE[:100]})
    before = mx.get_active_memory()
    loaded = mx.load(path, stream=device)
    assert loaded["b"].sum().item() == 4950
    assert not loaded["a"].is_ready()
    assert mx.get_active_memory() - before < LARGE.nbytes / 2


def test_a_held_stream_delays_no_load(tmp_path, device, gate):
    np.save(tmp_path / "x.npy", np.asfortranarray(SMALL))
    gate.wait(1, mx.cpu)
    gate.wait(1, device)
    assert mx.load(tmp_path / "x.npy").tolist() == SMALL.tolist()


def test_a_tensor_on_a_gpu_keeps_no_host_memory(tmp_path, gpu):
    def host_memory():
        with mx.stream(mx.cpu):
            return mx.get_active_memory()

    # Too large to be pinned, so that the host's pool would count it.
    with (tmp_path / "x.npy").open("wb") as file:
        file.write(npy_file("{'descr':'|u1','fortran_order':False,'shape':(70000000,)}"))
        file.truncate(file.tell() + 70_000_000)
    before = host_memory()
    x = mx.load(tmp_path / "x.npy", stream=gpu)
    mx.eval(x)
    assert eventually(lambda: host_memory() - before < x.nbytes / 2)
    assert mx.get_active_memory() >= x.nbytes


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors"])
def test_a_loaded_array_outlasts_its_file(tmp_path, kind):
    path = path_for(tmp_path, kind)
    save(kind, path, mx.array(LARGE))
    first, kept = load(path), load(path)
    save(kind, path, first + 1)
    second = load(path)
    path.unlink()
    assert_matches(kept, LARGE, "int32")
    assert_matches(second, LARGE + 1, "int32")


def has_leases(path):
    with path.open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return False
    return True


def test_a_loaded_array_outlasts_a_write_in_place(leased):
    loaded = mx.load(leased)
    np.save(leased, -LARGE)
    assert_matches(loaded, LARGE, "int32")
    assert_matches(mx.load(leased), -LARGE, "int32")


@pytest.fixture
def leased(tmp_path):
    np.save(tmp_path / "x.npy", LARGE)
    if not has_leases(tmp_path / "x.npy"):
        pytest.skip("the file system has no leases")
    return tmp_path / "x.npy"


def test_a_loaded_array_outlasts_a_writer_that_came_first(leased):
    mapped = np.load(leased, mmap_mode="r+")
    mapped[:] = LARGE
    loaded = mx.load(leased)
    mapped[:] = -LARGE
    assert_matches(loaded, LARGE, "int32")


@pytest.mark.parametrize("opens", [False, True])
def test_a_loaded_array_outlasts_a_touch(leased, opens):
    loaded = mx.load(leased)
    if opens:
        with pytest.raises(BlockingIOError):
            os.open(leased, os.O_WRONLY | os.O_NONBLOCK)
    os.utime(leased, (1, 1))
    assert_matches(loaded, LARGE, "int32")


@pytest.mark.parametrize("in_parent", ["pass", "mx.eval(loaded)", "del loaded"])
def test_a_forked_child_keeps_what_its_parent_overwrites(
    leased, run_python, monkeypatch, in_parent
):
    monkeypatch.setenv("MLX_LIKE_BACKEND", "none")
    run_python(f"""
        import os, numpy as np
        path = {str(leased)!r}
        first, loaded = np.load(path), mx.load(path)
        heard, told = os.pipe()
        if os.fork() == 0:
            os.close(told)
            os.read(heard, 1)
            os._exit(0 if np.array_equal(loaded, first) else 1)
        {in_parent}
        np.save(path, -first)
        os.close(told)
        assert os.wait()[1] == 0
    """)


def test_a_write_in_place_that_gave_no_notice_is_an_error(tmp_path, run_python, monkeypatch):
    refusing = """
        #include <errno.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        int fcntl(int file, int command, long value) {
          if (command == 1024) return errno = EACCES, -1;
          return syscall(SYS_fcntl, file, command, value);
        }
    """
    monkeypatch.setenv("LD_PRELOAD", str(build_library(tmp_path / "no_leases.so", refusing)))
    np.save(tmp_path / "x.npy", LARGE)
    done = run_python(f"""
        import os, numpy as np
        path = {str(tmp_path / "x.npy")!r}
        os.utime(path, (1, 1))
        loaded = mx.load(path)
        np.save(path, -np.load(path))
        try:
            mx.eval(loaded)
        except RuntimeError as error:
            print(error)
    """)
    assert "x.npy': it was overwritten" in done.stdout


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_save_leaves_no_file(tmp_path, exists):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("the file system has no files without names")
    path = tmp_path / "x.npy"
    if exists:
        path.write_bytes(b"old")
    source = f"""if True:
        import os, mlx_like.core as mx
        def die():
            os.kill(os.getpid(), 9)
        mx.save({str(path)!r}, mx.host_call(die, [], [(1,)], [mx.float32])[0])
    """
    assert subprocess.run([sys.executable, "-c", source], check=False, timeout=120).returncode == -9
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"] * exists


def test_a_later_save_removes_what_a_killed_one_could_not(tmp_path, run_python, monkeypatch):
    without_nameless_files = """
        #define _GNU_SOURCE
        #include <errno.h>
        #include <linux/fcntl.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        int open(const char* path, int flags, int mode) {
          if ((flags & O_TMPFILE) == O_TMPFILE) return errno = EOPNOTSUPP, -1;
          return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
        }
    """
    library = build_library(tmp_path / "lib" / "nfs.so", without_nameless_files)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    folder = tmp_path / "saves"
    folder.mkdir()
    killed = f"""if True:
        import os, mlx_like.core as mx
        die = lambda: os.kill(os.getpid(), 9)
        mx.save("{folder}/x", mx.host_call(die, [], [(1,)], [mx.float32])[0])
    """
    assert subprocess.run([sys.executable, "-c", killed], check=False, timeout=120).returncode == -9
    (abandoned,) = folder.iterdir()
    recent, other = folder / ".mlx_like-saving-1-0", folder / ".saving-2024-01"
    recent.touch()
    other.touch()
    for path in (abandoned, other):
        os.utime(path, (1, 1))
    # The inner save, which spells the folder otherwise, meets an outer one that has stalled.
    run_python(f"""
        import glob, os
        def stall():
            os.utime(*glob.glob("{folder}/.mlx_like-saving-%d-*" % os.getpid()), (1, 1))
            mx.save("{folder}/./inner", mx.array([1]))
            return [2]
        mx.save("{folder}/outer", mx.host_call(stall, [], [(1,)], [mx.int32])[0])
    """)
    assert set(folder.iterdir()) == {recent, other, folder / "inner.npy", folder / "outer.npy"}


@pytest.mark.parametrize(
    "other", [np.array("v1.2"), np.array([None]), np.zeros(2, "f4,i4"), np.zeros(1, "M8[s]")]
)
def test_a_member_that_is_no_array_raises_only_when_it_is_asked_for(tmp_path, other):
    np.savez(tmp_path / "x.npz", version=other, weights=np.arange(3))
    loaded = mx.load(tmp_path / "x.npz")
    assert {name: value.tolist() for name, value in loaded.items()} == {"weights": [0, 1, 2]}
    for ask in (loaded.__getitem__, loaded.get):
        with pytest.raises(ValueError, match=r"^\[load\].*version"):
            ask("version")
    with pytest.raises(KeyError):
        loaded["absent"]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, kind):
    path = path_for(tmp_path, kind)
    path.write_bytes(b"old")
    with pytest.raises(IndexError):
        save(kind, path, mx.ones(2)[mx.array([5])])
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_save_keeps_the_mode_and_follows_links(tmp_path):
    link, target = tmp_path / "link.npy", tmp_path / "target"
    link.symlink_to("target")
    mx.save(link, mx.array(1))
    target.chmod(0o640)
    mx.save(link, mx.array(2))
    assert link.is_symlink()
    assert (target.stat().st_mode & 0o777, np.load(target).item()) == (0o640, 2)


def test_bad_arguments_are_named(tmp_path):
    x = mx.ones(1)
    with pytest.raises(RuntimeError, match=r"^\[save\].*absent"):
        mx.save(tmp_path / "absent" / "x", x)
    with pytest.raises(ValueError, match="arr_0"):
        mx.savez(tmp_path / "x", x, arr_0=x)
    with pytest.raises(ValueError, match="metadata"):
        mx.save_safetensors(tmp_path / "x", {"x": x}, {"steps": 3})
    with pytest.raises(ValueError, match="__metadata__"):
        mx.save_safetensors(tmp_path / "x", {"__metadata__": x})
    with pytest.raises(TypeError, match="layers"):
        mx.save_safetensors(tmp_path / "x", {"layers": {"x": x}})
    with pytest.raises(ValueError, match="binary mode"):
        mx.load(io.StringIO())
    with pytest.raises(ValueError, match="format="):
        mx.load("weights.bin")
    with pytest.raises(ValueError, match="no metadata"):
        mx.load("x.npy", return_metadata=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("'<f4'", "(3,)", "needs 12 bytes, but 8 follow"),
        ("'<f4'", f"({2**40}, {2**40})", r"2\^56"),
        ("'<f4'", f"({2**70},)", r"2\^56"),
        ("'<f4'", "(-1,)", "non-negative"),
        ("'<f4'", "((1,),)", "non-negative"),
        ("'<f4'", str((1,) * 33), "32 axes"),
        ("'<f4'", "(), 'shape': ()", "twice"),
        ("'<f4'", "()" + " " * 10_000, "limit is 10000"),
        ("'|O'", "(1,)", "pickle"),
        ("'<c16'", "(0,)", "c16"),
        ("[('a', '<f4')]", "(1,)", "records"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_npy_file_is_refused_with_its_cause(tmp_path, descr, shape, cause):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"
    (tmp_path / "bad.npy").write_bytes(npy_file(text, bytes(8)))
    with pytest.raises(ValueError, match=rf"^\[load\].*bad\.npy.*{cause}"):
        mx.load(tmp_path / "bad.npy")


def test_a_damaged_archive_is_refused(tmp_path):
    path, contents = tmp_path / "bad.npz", saved("npz", mx.array(SMALL))
    path.write_bytes(contents[:-30])
    with pytest.raises(ValueError, match=r"bad\.npz.*cut short"):
        mx.load(path)
    path.write_bytes(contents.replace(struct.pack("<f", 7), struct.pack("<f", 70)))
    with pytest.raises(ValueError, match=r"bad\.npz:x\.npy.*checksum"):
        mx.eval(mx.load(path))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_mutated_file_loads_or_is_refused(kind):
    rng = random.Random(kind)
    original = saved(kind, mx.array(SMALL[0, :2]))
    refusals = []
    for _ in range(1000):
        contents = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(contents))
            contents[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice(
                [b"", b"9", b"\xff" * 4, b"[", b"(", rng.randbytes(1)]
            )
        try:
            mx.eval(mx.load(io.BytesIO(contents), kind.replace("deflated", "npz"), stream=mx.cpu))
        except ValueError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 1000
    assert all(text.startswith("[load] '<_io.BytesIO>") for text in refusals)
