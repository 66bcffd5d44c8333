"""The public API, as heed's call and PyTorch's. spec.py says what the fields mean, and peer.py what Python may use."""

from typing import Any

from .spec import FLOATS, NUMBERS, Call, Family

FLOAT = ("float",)

ARRAY_SHAPES: dict[str, tuple[int, ...]] = {
    "tiny": (3, 8),
    "usual": (1024, 768),
    "large": (4096, 2048),
    "narrow": (65536, 3),
    "odd": (333, 771),
    "power of two": (1024, 1024),
}
ARRAYS = {
    "x": "normal(m, n)",
    "y": "normal(m, n)",
    "p": "normal(m, n).abs() + 1",
    "row": "normal(n)",
    "gain": "normal(n)",
    "column": "normal(m, 1)",
    "mask": "normal(m, n) > 0",
    "other": "normal(m, n) > 0",
    "kept": "torch.rand(m) < 0.9",
    "rows": "torch.randint(m, [m])",
    "columns": "torch.randint(n, [n])",
    "classes": "torch.randint(n, [m])",
    "places": "torch.randint(n, [m, n])",
}


def function(name: str, arguments: str, peer: str, label: str = "", **more: Any) -> Call:
    """A function that takes a context and has an `_into` form. A peer with no brackets takes the same arguments."""
    torch = peer if "(" in peer else f"{peer}({arguments})"
    return Call(f"{name}{label}", f"heed::{name}({arguments}, c)", torch, **{"into": True, **more})


def operator(text: str, **more: Any) -> Call:
    return Call(text, text, text, **{"types": NUMBERS, "eigen": False, **more})


def comparison(name: str, peer: str) -> Call:
    return Call(name, f"(heed::{name}_into(other, x, y, c), other)", f"torch.{peer}(x, y, out=other)", NUMBERS)


def slope(name: str, peer: str) -> Call:
    return function(f"{name}_backward", "y, x", f"aten.{peer}", into=False)


def conversion(kind: str, cpp: str) -> Call:
    others = tuple(each for each in NUMBERS if each != kind)
    return Call(
        f"Tensor<{kind}>(x)", f"heed::Tensor<{cpp}, 2>(x, c)", f"x.to(types['{kind}'], memory_format=ROWS)", others
    )


ELEMENTS = [
    *(function(name, "x", f"torch.{name}", backward="x") for name in ("exp", "tanh", "sigmoid")),
    function("relu", "x", "torch.relu(x) OR torch.clamp_min(x, 0, out=out)", backward="x"),
    *(function(name, "p", f"torch.{name}", backward="p") for name in ("log", "sqrt")),
    function("abs", "x", "torch.abs", types=NUMBERS, backward="x"),
    function("gelu", "x", "F.gelu(x) OR aten.gelu.out(x, out=out)", backward="x"),
    function("gelu_tanh", "x", "F.gelu(x, approximate='tanh')", backward="x"),
    function("silu", "x", "F.silu(x) OR aten.silu.out(x, out=out)", backward="x"),
    slope("relu", "threshold_backward.default(y, x, 0)"),
    slope("gelu", "gelu_backward.default(y, x)"),
    slope("gelu_tanh", "gelu_backward.default(y, x, approximate='tanh')"),
    slope("silu", "silu_backward.default(y, x)"),
    function("dropout", "x, {.rate = 0.1, .seed = 7}", "F.dropout(x, 0.1)", backward="x", random=True),
]

ARITHMETIC = [
    *(
        function(name, "x, y", f"torch.{name}", types=NUMBERS, backward="x y")
        for name in ("add", "subtract", "multiply", "maximum", "minimum")
    ),
    function("divide", "x, p", "torch.divide", backward="x p"),
    function("add", "x, row", "torch.add", " a row", backward="x row"),
    function("multiply", "x, column", "torch.multiply", " a column", backward="x column"),
    function("multiply", "x, 3", "torch.multiply", " a number", types=NUMBERS),
    function(
        "clamp", "x, -1, 1", "torch.clamp", types=NUMBERS, backward="x", tolerance=1e-3
    ),  # They differ at a bound.
    function("where", "mask, x, y", "torch.where", types=NUMBERS, backward="x y"),
    *map(
        comparison,
        ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        ("eq", "ne", "lt", "le", "gt", "ge"),
    ),
    Call("all_close", "heed::all_close(x, x, 1e-5, c)", "torch.tensor(torch.allclose(x, x))", NUMBERS),
    *map(operator, ("x + y", "x * 2 - y", "-x", "x > 0")),
    *(operator(text, types=FLOAT) for text in ("mask & other", "mask | other", "~mask")),
    Call("x *= 1", "x *= 1", "x.mul_(1)", NUMBERS, eigen=False),
]

