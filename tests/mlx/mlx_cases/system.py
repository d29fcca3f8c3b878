"""Dtypes, devices, streams, memory, files and transforms."""

from .inputs import DTYPES

CATEGORIES = "complexfloating floating generic inexact integer number signedinteger unsignedinteger"
KINDS = (
    "bool",
    "signed integer",
    "unsigned integer",
    "integral",
    "real floating",
    "complex floating",
    "numeric",
    "a",
)
LOSS = "lambda a, b: (mx.sin(a) * b).sum()"
PAIR = "lambda a, b: [mx.sin(a) * b, a @ b.T]"

TABLE = {
    "mx: e euler_gamma inf nan newaxis pi cpu gpu": ["$"],
    f"mx: {' '.join(DTYPES)}": ["$, $.size, $ == mx.float32, $ == 'a', {$: 1}[$]"],
    f"mx: {CATEGORIES}": [
        "mx.issubdtype(T, $)",
        "mx.issubdtype($, mx.number), mx.issubdtype($, mx.int8)",
    ],
    "mx: Dtype DtypeCategory DeviceType": [
        "[isinstance(a, $) for a in (mx.int8, mx.number, mx.cpu)]"
    ],
    "mx: issubdtype can_cast result_type": ["T, U", "x, mx.float32", "1, mx.int8"],
    "mx: result_type": ["x, I, mx.float16", "X", "", "x, 1.5"],
    "mx: isdtype": [*(f"T, {kind!r}" for kind in KINDS), "T, (mx.int8, 'bool')", "T, mx.floating"],
    "mx: finfo": [f"$(T).{name}" for name in "min max eps dtype bits smallest_normal".split()],
    "mx: iinfo": [f"$(T).{name}" for name in "min max dtype bits".split()],
    "mx: Device": ["mx.cpu", "mx.gpu, 1", "$(mx.cpu) == mx.cpu, $(mx.cpu).type", "'cpu'"],
    "mx: default_device": [""],
    "mx: set_default_device is_available device_count": ["mx.cpu", "'cpu'"],
    "mx: device_info": ["type($(mx.cpu)['device_name'])"],
    "mx: default_stream new_stream new_thread_local_stream new_thread_unsafe_stream": [
        "s = $(mx.cpu); s.device, s == s, mx.exp(X, stream=s)",
        "0",
    ],
    "mx: Stream ThreadLocalStream": [
        "isinstance(mx.new_stream(mx.cpu), $), isinstance(mx.new_thread_local_stream(mx.cpu), $)"
    ],
    "mx: set_default_stream": ["mx.default_stream(mx.cpu)", "mx.cpu"],
    "mx: stream StreamContext": [
        "s = mx.new_stream(mx.cpu)\nwith $(s): inside = mx.default_stream(mx.cpu)\n"
        "inside == s, mx.default_stream(mx.cpu) == s"
    ],
    "mx: synchronize": ["", "mx.default_stream(mx.cpu)", "mx.cpu", "1"],
    "mx: clear_streams": ["import threading; t = threading.Thread(target=$); t.start(); t.join()"],
    "mx: eval async_eval": ["", "X + 1, [{'a': V * 2}, 1, None, 'a']"],
    "mx: clear_cache reset_peak_memory": [""],
    "mx.metal: clear_cache reset_peak_memory is_available is_nax_available": [""],
    "mx.cuda: is_available get_arch_list": ["type($())"],
    "mx: get_memory_limit": ["type($())"],
    "mx: get_array_buffer_size": ["mx.eval(X); $(X, [X, 1]) == $(X) >= X.nbytes", "X + 1", ""],
    **{
        f"{scope}: {names}": cases
        for scope in ("mx", "mx.metal")
        for names, cases in {
            "get_active_memory get_cache_memory get_peak_memory": ["type($())"],
            "set_cache_limit set_memory_limit set_wired_limit": ["type($($(2**33)))", "-1"],
        }.items()
    },
    "mx: printoptions": ["with $(precision=2): text = repr(X)\ntext, repr(X)"],
    "mx: set_printoptions get_printoptions": [
        "mx.set_printoptions(3); r = repr(V), mx.get_printoptions().precision; "
        "mx.set_printoptions(); r  # $"
    ],
    "mx: PrintOptions": ["$().precision, $(precision=2).precision"],
    "mx: save load": [
        "mx.save(folder + '/a', strided); mx.load(folder + '/a.npy')  # $",
        "mx.save(folder + '/a.npy', x); np.load(folder + '/a.npy').tobytes()  # $",
    ],
    "mx: load": [
        "folder + '/a.npy'",
        "folder + '/a.what'",
        "1",
        "np.save(folder + '/a', np.eye(2, 3).T); $(folder + '/a.npy', format='npy')",
    ],
    "mx: savez savez_compressed": [
        "$(folder + '/a', x, empty, b=point); mx.load(folder + '/a.npz')",
        "folder + '/a', X, arr_0=X",
    ],
    "mx: export_function import_function": [
        "f = folder + '/f'; mx.export_function(f, lambda a, b: (a * V, a + b), x, b=y); "
        "mx.import_function(f)(y, b=x)  # $",
        "f = folder + '/f'; mx.export_function(f, mx.abs, (V,), shapeless=True, metadata='m'); "
        "g, text = mx.import_function(f, True); g([V[:2]]), text  # $",
        "f = folder + '/f'; mx.export_function(f, mx.abs, V); mx.import_function(f)(X)  # $",
    ],
    "mx: exporter FunctionExporter": [
        "e = mx.exporter(folder + '/f', mx.sum); e(V); e(X); e.close(); "
        "isinstance(e, mx.FunctionExporter), mx.import_function(folder + '/f')(Y)  # $",
    ],
    "mx: save_gguf": [
        "$(folder + '/a', {'x': X.T, 'i': I}, {'k': 'v', 'l': ['a'], 'n': POINT, 'r': I}); "
        "[sorted(d.items()) for d in mx.load(folder + '/a.gguf', return_metadata=True)]",
    ],
    "mx: save_safetensors": [
        "$(folder + '/a', {'x': strided}, {'k': 'v'}); "
        "mx.load(folder + '/a.safetensors', return_metadata=True)",
        "folder + '/a', [X]",
        "folder + '/a', {'x': X}, {'k': 1}",
    ],
    "mx: export_to_dot": [
        "f = io.StringIO(); $(f, X + 1, out=V * 2); f.getvalue().split()[0], 'out' in f.getvalue()"
    ],
    "mx: grad value_and_grad": [
        *(
            f"$({LOSS})(real(4), real(3, 4))",
            f"$({LOSS}, argnums=(1, 0))(X, V)",
            f"$({LOSS}, [1])(X, V)",
        ),
        *(
            f"$({LOSS}, argnames='b')(X, b=V)",
            f"$({LOSS}, 0, ['b'])(X, b=V)",
            f"$({LOSS}, 2)(X, V)",
        ),
        *(
            "$(lambda t: t['a'][0].sum())({'a': (X, V)})",
            "$(lambda a: (a.sum(), a, 'aux'))(X)",
            "$(mx.sin)(X)",
        ),
        *(
            "$(lambda a: 1.0)(X)",
            "$(mx.sum)(1.0)",
            "$(mx.sum)(I)",
            "$(mx.grad(mx.sin))(POINT)",
            "mx.sin, -1",
            "mx.sin, (0, 0)",
            "mx.sin, ()",
        ),
    ],
    "mx: vjp": [
        f"{PAIR}, [X, Y], [Y, SPD]",
        "mx.exp, (real(3),), (real(3),)",
        "mx.exp, [X], [V]",
        "mx.exp, [X], []",
    ],
    "mx: jvp": [
        f"{PAIR}, [X, Y], [Y, X]",
        "mx.exp, (real(3),), (real(3),)",
        "mx.exp, [X], [V]",
        "mx.exp, [X], []",
    ],
    "mx: vmap": [
        *(
            "$(mx.sum)(x)",
            f"$({PAIR}, (0, None), -1)(CUBE, X)",
            "$(mx.add, in_axes=(1, 0), out_axes=1)(X, V)",
        ),
        *(
            "$(lambda t: {'b': t['a'] * 2}, ({'a': 1},))({'a': X})",
            "$($(mx.sort))(CUBE)",
            "$(lambda i: X[i])(I)",
        ),
        *(
            "$(mx.add)(X, V)",
            "$(mx.exp, 2)(X)",
            "$(mx.exp, None)(X)",
            "$(mx.exp)(POINT)",
            "$(mx.exp)(1.0)",
            "$(mx.exp)(EMPTY)",
        ),
    ],
    "mx: compile checkpoint": [
        f"$({PAIR})(real(3, 4), b=real(3, 4))",
        f"derived($({PAIR}), X, Y)",
        "$(lambda t, n: {'a': t[0] * n})([X], 2)",
    ],
    "mx: compile": [
        "f = $(mx.exp, shapeless=True); f(X), f(Y[:2])",
        "s = [X]; f = $(lambda a: s.__setitem__(0, s[0] + a) or a, s, s); f(V); f(V); s",
    ],
    "mx: disable_compile enable_compile": [
        "mx.disable_compile(); r = mx.compile(lambda a: a.item())(POINT); "
        "mx.enable_compile(); r  # $"
    ],
    "mx: custom_function": [
        "f = $(lambda a, b: a * b); f.vjp(lambda p, c, o: (c * 3, p[0] + o)); "
        "mx.vjp(f, [X, Y], [X])",
        "f = $(lambda a: a * 2); f.jvp(lambda p, t: t * p); mx.jvp(f, [X], [Y])",
        "f = $(lambda a: a * 2); f.vmap(lambda a, axis: (a * 5, axis)); mx.vmap(f)(X)",
        "derived($(lambda a: mx.sin(a)), X)",
    ],
    "mx: depends": ["X, V", "[X, I], [V + 1]", "1, V"],
    "mx.distributed: init Group": [
        "g = mx.distributed.init(); g.rank(), g.size(), isinstance(g, mx.distributed.Group)  # $"
    ],
    "mx.distributed: is_available": ["", "'nccl'", "'a'"],
    "mx.distributed: all_gather all_max all_min all_sum sum_scatter": [
        "x",
        "X, group=mx.distributed.init()",
    ],
    "mx.distributed: send recv_like": ["X, 0"],
    "mx.distributed: recv": ["(2,), mx.float32, 0"],
    """mx: sum max var argmax logsumexp softmax cumsum logcumsumexp sort argsort flip tril diag
    median transpose flatten""": ["mx.vmap($, 1, -1)(CUBE)"],
    """mx: abs erf erfinv sigmoid tan sum prod max std logsumexp softmax cumsum sort
    median""": [
        "mx.jvp($, [X / 3], [Y])",
        "derived(mx.grad(lambda a: $(a).square().sum()), X / 3)",
    ],
}
