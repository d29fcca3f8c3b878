"""Where we part from MLX, by reason.

A pattern is searched for in "name source [dtypes] kind: ours, not theirs". The kind is `accepted`
where only MLX raises, `refused` where only we do, and else what differs.
"""

import mlx_like.core as mx

LEFT_OUT = {
    "They raise NotImplementedError.": "mx.metal.start_capture mx.metal.stop_capture",
}

# Their signatures are still compared, and any cases.
NEVER_SUCCEED = {
    "MLX's CPU wheel has no GPU.": """
        mx.fast.cuda_kernel mx.fast.metal_kernel mx.fast.precompiled_cuda_kernel
        mx.metal.device_info""",
    "MLX's CPU backend lacks it.": "mx.gather_qqmm",
    "They need a second process.": """
        mx.distributed.recv mx.distributed.recv_like mx.distributed.send""",
}

ON_PURPOSE = {
    "An integer outside an array's dtype is a ValueError.": [
        r"(add|power)\(x, -1\) \[uint64\] refused",
        r"randint\(0, 100.*\[bool_\] refused",
    ],
    "An index out of range is an IndexError.": [
        r"^mx.take .*EMPTY.* exception: IndexError",
        r"CUBE > 0\] = V.* exception: IndexError",
    ],
    "A bad value is a ValueError when the op is built, even where MLX has another error.": [
        r"(bitwise|shift|__i?(and|or|xor)__).* exception: ValueError.*, not RuntimeError",
        r"^mx.(array|asarray|zeros|ones|empty|array.reshape|depends) .* exception: .*std::bad_cast",
        r"^mx.take_along_axis .* exception: ValueError.*, not RuntimeError",
        r"^mx.conv_transpose.d .*\(X, X\) \[\] exception: ValueError",
        r"(_limit|key|seed)\(-1\) \[\] exception: ValueError",
        r"^mx.(concat|concatenate|stack|vmap) .* exception: ValueError.*, not TypeError",
        r"^mx.array.__i?matmul__ .* exception: ValueError.*, not TypeError",
    ],
    "An operator leaves a stranger to Python, which raises TypeError or compares identities.": [
        r"X \S+ ('a'|None) \[\] (exception: TypeError|accepted)",
    ],
    "Comparing with a list is an error, where MLX gives one wrong bool.": [r"X [=!]= \[.* refused"],
    "The array API standard asks for it.": [
        r"__array_namespace__.*( is mx \[\] values|api_version.* accepted)",
        r"^mx.array.__getitem__ CUBE\[(MASK|CUBE > 0).* accepted",
        r"^mx.from_dlpack .* exception: AttributeError",
        r"^mx.vecdot .*(CUBE|EMPTY), V\) \[\] accepted",
    ],
    "The buffer protocol gives NumPy's own codes, and so nothing for bfloat16.": [
        r"memoryview.* \[(u?int64\] values|bfloat16\] refused)",
    ],
    "MLX's ring backend is always there; ours need MPI or NCCL.": [
        r"distributed.is_available\(\) \[\] values"
    ]
    if not mx.distributed.is_available()
    else [],
    "`arange` has one signature for MLX's two.": [r"^mx.arange signature"],
    "A device is not an int.": [r"stream\(0\).* refused"],
}

WE_ACCEPT_MORE = {
    "float64 works everywhere.": [r"\[float64\] accepted"],
    "These take more dtypes.": [
        r"^mx.(block_masked_mm|gather_mm|segmented_mm) .*\[b?float16\] accepted",
        r"^mx.linalg.* \[complex64\] accepted",
        r"^mx.einsum .*\[(bool_|u?int\d+)\] accepted",
    ],
    "These take empty arrays.": [
        r"^mx.(argmax|argmin|(array.)?logsumexp) .*(empty|EMPTY).* accepted",
        r"^mx.(kron|hadamard_transform) .*EMPTY.* accepted",
        r"^mx.median .*\(\)\) .* accepted",
        r"^mx.broadcast_shapes .*\(\) \[\] accepted",
    ],
    "A scalar or a NumPy array serves for any array, and an int for any shape.": [
        r"^mx.(allclose|isclose|\w+_like) .* accepted: .*TypeError",
        r"^mx.(contiguous|positive|stop_gradient|trunc) .* accepted: .*TypeError",
        r"(broadcast_to\(V, 4|broadcast_shapes\(2,|reshape\(X, 12|\(shape=3).* accepted",
        r"X @ np.ones.* accepted",
    ],
    "Arrays are made of more kinds of object, and of integers of any size.": [
        r"^mx.(array|asarray) .*(np\.|2\*\*63|copy=False).* accepted",
        r"add\(X, 2\*\*70\) \[\] accepted",
        r"iinfo\(T\).max.* \[uint64\] accepted",
        r"X\[0\] = \[.* accepted",
    ],
    "More objects serve as subscripts.": [r"CUBE\[(np.array|\[\]|mx.array\(1\):).* accepted"],
    "These have gradients.": [
        r"^mx.linalg.inv derived.* accepted",
        r"^mx.ArrayAt.(divide|multiply) derived.* accepted",
    ],
    "`in_axes` may mirror the arguments' tree.": [r"^mx.vmap .*\{'a': 1\}.* accepted"],
    "Groups work in three dimensions.": [r"^mx.conv\w*3d .*groups=2\) \[\] accepted"],
}