LINES = [
    *(
        function(name, f"x, {axis}", f"torch.{peer}", f" along {axis}", types=types, backward=backward)
        for name, peer, types, backward in (
            ("sum", "sum", NUMBERS, "x"),
            ("mean", "mean", FLOATS, "x"),
            ("max", "amax", NUMBERS, "x"),
            ("min", "amin", NUMBERS, ""),
            ("argmax", "argmax", NUMBERS, ""),
            ("softmax", "softmax", FLOATS, "x"),
            ("log_softmax", "log_softmax", FLOATS, "x"),
        )
        for axis in (0, 1)
    ),
    *(function(name, "x", f"torch.{name}", " of all", types=NUMBERS, into=False) for name in ("max", "min", "argmax")),
    function("mean", "p", "torch.mean", " of all", into=False),
    function("sum", "x", "torch.sum", " of all", types=NUMBERS, into=False, tolerance=1e-3),
    Call("top_k of 3", "heed::top_k(x, 3, 1, c).values", "torch.topk(x, 3, 1)[0]", NUMBERS),
    Call("top_k of half", "heed::top_k(x, n / 2, 1, c).values", "torch.topk(x, n // 2, 1)[0]", NUMBERS),
    Call("top_k of 3 along 0", "heed::top_k(x, 3, 0, c).values", "torch.topk(x, 3, 0)[0]", NUMBERS),
    function("layer_norm", "x, gain, row, 1e-5", "F.layer_norm(x, [n], gain, row, 1e-5)", backward="x gain row"),
    function("rms_norm", "x, gain, 1e-5", "F.rms_norm(x, [n], gain, 1e-5)", backward="x gain", compiled=True),
    Call(
        "layer_norm_backward",
        "heed::layer_norm_backward(y, x, gain, 1e-5, c).x",
        "aten.native_layer_norm_backward(y, x, [n], mean, inverse, gain, gain, [True] * 3)[0]",
        torch_setup="_, mean, inverse = aten.native_layer_norm(x, [n], gain, gain, 1e-5)",
    ),
    Call(
        "rms_norm_backward",
        "heed::rms_norm_backward(y, x, gain, 1e-5, c).x",
        "rms_norm_backward(y, x, gain)[0]",
        compiled=True,
    ),
    Call(
        "cross_entropy",
        "heed::cross_entropy(x, classes, {}, c).gradient",
        "gradient_of(lambda x: F.cross_entropy(x, classes), x)",
    ),
    function("masked_mean", "x, kept", "(keep := kept.to(x.dtype)) @ x / keep.sum().clamp(min=1)", backward="x"),
]

MOVES = [
    *(
        function(
            "concat", f"x, y, {axis}", f"torch.cat([x, y], {axis})", f" along {axis}", types=NUMBERS, backward="x y"
        )
        for axis in (0, 1)
    ),
    function("take", "x, rows, 0", "torch.index_select(x, 0, rows)", " rows", types=NUMBERS, backward="x"),
    function("take", "x, columns, 1", "torch.index_select(x, 1, columns)", " columns", types=NUMBERS, backward="x"),
    function("take_along_axis", "x, places, 1", "torch.gather(x, 1, places)", types=NUMBERS, backward="x"),
    function("index_add", "x, rows, y, 0", "x.index_add(0, rows, y)", into=False, backward="x y"),
    Call("nonzero", "heed::Tensor(std::move(heed::nonzero(mask)[1]))", "mask.nonzero()[:, 1]", FLOAT),
    function(
        "embedding",
        "x, rows",
        "widened(torch.embedding(x, rows)) OR torch.index_select(x, 0, rows, out=out)",
        backward="x",
    ),
    function("embedding_backward", "y, rows, m", "aten.embedding_dense_backward(y, rows, m, -1, False)", into=False),
    Call("Tensor(extents)", "heed::Tensor<T, 2>({m, n})", "torch.zeros(m, n, dtype=T)", NUMBERS, eigen=False),
    Call("Tensor(x)", "heed::Tensor<T, 2>(x, c)", "x.clone(memory_format=ROWS)", NUMBERS),
    Call("Tensor(x.transpose())", "heed::Tensor(x.transpose(), c)", "x.T.contiguous()", NUMBERS, eigen=False),
    *map(
        conversion,
        ("float", "double", "half", "bfloat16", "int32"),
        ("float", "double", "Eigen::half", "Eigen::bfloat16", "int"),
    ),
    Call("assign", "(y.assign(x), y)", "y.copy_(x)", NUMBERS, eigen=False),
    Call("assign a row", "(y.assign(row), y)", "y.copy_(row)", NUMBERS, eigen=False),
    Call("assign a number", "(y.assign(3), y)", "y.fill_(3)", NUMBERS, eigen=False),
    Call("full", "heed::full<T>({m, n}, 3, c)", "torch.full([m, n], 3, dtype=T)", NUMBERS, eigen=False),
    Call(
        "arange",
        "heed::arange<T>(m * n, c)",
        "torch.arange(m * n, dtype=T)",
        ("float", "double", "int32", "int64"),
        eigen=False,
    ),
    Call("randn", "heed::randn<T>({m, n}, 7, c)", "torch.randn(m, n, dtype=T)", eigen=False, random=True),
    Call(
        "sinusoidal_positions",
        "heed::sinusoidal_positions<T>(m, n)",
        "sinusoids(m, n).to(T)",
        eigen=False,
        tolerance=1e-3,
    ),
]

