"""Products, convolutions, quantization, `fast`, `fft`, `linalg` and `random`."""

MODES = "'affine'", "'mxfp4'", "'mxfp8'", "'nvfp4'"
QKV = "real(2, 4, 3, 8), real(2, 2, 5, 8), real(2, 2, 5, 8, seed='v'), scale=0.3"
ROPE = "traditional=False, base=100.0, scale=1.0"
MATRICES = ["SPD.astype(T)", "mx.stack([SPD, SPD * 2])", "SPD[:0, :0]", "X", "V"]
KEY = "key=mx.random.key(3)"


def convolutions(rank):
    x, w = f"2, {'5, ' * rank}4", f"6, {'2, ' * rank}"
    both = f"draw({x}), draw({w}4)"
    return [
        *(f"real({x}) / 4, real({w}4)", f"{both}, 2, 1", f"{both}, dilation=2, padding=1"),
        *(
            f"draw({x}), draw({w}2), groups=2",
            f"draw({x}), draw({w}3)",
            f"draw({x})[:0], draw({w}4)",
        ),
        *(f"draw({x}).astype(mx.int32), draw({w}4)", f"{both}, stride=0", f"{both}, padding=-1"),
        *(
            f"derived($, {both}, stride=2)",
            f"derived(lambda w: $(draw({x}), w), draw({w}4))",
            "X, X",
        ),
    ]


