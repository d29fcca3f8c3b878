"""`nn`, `optimizers` and `utils`."""

TREE = "{'a': [X, {'b': 1}], 'c': (2, None), 'd': {}}"
LAYERS = {
    """CELU ELU GELU GLU HardShrink HardTanh Hardswish Identity LeakyReLU LogSigmoid LogSoftmax Mish
    PReLU ReLU ReLU2 ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus Softshrink Softsign Step
    Tanh""": ["$(), CUBE * 3"],
    "CELU ELU HardShrink LeakyReLU Softshrink Step": ["$(0.3), X"],
    "GELU": ["$('precise'), X", "$(approx='tanh'), X", "$('fast'), X", "$('a'), X"],
    "PReLU": ["$(4, init=0.1), X"],
    "Linear AllToShardedLinear ShardedToAllLinear": [
        "$(4, 5), CUBE",
        "$(4, 2, bias=False), V",
        "$(3, 2), X",
    ],
    "Bilinear": ["$(4, 4, 2), X, Y", "$(4, 3, 2, bias=False), CUBE, CUBE[..., :3]"],
    "Embedding": ["$(5, 3), I"],
    "Conv1d ConvTranspose1d": ["$(4, 2, 2), CUBE", "$(4, 2, 2, 2, 1, 2, bias=False), CUBE"],
    "Conv2d ConvTranspose2d": ["$(4, 2, (2, 3), (2, 1), 1), draw(2, 4, 5, 4)"],
    "Conv3d ConvTranspose3d": ["$(2, 3, 2, dilation=(1, 2, 1)), draw(1, 3, 4, 3, 2)"],
    "Conv1d": ["$(4, 6, 2, groups=2), CUBE", "$(4, 6, 2, groups=3), CUBE"],
    "ConvTranspose2d": ["$(4, 2, 2, stride=2, output_padding=1), CUBE[None]"],
    "AvgPool1d MaxPool1d": [
        "$(2), draw(2, 7, 3)",
        "$(3, stride=2, padding=1), draw(2, 7, 3)",
        "$((2, 2)), CUBE",
    ],
    "AvgPool2d MaxPool2d": [
        "$(2), draw(1, 5, 4, 2)",
        "$((3, 2), (1, 2), (1, 0)), draw(1, 5, 4, 2)",
    ],
    "AvgPool3d MaxPool3d": ["$(2, 1, 1), draw(1, 2, 3, 2, 2)"],
    "Dropout Dropout2d Dropout3d": [
        "$(0.3), draw(2, 2, 3, 4)",
        "$(0.0), CUBE[None]",
        "$(), V",
        "$(1.0), X",
    ],
    "BatchNorm InstanceNorm LayerNorm RMSNorm": [
        "$(4), CUBE",
        "$(4, eps=0.1), CUBE[None]",
        "$(4), V",
    ],
    "BatchNorm": ["$(4, momentum=0.5, affine=False), X", "$(4, track_running_stats=False), X"],
    "InstanceNorm": ["$(4, affine=True), CUBE"],
    "LayerNorm": ["$(4, affine=False), X", "$(4, bias=False), X"],
    "GroupNorm": [
        "$(2, 4), CUBE",
        "$(2, 4, affine=False, pytorch_compatible=True), CUBE",
        "$(3, 4), CUBE",
    ],
    "RNN GRU LSTM": ["$(4, 3), CUBE", "$(4, 4, bias=False), X, V"],
    "RNN": ["$(4, 2, nonlinearity=lambda a: a * a), X", "$(4, 2, nonlinearity=1), X"],
    "LSTM": ["$(4, 4), X, hidden=V, cell=V"],
    "RoPE": [
        "$(4), CUBE",
        "$(2, True, 100, 0.5), CUBE, offset=3",
        "$(4, partial_rotary_factor=0.5), CUBE",
    ],
    "SinusoidalPositionalEncoding": ["$(8), V", "$(6, 0.1, 2, 0.5, True, True), X"],
    "ALiBi": ["$(), draw(1, 4, 3, 3)", "$(), draw(1, 3, 2, 4), 2, draw(2, 4)"],
    "MultiHeadAttention": [
        "$(4, 2), CUBE, CUBE, CUBE, $.create_additive_causal_mask(3)",
        "$(8, 2, 4, 4, 4, 6, 3, True), CUBE, CUBE, CUBE",
        "$(4, 3), CUBE",
    ],
    "TransformerEncoderLayer": [
        "$(4, 2), CUBE, None",
        "$(4, 1, 6, 0.2, nn.gelu, False), CUBE, 'causal'",
    ],
    "TransformerDecoderLayer": [
        "$(4, 2), CUBE, CUBE, None, None",
        "$(4, 2, norm_first=False), CUBE, CUBE * 2, SPD, None",
    ],
    "TransformerEncoder": ["$(2, 4, 2, checkpoint=True), CUBE, None"],
    "TransformerDecoder": ["$(2, 4, 2), CUBE, CUBE, 'causal', None"],
    "Transformer": ["$(4, 2, 1, 1), CUBE, CUBE, None, None, None"],
    "Upsample": [
        *(
            f"$({scale}, {mode!r}, {corners}), draw(1, 4, 5, 2)"
            for scale in (2, (1.5, 0.6))
            for mode in ("nearest", "linear", "cubic")
            for corners in (False, True)
        ),
        *("$(0.5, 'linear', antialias=True), draw(1, 8, 2)", "$(2, 'a'), CUBE", "$(2), X"),
    ],
    "Sequential": ["$(nn.Linear(4, 3), nn.relu, nn.LayerNorm(3)), X"],
    "QuantizedLinear QuantizedAllToShardedLinear QuantizedShardedToAllLinear": [
        "$(64, 3), draw(2, 64)",
        "$(64, 3, False, 32, 4, 'mxfp4'), draw(64)",
    ],
}
REDUCED = [
    "derived($, X, Y)",
    "real(3, 4), real(3, 4, seed='b'), reduction='sum'",
    "X, Y, reduction='mean'",
    "X, V",
    "X, Y, reduction='a'",
]