MATMUL = Family(
    "matmul",
    "m k n",
    {
        "tiny": (3, 8, 5),
        "usual": (256, 768, 768),
        "large": (1024, 1536, 1536),
        "odd": (133, 771, 259),
        "power of two": (512, 1024, 1024),
        "one row": (1, 2048, 2048),
        "one column": (2048, 2048, 1),
        "few rows": (5, 2048, 2048),
        "few columns": (2048, 2048, 5),
        "shallow": (1024, 3, 1024),
        "deep": (8, 65536, 8),
        "narrow": (65536, 3, 3),
    },
    {"x": "normal(m, k)", "y": "normal(k, n)", "w": "normal(n, k)", "bias": "normal(n)"},
    [
        function("matmul", "x, y", "torch.matmul", backward="x y"),
        function("matmul", "x, w.transpose()", "torch.matmul(x, w.T)", " by a transpose"),
        Call(
            "Linear",
            "layer(x, c)",
            "F.linear(x, w, bias)",
            FLOATS,
            True,
            "x layer",
            "heed::Linear<T> layer(w, bias);",
            "layer = [w, bias]",
        ),
        *(
            Call(
                f"Linear<{name}>",
                "layer(x, c)",
                "F.linear(x, w, bias)",
                FLOAT,
                setup=f"heed::Linear<heed::{name}> layer(w, bias);",
                tolerance=error,
            )
            for name, error in (("Q16", 1e-3), ("Q8", 0.02), ("Q4", 0.2))
        ),
    ],
    multiplies=True,
)

BATCHES = Family(
    "batches",
    "b m k n",
    {
        "tiny": (2, 3, 8, 5),
        "usual": (96, 128, 64, 128),
        "odd": (37, 21, 43, 19),
        "many": (4096, 8, 8, 8),
        "vectors": (96, 1, 64, 1024),
    },
    {"x": "normal(b, m, k)", "y": "normal(b, k, n)"},
    [function("matmul", "x, y", "torch.matmul", " of batches", backward="x y")],
    multiplies=True,
    eigen=False,
)

CONVOLUTIONS = Family(
    "convolutions",
    "t inputs outputs taps groups",
    {
        "tiny": (8, 4, 4, 3, 1),
        "usual": (1500, 384, 384, 3, 1),
        "odd": (333, 77, 131, 5, 1),
        "narrow": (16000, 1, 32, 9, 1),
        "grouped": (1500, 384, 384, 3, 48),
        "long groups": (500, 768, 768, 31, 16),
        "depthwise": (1500, 384, 384, 31, 384),
        "short depthwise": (1024, 1024, 1024, 4, 1024),
    },
    {"x": "normal(t, inputs)", "w": "normal(outputs, inputs // groups, taps)", "bias": "normal(outputs)"},
    [
        Call(
            "Conv1d",
            "layer(x, c)",
            "F.conv1d(x.T, w, bias, padding=taps // 2, groups=groups).T",
            into=True,
            backward="x layer",
            setup="heed::Conv1d<T> layer(w, bias, {.padding = taps / 2, .groups = groups});",
            torch_setup="layer = [w, bias] OR layer = [w, bias]; x = x.T.contiguous().T",
        )
    ],
    multiplies=True,
)