MLX_BUGS = {
    "It does not take the keyword that it documents.": [r"^mx.repeat .*array=X.* accepted"],
    "It wraps an integer beside a bool array.": [r"add\(x, 2\*\*40\) \[bool_\] dtype"],
    "It loses float64 in a pickle.": [r"pickle.* \[float64\] dtype"],
    "It does not floor a complex quotient.": [
        r"^mx.(floor_divide|array.__[ir]?floordiv__) .* refused.*complex64"
    ],
    "It subtracts the maximum in an unsigned dtype.": [r"logsumexp.* \[(bool_|uint\d+)\] values"],
    "It rounds the softmax of integers to integers.": [r"^mx.softmax .*\[(bool_|u?int\d+)\] dtype"],
    "It does not widen a sum or a product over no axis.": [
        r"^mx.(sum|prod) .*(point|\(\))\) .* dtype"
    ],
    "It ignores the dtype of a bias that has no weight.": [r"layer_norm.*None, V.* dtype"],
    "It drops imaginary parts.": [
        r"^mx.hadamard_transform .*\[complex64\] dtype",
        r"^mx.fft.stft .*2j.*onesided=True.* values",
        r"^mx.random.categorical .*\[complex64\] refused",
    ],
    "It takes a reciprocal or a negative before `at` promotes the operand.": [
        r"^mx.ArrayAt.divide .*(\[(u?int\d+|complex64)\]|I.at.*) values",
        r"^mx.ArrayAt.subtract .*\[(bool_|uint\d+)\] (values|accepted)",
    ],
    "It gives some norms a complex dtype.": [r"^mx.linalg.norm .*\[complex64\] dtype"],
    "It overflows a determinant before the logarithm.": [r"^mx.linalg.slogdet .*\[uint64\] values"],
    "It overflows the sum in a mean of integers.": [r"^mx.mean .*iinfo.* values"],
    "It gives 0 for 1 to a negative power.": [r"power\(x, -1\) .* values"],
    "It gives 0 as the sign of NaN.": [r"^mx.sign .*ODD.* values"],
    "It rounds a scalar to a half that cannot hold it.": [r"^mx.divide .*131072.* values"],
    "It overflows the squares in a norm.": [r"^mx.linalg.norm .*3e30.* values"],
    "It multiplies zero by infinity.": [r"^(mx.logaddexp|nn.silu) .*-np.inf.* values"],
    "It gives each of several equal values the whole gradient.": [
        r"^(nn.prelu|mx.ArrayAt.maximum) .*mx.grad.*mx.zeros.* values"
    ],
    "It shifts the samples at a fractional scale.": [r"^nn.Upsample .*1.5, 'linear'.* values"],
    "It keeps averages of squares in a half, where they cannot decay.": [
        r"^optim.(Ada\w+|RMSprop) .*mx.bfloat16\) \[\] dtype"
    ],
    "It gives celu no slope at 0.": [r"nn.celu, mx.zeros.* values"],
    "It makes something of arguments that contradict each other.": [
        r"(as_strided\(X, \(2,\), \(1, 1\)|flip\(X, \(0, 0\))\) \[\] refused",
        r"(full_like\(X, CUBE|tri\(-1)\) \[\] refused",
        r"roll\(X, \(1, 2, 3\).* refused",
        r"truncated_normal\(2, 1.* values",
    ],
}

DIFFERENCES = ON_PURPOSE | WE_ACCEPT_MORE | MLX_BUGS
