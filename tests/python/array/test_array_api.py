"""`array.__array_namespace__()`, against array-api-strict and under its users."""

import inspect
import os

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.array_api as xp

# SciPy reads it when it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

RANDOM = np.random.default_rng(0)
INPUTS = {
    "x": RANDOM.normal(size=(3, 4)).astype("f"),
    "y": RANDOM.normal(size=(3, 4)).astype("f"),
    "v": RANDOM.normal(size=4).astype("f"),
    "d": RANDOM.normal(size=(2, 3, 3)),
    "z": (RANDOM.normal(size=(3, 4, 2)) @ [1, 1j]).astype("F"),
    "wave": RANDOM.normal(size=64).astype("f"),
    "i": np.array([[3, 1, 3, 0], [0, -2, 1, 1], [2, 0, 0, 3]], "i4"),
    "small": np.array([100, 0, 100, 2], "i1"),
    "k": np.array([2, 0, 1, 2]),
    "none": np.zeros((0, 2), "f"),
    "odd": np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 3e30, -1e-30], "f"),
}
UNARY = """abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 isfinite isinf isnan log
    log1p log2 log10 negative positive real reciprocal round sign sin sinh sqrt square tan
    tanh""".split()
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp maximum minimum multiply nextafter not_equal pow remainder subtract""".split()
TRANSFORMS = "fft ifft irfft hfft fftn ifftn irfftn fftshift ifftshift".split()
CALLS = """
    arange(5, dtype=xp.int8); arange(1, stop=2, step=0.25, dtype=xp.float64); asarray(d, copy=True)
    asarray([1, 2], dtype=xp.uint8); asarray(np.ones(2)); from_dlpack(np.ones(2, 'f'))
    linspace(0, 1, 4, endpoint=False, dtype=xp.float32); linspace(0, 1j, 3, dtype=xp.complex64)
    eye(2, 3, k=1, dtype=xp.int16); full(2, fill_value=True); full_like(i, fill_value=2)
    zeros((2, 0), dtype=xp.bool); ones(2, dtype=xp.float64); zeros_like(z)
    ones_like(x, dtype=xp.int8); empty((0, 2), dtype=xp.int8); empty_like(none)
    meshgrid(v, v[:2], indexing='ij'); tril(x, k=1); triu(d); astype(x, xp.int32, copy=False)
    can_cast(small, xp.int32); finfo(z).eps; iinfo(i).max; isdtype(xp.int8, ('bool', 'integral'))
    result_type(small, xp.uint8, 1) == xp.int16; result_type(x, 1j) == xp.complex64; imag(z)
    ceil(x); floor(i); trunc(x); signbit(odd); bitwise_and(i, small); bitwise_or(i, 4)
    bitwise_xor(i, k); bitwise_invert(i); bitwise_left_shift(i, k); bitwise_right_shift(i, 1)
    logical_and(x > 0, y > 0); logical_not(x > 0); logical_or(x > 0, False)
    logical_xor(x > 0, y > 0); clip(x); clip(x, max=v); clip(i, min=1); copysign(odd[:, None], odd)
    hypot(odd[:, None], odd); signbit(xp.copysign(1.0, odd))
    nextafter(odd[:, None], odd) > odd[:, None]; nextafter(d, 9.0) - d > 0; broadcast_arrays(x, v)
    broadcast_to(v, shape=(2, 4)); concat((x, y), axis=None); stack((x, y), axis=1)
    expand_dims(x, axis=-1); flip(d, axis=(0, 2)); moveaxis(d, (0, 1), (2, 0))
    permute_dims(d, axes=(2, 0, 1)); repeat(x, 2); repeat(x, k, axis=-1); repeat(v, k[:1])
    repeat(v, k * 0); reshape(x, (-1, 2), copy=True); roll(x, shift=(1, 2), axis=(0, 1))
    squeeze(x[:1, :], axis=0); tile(x, (2, 1)); unstack(x, axis=1); take(x, k, axis=0)
    take_along_axis(x, k[None, :], axis=0); where(x > 0, 1.0, y); matmul(x, y.mT); matmul(i, i.T)
    matmul(k, i.T); matmul(i, k); matmul(k, k); matrix_transpose(d); tensordot(x, y)
    tensordot(i, i, axes=((0,), (0,))); tensordot(i, k, axes=1); tensordot(k, k, axes=0)
    vecdot(z, z); vecdot(small, small); argmax(i, axis=1); argmin(x, keepdims=True)
    count_nonzero(i, axis=0); nonzero(i); nonzero(none); nonzero(odd); nonzero(z * 0)
    searchsorted(v, x, side='right', sorter=xp.argsort(v)); sort(i, axis=0)
    sort(i, descending=True); argsort(i); argsort(i, axis=0, descending=True); unique_all(i)
    unique_all(none); unique_all(x[0, 0]); unique_counts(odd); unique_inverse(i > 0)
    sort(xp.unique_values(i)); all(i, axis=0); any(none); max(x, axis=(0, 1)); min(i, keepdims=True)
    mean(z, axis=0); sum(small, dtype=xp.int8); sum(d, axis=1); prod(x, dtype=xp.float64)
    var(x, axis=0, correction=0.5); std(d, correction=1); var(x, keepdims=True)
    cumulative_sum(x, axis=-1, include_initial=True); cumulative_sum(small, dtype=xp.int16)
    cumulative_prod(v, include_initial=True); diff(x, axis=0, n=2, prepend=y, append=x)
    fft.rfft(x, n=5); fft.rfftn(x, s=(-1, 6), axes=(0, 1)); fft.ihfft(x, axis=0, norm='forward')
    fft.hfft(z, n=7, norm='ortho'); fft.ihfft(v); fft.fftfreq(5, d=0.1, dtype=xp.float64)
    fft.rfftfreq(6, dtype=xp.float32); linalg.cholesky(d @ d.mT, upper=True)
    linalg.cross(x, y, axis=-2); linalg.det(d); linalg.diagonal(d, offset=1)
    linalg.eigh(d + d.mT).eigenvalues; linalg.inv(d); linalg.eigvalsh(x @ x.T); linalg.matmul(x, v)
    linalg.matrix_norm(d); linalg.matrix_norm(d, ord='nuc')
    linalg.matrix_norm(x, ord=-2, keepdims=True); linalg.matrix_power(d, 5)
    linalg.matrix_power(d, -2); linalg.matrix_power(d, 0); linalg.matrix_rank(x.T @ x)
    linalg.matrix_rank(d, rtol=0.5); linalg.matrix_transpose(x); linalg.outer(k, k); linalg.pinv(z)
    linalg.pinv(d, rtol=0.5); abs(xp.linalg.qr(x.T, mode='complete').Q)
    abs(xp.linalg.qr(x.T, mode='complete').R); abs(xp.linalg.qr(d).R); linalg.slogdet(d)
    linalg.solve(d, d[0, 0, :]); linalg.solve(d[0, ...], d); abs(xp.linalg.svd(x).Vh)
    abs(xp.linalg.svd(x.T, full_matrices=False).U); linalg.svdvals(z)
    linalg.tensordot(x, v, axes=1); linalg.trace(d, offset=-1); linalg.vecdot(x, v)
    linalg.vector_norm(d, axis=(0, 2), keepdims=True); linalg.vector_norm(z, ord=-xp.inf)
    linalg.vector_norm(x, ord=0); linalg.vector_norm(z, axis=0, ord=1.5)