SDPA = "F.scaled_dot_product_attention"
CACHE = "heed::KvCache<{}> cache({{.batch = b, .heads = h, .features = d, .capacity = s}});"


def appending(storage: str, cpp: str) -> Call:
    return Call(
        f"append as {storage}",
        "(cache.clear(), cache.append(k, v, {}, c), cache.length(0))",
        "(keys.copy_(k), values.copy_(v), torch.tensor(s))[2]",
        FLOAT,
        setup=CACHE.format(cpp),
        torch_setup=f"keys, values = k.to(types['{storage}'], copy=True), v.to(types['{storage}'], copy=True)",
    )


HEAD_SHAPES: dict[str, tuple[int, ...]] = {
    "tiny": (1, 2, 4, 4, 8),
    "usual": (8, 12, 128, 128, 64),
    "large": (1, 8, 1024, 1024, 128),
    "odd": (3, 5, 77, 131, 41),
    "many": (4096, 4, 6, 6, 8),
    "one query": (1, 12, 1, 2048, 64),
}
HEAD_ARRAYS = {
    "q": "normal(b, h, t, d)",
    "k": "normal(b, h, s, d)",
    "v": "normal(b, h, s, d)",
    "bias": "normal(1, h, t, s)",
    "keep": "torch.rand(1, 1, t, s) < 0.9",
    "w": "normal(d, d) / d",
    "places": "normal(s, d) / d",
    "a": "normal(d)",
    "decay": "-torch.rand(b, h, s, 1, dtype=T) / 10",
}
STATE = "const auto state = heed::attention_forward(q, k, v);"
ATTENTION = [
    Call("attention", "heed::attention(q, k, v, {}, c)", f"{SDPA}(q, k, v)", into=True, backward="q k v"),
    Call("attention_forward", "heed::attention_forward(q, k, v, {}, c).output", f"{SDPA}(q, k, v)", FLOAT),
    Call(
        "attention_backward",
        "heed::attention_backward(q, q, k, v, state, {}, c).q",
        "torch.autograd.grad(result, leaves, q, retain_graph=True)[0]",
        FLOAT,
        setup=STATE,
        torch_setup=f"leaves, result = recorded({SDPA}, q, k, v)",
    ),
    Call("attention_weights", "heed::attention_weights(q, k, {}, {}, c)", "(q * d**-0.5 @ k.mT).softmax(-1)"),
]

HEADS = Family(
    "heads",
    "b h t s d",
    HEAD_SHAPES,
    HEAD_ARRAYS,
    [
        *ATTENTION,
        Call(
            "attention, causal",
            "heed::attention(q, k, v, {.causal = true, .align = heed::Align::top_left()}, c)",
            f"{SDPA}(q, k, v, is_causal=True)",
            FLOAT,
        ),
        Call("attention with a bias", "heed::attention(q, k, v, {.bias = bias}, c)", f"{SDPA}(q, k, v, bias)", FLOAT),
        Call("attention with a mask", "heed::attention(q, k, v, {.keep = keep}, c)", f"{SDPA}(q, k, v, keep)", FLOAT),
        Call(
            "attention on a cache",
            "heed::attention(q, cache, {}, c)",
            f"{SDPA}(q, k, v)",
            setup=CACHE.format("T") + " cache.append(k, v);",
        ),
        *map(appending, ("float", "half", "bfloat16"), ("float", "Eigen::half", "Eigen::bfloat16")),
        Call(
            "merge",
            "heed::merge(state, state, c).output",
            "merged(result, logs, result, logs)[0]",
            FLOAT,
            setup=STATE,
            torch_setup=f"result, logs = {SDPA}(q, k, v), (q * d**-0.5 @ k.mT).logsumexp(-1, True)",
        ),
        Call(
            "log_sum_exp",
            "heed::log_sum_exp(state)",
            "top + total.log()",
            FLOAT,
            setup=STATE,
            torch_setup="scores = q * d**-0.5 @ k.mT; top = scores.amax(-1); "
            "total = (scores - top[..., None]).exp().sum(-1)",
        ),
        Call(
            "linear_attention",
            "(state.assign(0), heed::linear_attention(k, k, v, state, {.log_decay = decay}, c))",
            "decayed_attention(k, k, v, decay)",
            FLOAT,
            setup="heed::Tensor<T, 4> state({b, h, d, d});",
        ),
        Call(
            "Rope",
            "layer(k, {}, c)",
            "rotated(k, cos, sin)",
            into=True,
            setup="const heed::Rope layer(d, heed::Pairing::half_split, {.width = d / 2 * 2});",
            torch_setup="cos, sin = (each.to(T) for each in rope_table(s, d))",
            compiled=True,
            tolerance=1e-3,
        ),
        Call(
            "merge_heads",
            "heed::merge_heads(own)",
            "k.transpose(1, 2).flatten(2)",
            NUMBERS,
            setup="const heed::Tensor own(k);",
        ),
        Call(
            "split_heads",
            "heed::Tensor(heed::split_heads(own, h))",
            "own.unflatten(2, [h, d]).transpose(1, 2).contiguous()",
            FLOAT,
            setup="const auto own = heed::merge_heads(heed::Tensor(k));",
            torch_setup="own = k.transpose(1, 2).flatten(2)",
        ),
    ],
    multiplies=True,
    eigen=False,
)