TABLE = {
    **{f"nn:{names}": [f"layer({case})" for case in cases] for names, cases in LAYERS.items()},
    """nn: celu elu gelu gelu_approx gelu_fast_approx glu hard_shrink hard_tanh hardswish leaky_relu
    log_sigmoid log_softmax mish relu relu2 relu6 selu sigmoid silu softmax softmin softplus
    softshrink softsign step tanh""": [
        "real(3, 4) * 4",
        "I",
        "EMPTY",
        "derived($, X * 3)",
        "derived($, mx.zeros(2))",
    ],
    "nn: glu log_softmax softmax softmin": ["CUBE, axis=0"],
    "nn: prelu": ["X, V"],
    "nn: hard_tanh": ["X, min_val=-0.5, max_val=2"],
    "nn: Embedding QuantizedEmbedding": [
        "inferred($(5, 64), I)",
        "$(5, 64).as_linear(draw(2, 64))",
    ],
    "nn: Linear LayerNorm RMSNorm BatchNorm InstanceNorm": [
        "m = $(4, 4); m.set_dtype(F); m(real(2, 3, 4)), m.parameters()"
    ],
    "nn: QuantizedLinear": ["inferred($.from_linear(nn.Linear(64, 2), 32, 8), draw(64))"],
    "nn: QQLinear": ["$(64, 2).parameters()"],
    "nn: quantize": [
        "m = nn.Sequential(nn.Embedding(3, 64), nn.Linear(64, 2)); $(m); inferred(m, I)",
        "m = model(); $(m, class_predicate=lambda p, _: p == 'layers.2.layers.0' "
        "and {'group_size': 32, 'bits': 8}); inferred(m, X)",
        "model()",
    ],
    **{
        f"{scope}: {names}": cases
        for scope in ("nn", "nn.utils")
        for names, cases in {
            "value_and_grad": [
                "m = model(); m.layers[0].freeze(); $(m, lambda a: (m(a).sum(), a))(X)"
            ],
            "average_gradients": ["{'a': X, 'b': [V]}"],
        }.items()
    },
    "nn.utils: checkpoint": ["m = model(); nn.value_and_grad(m, lambda a: $(m)(a).sum())(X)"],
    "nn.utils: clip_grad_norm_sharded": ["{'a': X}, 1.0"],
    "nn: fully_shard FullyShardedModule": ["$(nn.Linear(4, 2))(X)"],
    "nn.layers.distributed: fully_shard FullyShardedModule": [
        "$(nn.Linear(4, 2), compute_dtype=mx.float16)(X)"
    ],
    "nn.layers.distributed: AllToShardedLinear ShardedToAllLinear": [
        "inferred($.from_linear(nn.Linear(4, 2)), X)"
    ],
    "nn.layers.distributed: QuantizedAllToShardedLinear QuantizedShardedToAllLinear": [
        "inferred($.from_quantized_linear(nn.QuantizedLinear(64, 2)), draw(64))"
    ],
    "nn.layers.distributed: shard_linear": [
        "inferred($(nn.Linear(4, 2), 'all-to-sharded'), X)",
        "nn.Linear(4, 2), 'a'",
    ],
    "nn.layers.distributed: shard_inplace": [
        "m = nn.Linear(4, 2); $(m, 'sharded-to-all', segments=2); m.parameters()"
    ],
    "nn.layers.distributed: sum_gradients": ["derived($(mx.distributed.init()), X)"],
    "nn: Module": [
        "m = $(); m.a, m.b, m._c, m.d = X, 1, V, [V]; del m.d; dict(m), m.parameters(), repr(m)",
        "$().a",
    ],
    "nn.Module: parameters trainable_parameters children leaf_modules": ["model()"],
    "nn.Module: state training": ["model().$"],
    "nn.Module: modules": ["[repr(m) for m in model().$()]"],
    "nn.Module: named_modules": ["[(name, repr(m)) for name, m in model().$()]"],
    "nn.Module: apply": [
        "model().$(lambda a: a * 2).parameters()",
        "model().$(mx.exp, lambda m, k, a: k == 'bias').parameters()",
    ],
    "nn.Module: apply_to_modules": [
        "seen = []; model().$(lambda name, m: seen.append(name)); seen"
    ],
    "nn.Module: eval train": ["[m.training for m in model().$().modules()]"],
    "nn.Module: filter_and_map": ["model(), nn.Module.valid_parameter_filter, lambda a: a.shape"],
    "nn.Module: freeze": [
        f"model().$({a}).trainable_parameters()"
        for a in ("", "keys='bias'", "recurse=False", "keys=['a'], strict=True")
    ],
    "nn.Module: unfreeze": [
        f"m = model().freeze(); m.$({a}); m.trainable_parameters()"
        for a in ("", "keys='bias'", "recurse=False", "keys=['a'], strict=True")
    ],
    "nn.Module: is_module": ["X", "model()"],
    "nn.Module: valid_child_filter valid_parameter_filter trainable_parameter_filter": [
        "[$(model(), k, a) for k in ('a', '_a') for a in (X, [], {}, (), 1, model())]"
    ],
    "nn.Module: set_dtype": [
        "m = model(); m.i = I; m.$(F); m.parameters()",
        "m = model(); m.i = I; m.$(mx.float16, None); m.parameters()",
    ],
    "nn.Module: update": [
        f"model().$({a}).parameters()"
        for a in (
            "{'layers': [{'bias': V}]}",
            "{'a': V}",
            "{'a': V}, strict=False",
            "{'extra': {'scale': 1}}",
            "{'layers': [{}] * 5}",
        )
    ],
    "nn.Module: update_modules": [
        f"repr(model().$({a}))"
        for a in (
            "{'layers': [{}, nn.Tanh()]}",
            "{'a': nn.Tanh()}",
            "{'a': nn.Tanh()}, False",
            "{'layers': [X]}",
        )
    ],
    "nn.Module: load_weights": [
        f"nn.RMSNorm(4).$({a}).parameters()"
        for a in (
            "[('weight', V)]",
            "[]",
            "[('weight', X)]",
            "[('weight', 1)]",
            "[('weight', V), ('a', V)]",
            "[('a', V)], strict=False",
        )
    ],
    "nn.Module: save_weights": [
        f"p = folder + '/a.{kind}'; model().$(p); model().load_weights(p).parameters()"
        for kind in ("npz", "safetensors", "txt")
    ],
    """nn.losses: binary_cross_entropy cosine_similarity_loss hinge_loss huber_loss kl_div_loss
    l1_loss log_cosh_loss mse_loss smooth_l1_loss cross_entropy""": REDUCED,
    "nn.losses: binary_cross_entropy": [
        "mx.sigmoid(X), MASK, abs(Y), with_logits=False",
        "X, Y, V",
    ],
    "nn.losses: cross_entropy nll_loss": [
        "derived($, X, ROWS[:, 0])",
        "real(3, 4), abs(I), axis=0, reduction='mean'",
        "X, I",
    ],
    "nn.losses: cross_entropy": [
        "X, ROWS[:, 0], V[:3], label_smoothing=0.2",
        "X, Y, label_smoothing=1.0",
        "X, Y, V",
    ],
    "nn.losses: huber_loss smooth_l1_loss": ["X, Y, 0.4"],
    "nn.losses: gaussian_nll_loss margin_ranking_loss triplet_loss": [
        "derived($, X, Y, abs(X + Y))",
        "X, Y, V",
    ],
    "nn.losses: gaussian_nll_loss": ["X, Y, X, True, 0.1, 'none'"],
    "nn.losses: margin_ranking_loss triplet_loss": ["X, Y, -X, margin=0.3, reduction='sum'"],
    "nn.losses: triplet_loss": ["X, Y, -X, axis=0, p=4"],
    """nn.init: glorot_normal glorot_uniform he_normal he_uniform identity normal orthogonal
    uniform""": [
        "$(dtype=F)(SPD)",
        "$()(X)",
        "$()(X.T)",
        "$()(CUBE)",
        "$()(V)",
    ],
    "nn.init: glorot_normal glorot_uniform": ["$()(X, gain=2.0)"],
    "nn.init: he_normal he_uniform": ["$()(CUBE, 'fan_out', 2.0)", "$()(X, mode='a')"],
    "nn.init: constant sparse": ["$(0.5)(X)", "$(0.3, dtype=F)(X)", "$(0.5)(V)"],
    "optim: AdaDelta Adafactor Adagrad Adam AdamW Adamax Lion Muon RMSprop SGD": [
        "trained($(0.01))",
        "trained($(optim.exponential_decay(0.1, 0.5)))",
        "trained($(0.01), mx.bfloat16)",
        "o = $(0.1); o.init({'w': X}); o.state",
    ],
    "optim: SGD": [
        "trained($(0.1, 0.9, 0.01, 0.2))",
        "trained($(0.1, momentum=0.5, nesterov=True))",
        "0.1, nesterov=True",
    ],
    "optim: Adam AdamW": ["trained($(0.1, [0.5, 0.9], 1e-3, bias_correction=True))"],
    "optim: AdamW Lion Muon Adafactor": ["trained($(0.1, weight_decay=0.3))"],
    "optim: Adafactor": [
        "trained($())",
        "trained($(0.1, beta_1=0.9, relative_step=False, scale_parameter=False))",
        "trained($(warmup_init=True))",
    ],
    "optim: AdaDelta Adagrad Adamax RMSprop": ["0.1, eps=-1.0"],
    "optim: Muon": ["trained($(0.1, nesterov=False, ns_steps=2))"],
    "optim: MultiOptimizer": [
        "o = $([optim.Adam(0.1), optim.SGD(0.2)], [lambda _, a: a.ndim > 1]); "
        "p = {'w': X, 'b': V}; o.apply_gradients(p, o.apply_gradients(p, p)), o.state",
        "[optim.SGD(0.1)] * 2",
    ],
    "optim: Optimizer": ["$().state, $().step", "$().apply_gradients({'a': X}, {'a': X})"],
    "optim: clip_grad_norm": ["{'a': real(3), 'b': [real(2, 2)]}, 0.5", "[X], max_norm=100.0"],
    **{
        f"optim: {name}": [
            f"[$({a})(step) for i in range(0, 12, 2) for step in (i, mx.array(i, mx.uint64))]"
            for a in arguments
        ]
        for name, arguments in {
            "cosine_decay": ["0.1, 8", "0.1, 8, end=0.01"],
            "exponential_decay": ["0.1, 0.9"],
            "step_decay": ["0.1, 0.5, 3"],
            "linear_schedule": ["0.0, 0.1, 5", "0.0, 0.1, 0"],
            "join_schedules": [
                "[optim.linear_schedule(0, 1, 4), optim.cosine_decay(1, 5)], [4]",
                "[], []",
                "[abs], [1]",
            ],
        }.items()
    },
    "utils: tree_flatten": [
        TREE,
        f"{TREE}, '.p', destination={{}}",
        f"{TREE}, is_leaf=lambda t: isinstance(t, list)",
        "X",
        "[X], destination=1",
    ],
    "utils: tree_unflatten": [
        f"utils.tree_flatten({TREE})",
        "{'a.2': 1, 'b': X}",
        "[('', X)]",
        "[]",
    ],
    "utils: tree_map": [
        f"lambda a: [a], {TREE}",
        f"lambda a, b: (a, b), {TREE}, {TREE}",
        "len, [[1], [2, 3]], is_leaf=lambda t: t[0] in (1, 2)",
        "max, {'a': 1}, {'b': 1}",
    ],
    "utils: tree_map_with_path": [
        f"lambda p, a: p, {TREE}",
        "lambda p, a, b: (p, b), [1], [2], path='root'",
    ],
    "utils: tree_reduce": [
        "lambda a, b: a + b, {'a': [1, 2], 'b': X}",
        "max, [], 3",
        "lambda a, b: a + [b], [1, (2,)], []",
    ],
    "utils: tree_merge": [
        "{'a': 1, 'c': [1]}, {'b': X}",
        "[1, {'a': 2}], [3, {'a': 4}, 5], max",
        "{'a': 1}, {'a': 2}",
    ],
}
