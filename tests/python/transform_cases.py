"""The functions whose rules `test_transform_rules.py` checks.

A line gives a function, which returns an array or several, and the shapes of its inputs. Those are
drawn from (0.1, 0.9). They are float64, unless the name is in `SINGLE`.
"""

import functools

import mlx_like.core as mx
import numpy as np

from op_cases.elementwise import BINARY_FUNCTIONS, COMPLEX_FUNCTIONS, REAL_FUNCTIONS

la = mx.linalg
ROWS = mx.array([2, 0, 2, 1])
UNARY = [
    *("abs", "negative", "square", "floor", "sign"),
    *(name for name, (low, _) in (REAL_FUNCTIONS | COMPLEX_FUNCTIONS).items() if low <= 0.1),
]
BINARY = [
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "remainder"),
    *BINARY_FUNCTIONS,
]


def assigned(x, index, value):
    y = x * 2
    y[index] = value
    return y


def attention(mask):
    return lambda q, k, v: mx.fast.scaled_dot_product_attention(q, k, v, scale=0.5, mask=mask)


def host_sine(x):
    return mx.host_call(lambda x: [np.sin(x)], [x], [x.shape], [x.dtype])[0]


@mx.custom_function
def opaque(x, y):
    return host_sine(x) * y, y * y


opaque.vjp(lambda p, g, _: (g[0] * mx.cos(p[0]) * p[1], g[0] * mx.sin(p[0]) + 2 * g[1] * p[1]))


@opaque.jvp
def _(primals, tangents):
    x, y = primals
    dx, dy = (0 if tangent is None else tangent for tangent in tangents)
    return dx * mx.cos(x) * y + mx.sin(x) * dy, 2 * y * dy


def layer(x, w):
    return mx.tanh(x @ w), mx.softmax(x * x)


def picked_by(x, axis):
    return mx.take_along_axis(x, mx.argmax(x, axis, keepdims=True).astype(mx.int32) - 2, axis)


def evaluating(x, w):
    hidden = mx.tanh(x @ w)
    mx.eval(hidden)
    hidden[0] = hidden[1] * x[0, 0]
    mx.async_eval(hidden)
    return hidden * hidden if hidden.sum().item() > 0 else hidden


def across_streams(x, w):
    return mx.exp(mx.matmul(mx.sin(x), w, stream=mx.cpu)) * x.sum()


def parts(z):
    return mx.real(z), mx.imag(z)


def on_complex(function):
    """The function of a complex array, as one from two real arrays to real arrays."""
    return lambda x, y: [part for z in function(x + 1j * y) for part in parts(z)]


def spread(a):
    """A matrix whose eigenvalues and singular values are far from zero and from each other."""
    return a + 2 * mx.eye(*a.shape[-2:]) * mx.arange(1, a.shape[-1] + 1)


def eigen(function):
    """The values, and a function of the vectors that their phases leave alone."""

    def results(a):
        w, v = function(spread(a))
        return 1 / w, (v * mx.sin(w)[..., None, :]) @ mx.conj(v.mT)

    return results


def singular(a):
    u, s, vh = la.svd(spread(a))
    k = s.shape[-1]
    return (
        1 / s,
        (u[..., :k] * mx.sin(s)[..., None, :]) @ vh[..., :k, :],
        u[..., k:] @ mx.conj(u[..., k:].mT),
    )


SPECTRA = {
    "fft": (on_complex(lambda z: [mx.fft.fft(z, 5, 0), mx.fft.ifftn(z)]), (3, 4), (3, 4)),
    "rfft": (lambda x: (*parts(mx.fft.rfft(x, axis=0)), *parts(mx.fft.rfft2(x))), (3, 4)),
    "irfft": (on_complex(lambda z: [mx.fft.irfft(z, 5), mx.fft.irfft2(z)]), (4, 3), (4, 3)),
    "linalg: eig": (lambda a: [mx.real(z) for z in eigen(la.eig)(a)], (3, 3)),
    "linalg: eigvals": (lambda a: parts(1 / la.eigvals(spread(a))), (2, 3, 3)),
    "linalg: complex inverses": (
        on_complex(lambda z: [la.inv(spread(z)), la.pinv(spread(z)[:2]), la.cholesky(spread(z))]),
        *[(3, 3)] * 2,
    ),
    "linalg: complex factors": (
        on_complex(lambda z: [*la.qr(spread(z)), *singular(z), *eigen(la.eigh)(z[:2])]),
        *[(3, 2)] * 2,
    ),
}