def classic(name: str, arguments: str, scores: str, **more: Any) -> Call:
    text = f"heed::attention(heed::classic::{name}({arguments}), v, {{}}, c)"
    return Call(f"classic::{name}", text, f"({scores}).softmax(-1) @ v", FLOAT, **more)


ONE_HEAD = Family(
    "one_head",
    "t s d",
    {
        "tiny": (4, 4, 8),
        "usual": (256, 256, 64),
        "odd": (77, 131, 41),
        "narrow": (1024, 1024, 3),
        "one query": (1, 4096, 64),
    },
    HEAD_ARRAYS | {"q": "normal(t, d)", "k": "normal(s, d)", "v": "normal(s, d)", "both": "normal(d, 2 * d) / d"},
    [
        Call(
            "attention on matrices",
            "heed::attention(q, k, v, {}, c)",
            f"{SDPA}(q[None, None], k[None, None], v[None, None])[0, 0] OR (q * d**-0.5 @ k.T).softmax(-1) @ v",
            into=True,
            backward="q k v",
        ),
        Call("attention_weights on matrices", ATTENTION[3].heed, ATTENTION[3].torch),
        Call(
            "Rope on a matrix",
            "layer(k, {}, c)",
            "rotated(k, cos, sin)",
            FLOAT,
            setup="const heed::Rope layer(d, heed::Pairing::half_split, {.width = d / 2 * 2});",
            torch_setup="cos, sin = rope_table(s, d)",
            tolerance=1e-3,
        ),
        classic("dot", "q, k", "q @ k.T"),
        classic("general", "q, k, w", "q @ w @ k.T"),
        classic("additive", "q, k, w, w, a", "((q @ w.T)[:, None] + k @ w.T).tanh_() @ a"),
        classic("concat", "q, k, both, a", "((q @ both[:, :d].T)[:, None] + k @ both[:, d:].T).tanh_() @ a"),
        classic("location", "q, places", "q @ places.T"),
        classic("cosine", "q, k, 5.0", "5 * F.normalize(q) @ F.normalize(k).T"),
        classic("with_temperature", "q, k, 0.5", "q * (2 * d**-0.5) @ k.T"),
    ],
    multiplies=True,
)


def layer(name: str, loader: str, module: str, peer: str = "layer(x)", options: str = "", **more: Any) -> Call:
    """Python saves the module, and heed loads it."""
    setup = f'auto layer = heed::{loader}<T>(heed::Checkpoint(folder), "layer"{options});'
    text = more.pop("heed", "layer(x, c)")
    return Call(
        name, text, peer, **{"backward": "x layer", **more}, setup=setup, torch_setup=f"layer = saved({module})"
    )