"""
CASES = [
    *(f"xp.{name}({a})" for name in UNARY for a in "xz"),
    *(f"xp.{name}(x, {b})" for name in BINARY for b in ("v", "2.0")),
    *(f"xp.fft.{name}(z)" for name in TRANSFORMS),
    *(f"xp.{call.strip()}" for line in CALLS.strip().splitlines() for call in line.split(";")),
]
SCIPY_CASES = """
    special.erf(x); special.gammaln(d); special.logsumexp(x, axis=1); special.softmax(x, axis=0)
    special.xlogy(x, abs(y)); stats.zscore(x, axis=1); stats.skew(wave); stats.sem(d, axis=None)
    stats.normaltest(wave).pvalue; stats.pearsonr(x, y, axis=1).statistic
    stats.gmean(abs(x)); stats.entropy(abs(x)); stats.moment(wave, order=3)
    fft.fft(z); fft.irfft(fft.rfft(wave)); fft.fftshift(x); fft.dct(x); vq.whiten(x); vq.vq(x, y)
    hierarchy.linkage(d[0]); signal.fftconvolve(wave, v); signal.lfilter(v, v[:1], wave)
    signal.hilbert(wave); signal.detrend(wave); integrate.trapezoid(x)
"""


@pytest.fixture
def strict():
    module = pytest.importorskip("array_api_strict")
    with module.ArrayAPIStrictFlags(api_version=xp.__array_api_version__):
        yield module


def evaluated(case, namespace, **names):
    inputs = {name: namespace.asarray(a, copy=True) for name, a in INPUTS.items() if name in case}
    with np.errstate(all="ignore"):
        return eval(case, {"xp": namespace, "np": np, **inputs, **names})


def assert_same(ours, expected, same_dtype=True):
    if isinstance(expected, list | tuple):
        assert getattr(ours, "_fields", None) == getattr(expected, "_fields", None)
        for a, b in zip(ours, expected, strict=True):
            assert_same(a, b, same_dtype)
    elif hasattr(expected, "__array_namespace__"):
        assert isinstance(ours, mx.array)
        ours, expected = np.array(ours), np.asarray(expected)
        assert ours.shape == expected.shape
        assert ours.dtype == expected.dtype or not same_dtype
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)
    else:
        assert ours == expected


@pytest.mark.parametrize("case", CASES)
def test_a_call_gives_what_the_standard_says(case, strict, device):
    assert_same(evaluated(case, xp), evaluated(case, strict))


def test_every_function_of_the_standard_has_a_case_and_the_standard_keywords(strict):
    later = {"isin", "broadcast_shapes", "eig", "eigvals", "__array_namespace_info__"}
    for prefix, ours, theirs in (
        ("", xp, strict),
        *((f"{name}.", getattr(xp, name), getattr(strict, name)) for name in ("fft", "linalg")),
    ):
        for name in set(theirs.__all__) - later:
            if not inspect.isfunction(getattr(theirs, name)) or "strict" in name:
                continue
            assert any(f"xp.{prefix}{name}(" in case for case in CASES), name
            wanted = inspect.signature(getattr(theirs, name)).parameters.values()
            keywords = {
                p.name for p in wanted if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
            }
            assert keywords <= inspect.signature(vars(ours)[name]).parameters.keys(), name


def test_the_namespace_is_offered_for_each_release_of_the_standard():
    x = mx.ones(2)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match=r"'1999\.12'"):
        x.__array_namespace__(api_version="1999.12")


@pytest.mark.parametrize(
    "case",
    """sum(x, 1, True); sum(2); var(x, ddof=1); eye(2, m=3); arange(0, 4, 2, xp.float16); exp(1)
    ; clip(x, a_min=0, a_max=None); clip(i, 0.5, 1.5); full((2,), vals=v[0]); zeros_like(np.ones(2))
    ; ones(2, xp.bfloat16, stream=xp.cpu); linspace(0, 1); softmax(x); asarray([1], xp.int8)
    ; random.normal(key=xp.random.key(0)).item(); linalg.norm(x); fft.fft2(x); eval(x)""".split(
        ";"
    ),
)
def test_a_call_for_the_core_module_works_through_the_namespace(case):
    ours, core = (
        eval(
            f"xp.{case.strip()}", {"xp": m, "np": np, **{n: mx.array(a) for n, a in INPUTS.items()}}
        )
        for m in (xp, mx)
    )
    assert repr(ours) == repr(core)


def test_small_integers_accumulate_in_the_default_integer_dtype(device):
    small = xp.asarray(INPUTS["small"])
    default = xp.__array_namespace_info__().default_dtypes()["integral"]
    assert xp.sum(small).dtype == xp.cumulative_sum(small).dtype == default
    assert xp.cumulative_sum(small).tolist() == [100, 100, 200, 202]


def test_the_inspection_functions_describe_what_works(device):
    info = xp.__array_namespace_info__()
    assert info.default_device() == device
    assert device in info.devices()
    assert info.dtypes(kind=("bool", "complex floating")) == {
        "bool": xp.bool,
        "complex64": xp.complex64,
    }
    rank = info.capabilities()["max dimensions"]
    assert xp.ones((1,) * rank).ndim == rank
    with pytest.raises(ValueError, match=str(rank)):
        xp.ones((1,) * (rank + 1))


@pytest.mark.parametrize("shape", [(), (0,), (3,)])
def test_an_array_reports_the_device_that_it_was_made_on_or_moved_to(shape, device):
    x = xp.asarray(np.full(shape, 2.0))
    assert x.device == (x + 1).device == device
    for target in xp.__array_namespace_info__().devices():
        made = x.to_device(target), xp.ones(shape, device=target), xp.ones_like(x.to_device(target))
        assert [a.device for a in made] == [target] * 3
        assert_same(made[0], np.full(shape, 2.0))
        mx.eval(made)
        assert [a.device for a in made] == [target] * 3


def test_asking_for_the_device_starts_no_work(device):
    x = mx.exp(mx.arange(3.0))
    before = mx.counters()
    assert x.device == device
    mx.synchronize()
    assert mx.counters() == before
    assert not x.is_ready()


def test_a_stream_of_another_device_cannot_move_an_array(gpu):
    with pytest.raises(ValueError, match=r"\[to_device\]"):
        mx.ones(2).to_device(gpu, stream=mx.cpu)


def test_copy_false_gives_the_same_array_or_refuses():
    x = xp.ones(2)
    assert xp.asarray(x, copy=False) is xp.astype(x, xp.float32, copy=False) is x
    assert xp.astype(x, xp.float32) is not x
    with pytest.raises(ValueError, match="copy"):
        xp.asarray(x, dtype=xp.int8, copy=False)


def test_gradients_pass_through_the_namespace(device):
    def length(a):
        return xp.sum(xp.hypot(a.to_device(mx.cpu), xp.copysign(4.0, a)))

    assert_same(mx.grad(length)(mx.array([3.0, -3.0])), np.array([0.6, -0.6], "f"))


@pytest.mark.parametrize("module", ["einops", "einops.array_api"])
@pytest.mark.parametrize(
    "case",
    [
        "rearrange(x, 'a (b c) -> c (b a) 1', b=2)",
        "rearrange([x, y], 'n a b -> a (n b)')",
        "reduce(x, 'a (b 2) -> b a', 'mean')",
        "repeat(x, 'a b -> a (n b)', n=2)",
        "pack([x, x[:, 0]], 'a *')[0]",
        "unpack(x, [(), (3,)], 'a *')",
    ],
)
def test_einops_takes_our_arrays(module, case, device):
    einops = pytest.importorskip(module)
    import mlx_like.einops  # noqa: F401

    case = f"einops.{case}"
    assert_same(evaluated(case, xp, einops=einops), evaluated(case, np, einops=einops))


@pytest.mark.parametrize("case", SCIPY_CASES.strip().replace("\n", ";").split(";"), ids=str.strip)
def test_scipy_takes_and_returns_our_arrays(case, device):
    names = "special stats fft cluster.vq cluster.hierarchy signal integrate".split()
    modules = {name.split(".")[-1]: pytest.importorskip(f"scipy.{name}") for name in names}
    assert_same(evaluated(case, xp, **modules), evaluated(case, np, **modules), same_dtype=False)