FUNCTIONS = {
    **SPECTRA,
    "linalg: inv": (lambda a: la.inv(spread(a)[:, ::-1]), (2, 3, 3)),
    "linalg: tri_inv": (
        lambda a: (la.tri_inv(spread(a)), la.cholesky_inv(spread(a), True)),
        (3, 3),
    ),
    "linalg: solve": (lambda a, b: la.solve(spread(a)[::-1], b), (3, 3), (2, 3, 2)),
    "linalg: solve_triangular": (lambda a, b: la.solve_triangular(spread(a), b), (2, 3, 3), (3,)),
    "linalg: cholesky": (lambda a: (la.cholesky(spread(a)), la.cholesky(spread(a), True)), (3, 3)),
    "linalg: det": (lambda a: (la.det(a), la.slogdet(spread(a))[1]), (2, 3, 3)),
    "linalg: lu": (lambda a: (*la.lu(spread(a)[::-1])[1:], la.lu_factor(spread(a.T))[0]), (4, 2)),
    "linalg: qr": (lambda a: (*la.qr(spread(a)), *la.qr(spread(a.mT))), (2, 4, 2)),
    "linalg: eigh": (lambda a: (*eigen(la.eigh)(a), la.eigvalsh(spread(a), "U")), (2, 3, 3)),
    "linalg: svd": (lambda a: (*singular(a), *singular(a.T)[:2], la.svd(a, False)), (4, 2)),
    "linalg: pinv": (lambda a: (la.pinv(spread(a)), la.pinv(spread(a.mT))), (2, 4, 2)),
    "linalg: norm": (lambda a: [la.norm(a, order) for order in (None, 1, 2, "nuc")], (3, 2)),
    "linalg: cross": (lambda a, b: (la.cross(a, b), la.norm(a, 3, -1)), (2, 3), (3,)),
    **{name: (getattr(mx, name), (2, 3)) for name in UNARY},
    **{name: (getattr(mx, name), (2, 1, 3), (4, 1)) for name in BINARY},
    **{
        f"{name} over {axis}": (functools.partial(getattr(mx, name), axis=axis), (2, 3, 4))
        for name in ("sum", "prod", "max", "min", "mean", "var", "std", "logsumexp", "softmax")
        for axis in (-1, (0, 2))
    },
    "arccosh": (lambda x: mx.arccosh(x + 1), (3,)),
    "abs of negatives": (lambda x: mx.abs(x - 0.5), (9,)),
    "prod with a zero": (lambda x: mx.prod(x - x[0]), (4,)),
    "scalars": (lambda x: 2 / x + x**3 - 2**x, (3,)),
    "where": (lambda a, b: mx.where(a > b, a * b, b), (3, 4), (4,)),
    "clip": (lambda x: mx.clip(x, 0.3, 0.7), (9,)),
    "complex parts": (lambda x: mx.real(x) + mx.conjugate(x), (3,)),
    "an unused input": (lambda x, _: x * x, (3,), (2, 2)),
    "reshape and transpose": (lambda x: x.transpose(2, 0, 1).reshape(8, 3), (2, 3, 4)),
    "broadcast_to": (lambda x: mx.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "slice": (lambda x: x[1:, ::-2, None, 0], (3, 5, 2)),
    "overlapping parts": (lambda x: x[:3] * x[1:] * x[::-1][1:] * x[ROWS[:3]] * x.sum(), (4, 2)),
    "assign columns": (lambda x, v: assigned(x, np.s_[:, ROWS[:1]], v), (2, 17), (2, 1)),
    "assign a slice": (lambda x, v: assigned(x, np.s_[1:, ::2], v), (3, 5), (3,)),
    "assign rows": (lambda x, v: assigned(x, ROWS[:2], v), (3, 2), (2, 2)),
    "take": (lambda x: x[ROWS], (3, 2)),
    "take by two": (lambda x: x[ROWS, :, ROWS[::-1]], (3, 2, 3)),
    "take_along_axis": (lambda x: mx.take_along_axis(x, ROWS[None], 1), (2, 3)),
    "put_along_axis": (lambda x, v: mx.put_along_axis(x, ROWS[None, :2], v, 1), (2, 3), (2, 2)),
    "at.add": (lambda x, v: x.at[ROWS].add(v), (3, 2), (4, 2)),
    "at.multiply": (lambda x, v: x.at[ROWS].multiply(v), (3, 2), (4, 2)),
    "at.maximum": (lambda x, v: x.at[ROWS].maximum(v), (3, 2), (4, 2)),
    "concatenate": (lambda a, b: mx.concatenate([a, b, a], axis=1), (2, 3), (2, 1)),
    "split": (lambda x: mx.multiply(*mx.split(x, 3, axis=1)[::2]), (2, 6)),
    "stack": (lambda a, b: mx.stack([a, b], axis=-1), (3,), (3,)),
    "pad, tile and roll": (lambda x: mx.roll(mx.tile(mx.pad(x, 1), 2), 1), (2, 2)),
    "diagonal": (lambda x: mx.diagonal(x, 1), (3, 4)),
    "matmul": (mx.matmul, (2, 1, 3, 4), (2, 4, 2)),
    "matmul of vectors": (lambda a, m, b: a @ m @ b, (3,), (3, 4), (4,)),
    "addmm": (lambda c, a, b: mx.addmm(c, a, b, 0.5, -2), (2,), (3, 4), (4, 2)),
    "tensordot": (mx.tensordot, (2, 3, 2), (3, 2, 2)),
    "conv2d": (lambda x, w: mx.conv2d(x, w, (2, 1), 1, groups=2), (2, 3, 2, 4), (2, 2, 2, 2)),
    "conv_transpose1d": (lambda x, w: mx.conv_transpose1d(x, w, 2, -1), (1, 3, 2), (2, 2, 2)),
    "layer_norm": (lambda x, w, b: mx.fast.layer_norm(x, w, b, 1e-3), (2, 5), (5,), (5,)),
    "rms_norm": (lambda x, w: mx.fast.rms_norm(x, w, 1e-3), (2, 5), (5,)),
    "attention": (attention(None), (1, 2, 2, 4), (1, 2, 3, 4), (1, 2, 3, 2)),
    "grouped causal attention": (attention("causal"), (1, 4, 3, 2), (1, 2, 3, 2), (1, 2, 3, 2)),
    "fused attention": (attention("causal"), (1, 2, 5, 8), (1, 1, 6, 8), (1, 1, 6, 8)),
    "rope": (
        lambda x, f: mx.fast.rope(
            x, 4, traditional=False, base=None, scale=0.5, offset=3, freqs=mx.exp(f)
        ),
        (2, 3, 5),
        (2,),
    ),
    "an eval inside": (evaluating, (2, 3), (3, 2)),
    "two streams": (across_streams, (2, 3), (3, 2)),
    "take by a computed index": (lambda x, y: x[mx.argmax(y, 0)], (3, 2), (3, 4)),
    "add at a computed index": (lambda x, y: x.at[mx.argmax(y, 0)].add(y[0]), (3,), (3, 4)),
    "one of each row": (lambda x: picked_by(x, -1), (2, 3, 4)),
    "one of each column": (lambda x: picked_by(x, 1), (2, 3, 4)),
    "one of each row by arange": (lambda x: x[mx.arange(4), ROWS], (4, 3)),
    "one of some rows": (lambda x: x[mx.arange(4), ROWS], (5, 3)),
    "one of each row, transposed": (
        lambda x: x[mx.arange(2)[None], mx.arange(2)[:, None], ROWS.reshape(2, 2)],
        (2, 2, 3),
    ),
    "contiguous": (lambda x: mx.contiguous(x.T), (2, 3)),
    "a draw": (lambda x: x * mx.random.normal((3,), key=mx.random.key(1)), (3,)),
    "depends": (lambda x, y: mx.depends(x * x, x * y), (3,), (3,)),
    "a custom function": (opaque, (3,), (3,)),
    "checkpoint": (mx.checkpoint(layer), (2, 3), (3, 2)),
    "compile": (mx.compile(layer), (2, 3), (3, 2)),
    "vmap": (mx.vmap(layer, in_axes=(1, None), out_axes=-1), (3, 2), (3, 2)),
    "a tangent": (lambda x, t: mx.jvp(lambda x: mx.prod(mx.sin(x)), [x], [t])[1], (3,), (3,)),
    "a gradient": (mx.grad(lambda x: mx.logsumexp(x * mx.sin(x))), (4,)),
}

# The functions that have no float64 form, and are checked in float32, more loosely.
SINGLE = {"fused attention", *SPECTRA}
# Those that cannot be mapped or compiled.
EVALUATING = {"an eval inside"}
# Those that have no second derivative.
FIRST_ORDER: set[str] = set()