ENCODER_OPTIONS = ", {.attention = {.heads = h}, .activation = heed::Activation::gelu}"
LOAD_LINEAR = 'auto layer = heed::load_linear<T>(heed::Checkpoint(folder), "layer");'
GRADIENTS = "auto layer = heed::Linear<T>::random(n, 4 * n, 1, false); auto grads = heed::backward(layer, layer(x), x);"
LAYERS = Family(
    "layers",
    "t n h",
    {
        "tiny": (4, 16, 2),
        "usual": (256, 384, 6),
        "large": (512, 1024, 16),
        "odd": (77, 138, 3),
        "one token": (1, 768, 12),
    },
    {"x": "normal(t, n)", "ids": "torch.randint(4096, [t])"},
    [
        layer("LayerNorm", "load_layer_norm", "nn.LayerNorm(n)", options=", 1e-5"),
        layer("RmsNorm", "load_rms_norm", "nn.RMSNorm(n, 1e-5)", options=", 1e-5"),
        layer(
            "Embedding",
            "load_embedding",
            "nn.Embedding(4096, n)",
            "widened(layer(ids))",
            heed="layer(ids, c)",
            backward="",
            eigen=False,
        ),
        layer(
            "FeedForward",
            "load_feed_forward",
            "FeedForward(n)",
            options=", {.activation = heed::Activation::gelu}",
            into=True,
        ),
        layer(
            "MultiHeadAttention",
            "load_multi_head_attention",
            "nn.MultiheadAttention(n, h, batch_first=True)",
            "layer(*[x[None]] * 3, need_weights=False)[0][0]",
            ", {.heads = h}",
            heed="layer(x, {}, c)",
            into=True,
        ),
        layer(
            "TransformerLayer",
            "load_transformer_layer",
            "nn.TransformerEncoderLayer(n, h, 4 * n, 0, 'gelu', batch_first=True)",
            "layer(x[None])[0]",
            ENCODER_OPTIONS,
            heed="layer(x, {}, c)",
            into=True,
        ),
        layer(
            "LatentAttention",
            "load_latent_attention",
            "latent(n, h, t)",
            "layer(x[None])[0][0]",
            heed="layer(x, {.causal = true}, c)",
            types=FLOAT,
        ),
        layer(
            "GatedDeltaNet",
            "load_gated_delta_net",
            "delta_net(n, h)",
            "layer(x[None])[0]",
            heed="layer(x, {}, c)",
            types=FLOAT,
            backward="",
        ),
        Call(
            "apply",
            "heed::apply([](const auto& in) { return heed::gelu(in) * in + 1; }, x, c)",
            "F.gelu(x) * x + 1",
            FLOAT,
        ),
        Call(
            "value_and_grad",
            "heed::value_and_grad(layer, [&](const auto& in) { return heed::mean(layer(in)); }, x, c).gradients.x",
            "gradient_of(lambda x: layer(x).mean(), x, *layer.parameters())",
            FLOAT,
            setup=LOAD_LINEAR,
            torch_setup="layer = saved(nn.Linear(n, n))",
        ),
        Call(
            "Linear(weight)", "heed::Linear<T>(x, c).inputs()", "torch.tensor(x.T.clone(memory_format=ROWS).shape[0])"
        ),
        Call(
            "Linear::random",
            "heed::Linear<T>::random(n, n, 1).inputs()",
            "torch.tensor(nn.Linear(n, n, dtype=T).in_features)",
            eigen=False,
        ),
        Call(
            "parameters",
            "heed::parameters(layer).size()",
            "torch.tensor(len([w.clone()]))",
            FLOAT,
            setup=GRADIENTS,
            torch_setup="w = normal(4 * n, n)",
            eigen=False,
        ),
        Call(
            "set_parameters",
            "(heed::set_parameters(layer, grads.parameters), 1)",
            "torch.tensor(len([w.copy_(w2)]))",
            FLOAT,
            setup=GRADIENTS,
            torch_setup="w, w2 = normal(4 * n, n), normal(4 * n, n)",
            eigen=False,
        ),
        Call(
            "clip_by_norm",
            "heed::clip_by_norm(1e9, grads, c) > 0",
            "nn.utils.clip_grad_norm_(w, 1e9) > 0",
            FLOAT,
            setup=GRADIENTS,
            torch_setup="w = with_gradient(normal(4 * n, n))",
            eigen=False,
        ),
        Call(
            "AdamW",
            "(adam.step(layer, grads.parameters, c), 1)",
            "torch.tensor(adam.step() is None)",
            ("float", "double"),
            setup=GRADIENTS + " heed::AdamW adam;",
            torch_setup="adam = torch.optim.AdamW([with_gradient(normal(4 * n, n))], fused=True)",
            eigen=False,
        ),
    ],
    multiplies=True,
)

FAMILIES = [
    *(
        Family(name, "m n", ARRAY_SHAPES, ARRAYS, calls)
        for name, calls in (("elements", ELEMENTS), ("arithmetic", ARITHMETIC), ("lines", LINES), ("moves", MOVES))
    ),
    MATMUL,
    BATCHES,
    CONVOLUTIONS,
    HEADS,
    ONE_HEAD,
    LAYERS,
]
