"""Attention and quantised products, from the ggml that llama-cpp-python builds for this CPU when pip installs it."""

import ctypes
import math
import weakref
from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .bridge import Pointer, declare
from .workload import Array, Contender, Workload


class InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", Pointer), ("no_alloc", ctypes.c_bool))


@cache
def library() -> Any:
    spec = find_spec("llama_cpp")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("llama-cpp-python is not installed")
    return partial(declare, ctypes.CDLL(str(min((Path(spec.origin).parent / "lib").glob("libggml-cpu.*")))))


@cache
def back_end(threads: int) -> Any:
    cpu = Pointer(library()("ggml_backend_cpu_init", Pointer)())
    library()("ggml_backend_cpu_set_n_threads", None, Pointer, ctypes.c_int)(cpu, threads)
    return cpu


def new_tensor(context: int, kind: int, shape: tuple[int, ...]) -> Any:
    new = library()("ggml_new_tensor", Pointer, Pointer, ctypes.c_int, ctypes.c_int, Pointer)
    return new(context, kind, len(shape), (ctypes.c_int64 * len(shape))(*shape[::-1]))


class Graph:
    """A ggml context with room for so many bytes of tensors."""

    def __init__(self, size: int) -> None:
        self.memory = np.zeros(size // 16 + (1 << 17), np.complex128)
        self.context = library()("ggml_init", Pointer, InitParams)(
            InitParams(self.memory.nbytes, self.memory.ctypes.data, False)
        )

    def array(self, tensor: int, shape: tuple[int, ...], kind: Any) -> Array:
        start = library()("ggml_get_data", Pointer, Pointer)(tensor) - self.memory.ctypes.data
        return np.ndarray(shape, kind, self.memory, start)

    def tensor(self, x: Array | None) -> Any:
        if x is None:
            return None
        tensor = new_tensor(self.context, int(x.dtype == np.float16), x.shape)
        self.array(tensor, x.shape, x.dtype)[:] = x
        return tensor

    def apply(self, name: str, tensors: list[Any], *numbers: float) -> Any:
        types = [Pointer] * len(tensors) + [ctypes.c_float] * len(numbers)
        return library()(name, Pointer, Pointer, *types)(self.context, *tensors, *numbers)

    def contender(self, form: str, threads: int, out: int, result: Array) -> Contender:
        graph = Pointer(self.apply("ggml_new_graph", []))
        library()("ggml_build_forward_expand", None, Pointer, Pointer)(graph, out)
        run = partial(library()("ggml_backend_graph_compute", ctypes.c_int, Pointer, Pointer), back_end(threads), graph)
        return Contender("ggml", form, run, lambda: (result, self)[0])  # which keeps the tensors alive


def attention(w: Workload, threads: int, q: Array, k: Array, v: Array) -> Iterator[Contender]:
    mask, scale = w.bias(np.float16), w.features**-0.5
    size = sum(x.nbytes for x in (q, q, k, v, mask) if x is not None)
    graph = Graph(size)
    out = graph.apply("ggml_flash_attn_ext", [graph.tensor(x) for x in (q, k, v, mask)], scale, 0, 0)
    by_token = graph.array(out, (w.batch, w.queries, w.heads, w.features), np.float32)
    yield graph.contender("flash_attn_ext", threads, out, by_token.swapaxes(1, 2))

    # llama.cpp's other form. Its cache stores V transposed, and its allocator puts the softmax in place.
    graph = Graph(size + 4 * w.batch * w.heads * w.queries * w.keys)
    scores = graph.apply("ggml_mul_mat", [graph.tensor(k), graph.tensor(q)])
    weights = graph.apply("ggml_soft_max_ext_inplace", [scores, graph.tensor(mask)], scale, 0)
    out = graph.apply("ggml_mul_mat", [graph.tensor(v.swapaxes(2, 3)), weights])
    yield graph.contender("mul_mat", threads, out, graph.array(out, q.shape, np.float32))


def repacked(graph: Graph, kind: int, blocks: Array, inputs: int, x: int) -> Iterator[int]:
    """The weights in each of the other layouts that this CPU's back end has for their product with x."""
    call = library()
    registry = call("ggml_backend_cpu_reg", Pointer)()
    device = call("ggml_backend_reg_dev_get", Pointer, Pointer, ctypes.c_size_t)(registry, 0)
    find = call("ggml_backend_reg_get_proc_address", Pointer, Pointer, ctypes.c_char_p)
    layouts = ctypes.CFUNCTYPE(ctypes.POINTER(Pointer), Pointer)(find(registry, b"ggml_backend_dev_get_extra_bufts"))
    for layout in takewhile(bool, layouts(device)):
        context = call("ggml_init", Pointer, InitParams)(InitParams(1 << 12, None, True))
        tensor = new_tensor(context, kind, (len(blocks), inputs))
        buffer = call("ggml_backend_alloc_ctx_tensors_from_buft", Pointer, Pointer, Pointer)(context, layout)
        weakref.finalize(graph, call("ggml_backend_buffer_free", None, Pointer), buffer)
        supports = call("ggml_backend_dev_supports_op", ctypes.c_bool, Pointer, Pointer)
        if supports(device, graph.apply("ggml_mul_mat", [tensor, x])):
            fill = call("ggml_backend_tensor_set", None, Pointer, Pointer, ctypes.c_size_t, ctypes.c_size_t)
            fill(tensor, blocks.ctypes.data, 0, blocks.nbytes)
            yield tensor


def quantised(threads: int, x: Array, weight: Array, bits: int) -> Iterator[Contender]:
    """Q8_0 or Q4_0, as it is stored and repacked."""
    kind, (outputs, inputs) = {8: 8, 4: 2}[bits], weight.shape
    block_bytes = (outputs, inputs // 32 * (2 + 4 * bits))
    graph = Graph(x.nbytes + math.prod(block_bytes) + 5 * 4 * len(x) * outputs)
    plain, rows = new_tensor(graph.context, kind, weight.shape), graph.tensor(x)
    blocks = graph.array(plain, block_bytes, np.uint8)
    quantise = library()("ggml_quantize_chunk", None, ctypes.c_int, Pointer, Pointer, *[ctypes.c_int64] * 3, Pointer)
    quantise(kind, weight.ctypes.data, blocks.ctypes.data, 0, outputs, inputs, None)
    for tensor in plain, *repacked(graph, kind, blocks, inputs, rows):
        out = graph.apply("ggml_mul_mat", [tensor, rows])
        form = "mul_mat" if tensor == plain else "mul_mat, repacked"
        yield graph.contender(form, threads, out, graph.array(out, (len(x), outputs), np.float32))
