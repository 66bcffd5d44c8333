"""ONNX Runtime's attention operators and projections, each with its buffers bound once."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper

from .workload import Array, Contender, Workload, aligned


@lru_cache(8)
def load(model: bytes, threads: int) -> Any:
    """Calls for the sequences of a batch share one session, or the idle threads of each would spin against the next."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return ort.InferenceSession(model, options)


def model(
    form: str,
    nodes: list[Any],
    ins: dict[str, Array],
    outs: dict[str, Array],
    constants: dict[str, Array],
    opset: int = 24,
) -> bytes:
    def described(arrays: dict[str, Array]) -> list[Any]:
        """Fixed shapes help only to fuse nodes, so a lone operator's are open."""
        return [
            helper.make_tensor_value_info(
                n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape if len(nodes) > 1 else [None] * x.ndim
            )
            for n, x in arrays.items()
        ]

    stored = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, form, described(ins), described(outs), stored)
    versions = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString())


def session(
    threads: int,
    form: str,
    nodes: list[Any],
    ins: dict[str, Array],
    outs: dict[str, Array],
    result: Callable[[], Array],
    **constants: Array,
) -> Contender:
    runner = load(model(form, nodes, ins, outs, constants), threads)
    binding = runner.io_binding()
    for bind, arrays in (binding.bind_input, ins), (binding.bind_output, outs):
        for key, x in arrays.items():
            bind(key, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    # The binding holds only addresses, so `result` keeps the arrays alive.
    return Contender(
        "ONNX Runtime", form, partial(runner.run_with_iobinding, binding), lambda: (result(), ins, outs)[0]
    )


def operator(
    threads: int, form: str, inputs: list[Array | None], outputs: list[Array], result: Callable[[], Array], **more: Any
) -> Contender:
    def named(prefix: str, arrays: list[Any]) -> dict[str, Array]:
        return {f"{prefix}{i}": x for i, x in enumerate(arrays) if x is not None}

    name = form.split()[0]
    ins, outs = named("in", inputs), named("out", outputs)
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(name, names, list(outs), domain="" if name == "Attention" else "com.microsoft", **more)
    return session(threads, form, [node], ins, outs, result)


def projection(x: str, weight: str, bias: str, out: str) -> list[Any]:
    return [
        helper.make_node("MatMul", [x, weight], [out + "_product"]),
        helper.make_node("Add", [out + "_product", bias], [out]),
    ]


def linear(threads: int, x: Array, weight: Array, bias: Array) -> Iterator[Contender]:
    """The weights are constants, so it packs them once."""
    out = aligned(np.zeros((len(x), len(weight)), np.float32))
    yield session(
        threads, "MatMul", projection("x", "w", "b", "y"), {"x": x}, {"y": out}, lambda: out, w=weight.T.copy(), b=bias
    )


def attention(w: Workload, threads: int, *inputs: Array) -> Iterator[Contender]:
    kind = inputs[1].dtype
    q, k, v = (aligned(np.ascontiguousarray(x, kind)) for x in inputs)
    square_causal = w.square_causal
    bias = None if square_causal else w.bias(kind)
    lengths = np.array(w.key_lengths, np.int32) if w.key_lengths else None
    make = partial(operator, threads)

    def by_token(x: Array) -> Array:
        return aligned(np.ascontiguousarray(x.swapaxes(1, 2)).reshape(w.batch, x.shape[2], -1))

    out, rows = aligned(np.zeros_like(q)), by_token(np.zeros_like(q))

    def from_rows() -> Array:
        return rows.reshape(w.batch, w.queries, w.heads, -1).swapaxes(1, 2)

    yield make("Attention", [q, k, v, bias], [out], lambda: out, is_causal=int(square_causal))
    if lengths is not None:
        yield make("Attention with lengths", [q, k, v, None, None, None, lengths.astype(np.int64)], [out], lambda: out)
    if w.heads == w.kv_heads and not w.half:
        for form, keys in ("MultiHeadAttention", [k, v]), ("MultiHeadAttention by token", [by_token(k), by_token(v)]):
            arguments = [by_token(q), *keys, None, lengths, None if lengths is not None else bias]
            yield make(form, arguments, [rows], from_rows, num_heads=w.heads, unidirectional=int(square_causal))
    if w.folds == 1 and (w.causal or w.window or w.queries == 1):
        # It is always causal. The past and the present share one buffer.
        new = [by_token(x[:, :, w.keys - w.queries :]) for x in (k, v)]
        past = [aligned(k), aligned(v)]
        sizes = [np.full(w.batch, w.keys - 1, np.int32), np.array([w.keys], np.int32)]
        shape = {"num_heads": w.heads, "kv_num_heads": w.kv_heads, "local_window_size": w.window or -1}
        yield make("GroupQueryAttention", [by_token(q), *new, *past, *sizes], [rows, *past], from_rows, **shape)


def quantised(threads: int, x: Array, weight: Array, bits: int) -> Iterator[Contender]:
    """Symmetric blocks of 32 from its own quantiser, with the inputs rounded to 8 bits."""
    outputs, inputs = weight.shape
    blocks = np.zeros((outputs, inputs // 32, 4 * bits), np.uint8)
    scales, unused = np.zeros(blocks.shape[:2], np.float32), np.zeros(blocks.shape[:2], np.uint8)
    quantise = getattr(ort.capi._pybind_state, f"quantize_matmul_{bits}bits")
    quantise(blocks, weight.T.copy(), scales, unused, 32, outputs, inputs, True)
    sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", accuracy_level=4, **sizes)
    out = aligned(np.zeros((len(x), outputs), np.float32))
    yield session(threads, "MatMulNBits", [node], {"x": x}, {"y": out}, lambda: out, w=blocks, s=scales)