TABLE = {
    "mx: matmul": [
        "x, other",
        "strided, y.T",
        "CUBE, X.T",
        "V, V",
        "V, X.T",
        "EMPTY.T, EMPTY",
        "EMPTY, V",
        "X, X",
        "POINT, V",
        "derived($, CUBE, X.T)",
    ],
    "mx: addmm": [
        "v[:3], x, y.T",
        "POINT, X, V, 2.0, beta=0.5",
        "V, X, Y.T",
        "X[:, :3], CUBE, Y.T, alpha=-1",
        "POINT, EMPTY.T, EMPTY",
    ],
    "mx: inner outer kron vecdot": [
        "v, other",
        "strided, y",
        "CUBE, V",
        "POINT, V",
        "X, X.T",
        "EMPTY, V",
    ],
    "mx: vecdot": ["X, Y, axis=0", "X, Y, axis=2"],
    "mx: tensordot": [
        "x, y",
        "CUBE, X.T, 1",
        "X, V, 0",
        "CUBE, X, axes=[[1, -1], [0, 1]]",
        "X, X, 1",
        "X, X, 3",
        "X, X, [[0], [0, 1]]",
        "X, X, -1",
    ],
    "mx: einsum": [
        *("'ij,kj->ik', x, y", "'ij->', x", "'ii', SPD", "'ii->i', SPD", "'...j,j', CUBE, V"),
        *("'bij,ij,j->b', CUBE, X, V", "'i,j', v, other", "'ij,jk', X, X", "'i', X", "'ij->k', X"),
        *("'ij,ij', X", "'ij,kj', EMPTY, X", "'ij, ij -> ji', X, Y[:1]", "'ij->ii', X"),
    ],
    "mx: einsum_path": ["$('ij,jk,k', X, X.T, V[:3])[0]", "$('ij->i', X)[0]", "'i', X"],
    "mx: hadamard_transform": [
        "x",
        "real(2, 24), scale=0.5",
        "draw(20)",
        "draw(28)",
        "draw(7)",
        "EMPTY",
    ],
    "mx: gather_mm": [
        "real(3, 2, 4), real(3, 4, 5), abs(I), abs(I)[::-1]",
        "CUBE, draw(3, 4, 5), rhs_indices=mx.array([0, 2]), sorted_indices=True",
        *("CUBE, X.T", "x, y.T", "CUBE, X", "CUBE, X.T, V"),
    ],
    "mx: block_masked_mm": [
        "real(40, 64) / 4, real(64, 33), 32, MASK[:2, :2], MASK[1:, :2], ~MASK[:2, :2]",
        *(
            "draw(40, 64), draw(64, 33), block_size=32, mask_lhs=X[:2, :2]",
            "x, y.T",
            "X, X.T, 8",
            "X, X.T, 32, MASK",
        ),
    ],
    "mx: segmented_mm": [
        "x, y.T, mx.array([[0, 1], [1, 4], [2, 2]])",
        "X, X.T, I",
        "CUBE, X.T, I[:2]",
    ],
    "mx: conv1d conv_transpose1d": convolutions(1),
    "mx: conv2d conv_transpose2d conv_general": convolutions(2),
    "mx: conv3d conv_transpose3d": convolutions(3),
    "mx: conv_transpose1d": ["CUBE, draw(2, 3, 4), 2, output_padding=1"],
    "mx: conv2d conv_transpose2d": ["draw(1, 5, 6, 2), draw(3, 2, 3, 2), (2, 1), (0, 1), (1, 2)"],
    "mx: conv_general": [
        "CUBE, draw(2, 2, 4), padding=([1], [2]), input_dilation=2, flip=True",
        "CUBE, draw(2, 2, 4), kernel_dilation=[2]",
    ],
    "mx: convolve": [
        "v, v[:3]",
        "V, draw(7), 'same'",
        "draw(7), V, mode='valid'",
        "draw(7), V, 'same'",
        "V, V, 'a'",
        "X, V",
        "V[:0], V",
    ],
    "mx: quantize": [
        *(f"real(2, 64), mode={mode}" for mode in MODES),
        *(f"draw(2, 2, 64), 32, {bits}" for bits in range(1, 10)),
        *(
            "draw(2, 128), group_size=128",
            "draw(2, 48)",
            "draw(64)",
            "draw(2, 64), 16",
            "draw(2, 64), mode='a'",
            "draw(2, 64), 64, mode='mxfp4'",
            "mx.ones((2, 64), T)",
        ),
    ],
    "mx: dequantize": [
        *(f"*mx.quantize(real(2, 64), mode={mode}), mode={mode}" for mode in MODES),
        *(
            "*mx.quantize(draw(2, 64), 32, 3), 32, 3, dtype=F",
            "*mx.quantize(draw(2, 64))[:2]",
            "X, X, X",
        ),
    ],
    "mx: quantized_matmul gather_qmm": [
        *(
            f"real(3, 64) / 8, *mx.quantize(real(5, 64), mode={mode}), mode={mode}"
            for mode in MODES
        ),
        "draw(2, 3, 32), *mx.quantize(draw(32, 64), 32, 6), transpose=False, group_size=32, bits=6",
        *("X, *mx.quantize(draw(5, 64))", "derived($, draw(3, 64), *mx.quantize(draw(5, 64)))"),
    ],
    "mx: qqmm": [
        *(
            f"draw(1, 64), *mx.quantize(draw(5, 64), mode={mode!r}), mode={mode!r}"
            for mode in ("nvfp4", "mxfp4", "mxfp8")
        ),
        *("X, draw(5, 64)", "draw(1, 64), draw(5, 64), mode='affine'"),
    ],
    "mx: minmax": ["x", "cube, (0, 2), True", "EMPTY", "X, 5"],
    "mx: unique": [
        *("x, 5", "cube, 30, True, True, True", "x, 2, True, True, True", "x, 20, fill_value=1"),
        *("ODD, 10, True, True, True", "EMPTY, 2", "EMPTY, 2, True, True, True, 3", "X, -1"),
    ],
    "mx.fft: stft": [
        *("draw(2, 40), 8", "draw(40), 9, 2, 5", "draw(3), 8", "draw(3), 8, center=False"),
        "draw(40), 8, 3, None, draw(5), False, norm='ortho'",
        *("draw(40) * (1 + 2j), 8", "draw(40) * (1 + 2j), 8, onesided=True"),
        *("draw(40), 8, pad_mode='edge', onesided=False", "draw(40), 2"),
    ],
    "mx.fft: istft": [
        *("draw(2, 5, 9) * (1 + 2j)", "draw(5, 9), 9, 3, 5, length=40", "draw(5, 9), length=3"),
        "draw(5, 9), window=mx.hanning(8), center=False, norm='forward'",
        "draw(8, 9) * (1 + 2j), onesided=False",
    ],
    "mx.fast: cross_entropy": ["X, I[:3] % 4", "CUBE, mx.ones((2, 3), mx.uint8)", "X, I"],
    "mx.fast: gated_delta_update": [
        "draw(3, 4, 2, 8), draw(3, 4, 2, 8, seed='k'), draw(3, 4, 4, 5), " + rest
        for rest in (
            "draw(3, 4, 4), draw(3, 4, 4, seed='b')",
            "draw(3, 4, 4, 8), draw(3, 4, 4), draw(3, 4, 5, 8), MASK",
        )
    ],
    "mx: gather_qmm": ["draw(4, 1, 64), *mx.quantize(draw(3, 5, 64)), rhs_indices=abs(I)"],
    "mx.fast: rms_norm": [
        "x, v, 1e-5",
        "strided, None, eps=0.1",
        "real(2, 4), V, 1e-5",
        "X, X, 1e-5",
        "X, V[:3], 1e-5",
        "EMPTY, V, 1e-5",
        "derived($, X, V, 1e-5)",
    ],
    "mx.fast: layer_norm": [
        "x, v, v, 1e-5",
        "strided, None, None, eps=0.1",
        "real(2, 4), V, None, 1e-5",
        "real(2, 4), None, V, 1e-5",
        "X, X, V, 1e-5",
        "X, V, V[:3], 1e-5",
        "derived($, X, V, V, 1e-5)",
    ],
    "mx.fast: rope": [
        *(
            f"cube, 4, {ROPE}, offset=3",
            f"real(2, 2, 3, 8), 4, {ROPE}, offset=I[:2]",
            f"X, 4, {ROPE}, offset=0",
        ),
        "CUBE, 4, traditional=True, base=None, scale=0.5, offset=mx.array(2), freqs=abs(V[:2])",
        *(
            f"CUBE, 3, {ROPE}, offset=0",
            f"CUBE, 8, {ROPE}, offset=0",
            f"CUBE, 4, {ROPE}, offset=0, freqs=V[:2]",
        ),
        *(f"CUBE, 4, {ROPE}, offset=POINT", f"derived($, CUBE, 4, {ROPE}, offset=1)"),
    ],
    "mx.fast: scaled_dot_product_attention": [
        *(
            QKV,
            f"{QKV}, mask='causal'",
            f"{QKV}, mask=real(3, 5)",
            f"{QKV}, mask=draw(3, 5) > -0.5",
        ),
        *(f"{QKV}, sinks=real(4)", f"{QKV}, mask='causal', window_size=2", f"{QKV}, mask='a'"),
        *(
            f"{QKV}, mask=real(2, 2)",
            f"{QKV}, sinks=real(3)",
            "CUBE, CUBE, CUBE, scale=1.0",
            f"derived($, {QKV})",
        ),
    ],
    "mx.fft: fft ifft rfft irfft": [
        "x",
        "strided, 7, 0",
        "CUBE, n=2, axis=-2, norm='ortho'",
        "X, norm='forward'",
        "X, norm='a'",
        "X, 0",
        "X, axis=2",
        "POINT",
        "EMPTY",
        "EMPTY, axis=0",
    ],
    "mx.fft: fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn": [
        *("cube", "strided, (4, 5), (0, 1)", "CUBE, axes=(-1, 0), norm='ortho'", "CUBE, s=(2, 2)"),
        *("X, axes=(0, 0)", "X, axes=(0, 2)", "X, (2,), (0, 1)", "V", "X, axes=()"),
    ],
    "mx.fft: fftshift ifftshift": [
        "x",
        "CUBE, axes=(1,)",
        "X, 0",
        "X, [-2]",
        "X, [2]",
        "EMPTY",
        "POINT",
    ],
    "mx.fft: fftfreq rfftfreq": ["5", "n=6, d=0.1", "1", "0", "-1", "4, 0.0"],
    "mx.linalg: inv pinv det slogdet cholesky cholesky_inv eigvalsh lu lu_factor": MATRICES,
    "mx.linalg: inv pinv det slogdet lu lu_factor": ["SQUARE", "SQUARE.T"],
    "mx.linalg: cholesky": ["SPD, upper=True"],
    "mx.linalg: tri_inv cholesky_inv": [
        "mx.tril(SPD).astype(F)",
        "mx.triu(SPD), upper=True",
        "SQUARE",
        "X",
        "I",
    ],
    "mx.linalg: eigvalsh": ["SQUARE, 'U'", "SQUARE, UPLO='L'"],
    # A factor's signs, and the order of general eigenvalues, are not promised.
    "mx.linalg: qr svd eigh": [f"r = $({a}); type(r), [abs(f) for f in r]" for a in MATRICES],
    "mx.linalg: svd": ["x, compute_uv=False"],
    "mx.linalg: eigvals": ["mx.sort(abs($(SQUARE.astype(F))))", "$(SPD.astype(T)).dtype", "X", "V"],
    "mx.linalg: eig": [
        "w, e = $(SPD.astype(T)); e.dtype, mx.sort(w), abs(e[:, mx.argsort(w)])",
        "X",
    ],
    "mx.linalg: solve solve_triangular": [
        "SPD.astype(T), x",
        "SQUARE, V[:3]",
        "mx.stack([SPD, SQUARE]), CUBE",
        "SPD, V",
        "X, X",
    ],
    "mx.linalg: solve_triangular": ["SQUARE, X, upper=True"],
    "mx.linalg: cross": [
        "x[:, :3], other[:3]",
        "X, Y, axis=0",
        "X[:, :2], Y[:, :3]",
        "X[:, :2], Y[:, :2]",
        "X, Y",
        "X, Y, 2",
    ],
    "mx.linalg: norm": [
        *(
            "x",
            "CUBE, keepdims=True",
            "strided, axis=-1",
            "CUBE, 1, (2, 0), True",
            "CUBE, 1",
            "X, 'a'",
            "V, 'fro'",
            "EMPTY",
            "X, axis=2",
            "CUBE, axis=(0, 1, 2)",
        ),
        *(
            f"{a}, {order}"
            for a in ("v", "X")
            for order in (0, 1, -1, 2, -2, 3, "mx.inf", "-mx.inf")
        ),
        *("X, 'fro'", "X, ord='nuc'"),
    ],
    "mx: matrix_norm": ["x", "CUBE", "X, 1", "X, ord='nuc', keepdims=True"],
    "mx.random: key": ["0", "seed=2**40 + 5", "-1", "1.5"],
    "mx.random: seed": ["$(5); mx.random.uniform(), mx.random.normal((2,))", "-1"],
    "mx.random: state": ["mx.random.uniform(); len($), $[0], list($)"],
    "mx.random: split": ["mx.random.key(1)", "mx.random.key(1), num=3", "V", "mx.random.key(1), 0"],
    "mx.random: uniform normal gumbel laplace": [
        "",
        "shape=(2, 3), dtype=T",
        f"shape=[5], {KEY}",
        "shape=(0,)",
        "shape=(-1,)",
        "key=V",
        "shape=3",
    ],
    "mx.random: uniform": ["-1, V + 4, (3, 4)", "low=V, high=9", "V, 9, (3,)"],
    "mx.random: normal laplace": ["(3,), loc=2.0, scale=0.5"],
    "mx.random: normal": ["(3, 4), F, V, abs(V)", "(3,), loc=V"],
    "mx.random: randint": [
        "0, 9",
        "0, 100, (9,), T",
        f"I, 9, [2, 4], {KEY}",
        "5, 5, (2,)",
        "5, 0, (4,)",
        "-9, -2, (9,)",
    ],
    "mx.random: bernoulli": ["", "abs(x) / 3", f"p=0.2, shape=(9,), {KEY}", "V, (3,)", "1"],
    "mx.random: truncated_normal": [
        "-1, 1",
        "-1, abs(V), (2, 4), T",
        f"lower=-abs(V), upper=2, {KEY}",
        "2, 1, (2,)",
    ],
    "mx.random: categorical": [
        "x",
        "CUBE, 1",
        "X, num_samples=5",
        f"X, shape=(2, 3), {KEY}",
        "V, num_samples=9",
        "X, 2",
        "X, shape=(2,)",
        "X, shape=(3,), num_samples=2",
    ],
    "mx.random: permutation": ["9", "x", f"X, axis=-1, {KEY}", "0", "X, 2"],
    "mx.random: multivariate_normal": [
        "V[:3], SPD",
        f"X[:, :3], SPD, (2, 3), {KEY}",
        "V[:3], SPD, dtype=T",
        "V, SPD",
        "V, X",
    ],
    "mx.fft: fft rfft irfft rfft2 irfftn": [
        "derived(lambda a: abs($(a)), X)",
        "mx.vmap($, 1)(CUBE)",
    ],
    "mx.random: normal uniform gumbel": [
        "mx.vmap(lambda k: $(shape=(3,), key=k))(mx.random.split(mx.random.key(0)))"
    ],
    "mx.linalg: norm det inv": ["derived($, SQUARE)"],
}
