"""Inputs at which a plain formula overflows, multiplies zero by infinity, or meets a tie."""

TABLE = {
    "mx: divide": ["mx.array(4096, mx.float16), 131072"],
    "mx: logaddexp": ["mx.grad(lambda x: $(x, x))(mx.array(-np.inf))"],
    "mx.linalg: norm": ["mx.array([3e30, 4e30])"],
    "mx.ArrayAt: maximum": [
        "mx.grad(lambda x: mx.array([-1.0]).at[mx.array([0, 0])].$(x).sum())(mx.zeros(2))"
    ],
    "nn: silu": ["mx.array(-np.inf)"],
    "nn: prelu": ["mx.grad(lambda x: $(x, mx.array(0.25)).sum())(mx.zeros(1))"],
    "nn: Upsample": ["$(1.5, 'linear')(draw(1, 5, 1))"],
}
