"""OpenVINO's scaled_dot_product_attention, with fixed and with open shapes, held to float or to bfloat16."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13

from .workload import Array, Contender, Workload, aligned


@cache
def core() -> Any:
    return ov.Core()


def cpu_has_bfloat16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compiled(w: Workload, threads: int, arrays: list[Array], fixed: bool, precision: str) -> Contender:
    shapes = [
        list(x.shape) if fixed else [-1, x.shape[1], -1, x.shape[3] if i < 3 else -1] for i, x in enumerate(arrays)
    ]
    inputs = [opset13.parameter(shape, np.float32) for shape in shapes]
    model = ov.Model([opset13.scaled_dot_product_attention(*inputs, causal=w.square_causal)], inputs)
    return contender("fixed shapes" if fixed else "open shapes", model, threads, arrays, precision)


def contender(form: str, model: Any, threads: int, arrays: list[Array], precision: str) -> Contender:
    """The model's result has the shape of its first input."""
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # It would otherwise take fewer threads than it is given.
        "ENABLE_CPU_PINNING": False,  # It would otherwise pin the thread that the other contenders run on.
    }
    request = core().compile_model(model, "CPU", settings).create_infer_request()
    out = aligned(np.zeros_like(arrays[0]))
    request.set_input_tensors({i: ov.Tensor(x, shared_memory=True) for i, x in enumerate(arrays)})
    request.set_output_tensor(ov.Tensor(out, shared_memory=True))
    # The request holds only addresses, so `result` keeps the arrays alive.
    library = "OpenVINO" if precision == "f32" else "OpenVINO bfloat16"
    return Contender(library, form, partial(request.infer, share_outputs=True), lambda: (out, arrays)[0])


def attention(w: Workload, threads: int, q: Array, k: Array, v: Array, precision: str = "f32") -> Iterator[Contender]:
    if w.half:
        return
    # It has no grouped heads, so K and V are repeated, before the clock starts.
    arrays = [
        q,
        *(np.repeat(x, w.heads // w.kv_heads, 1) for x in (k, v)),
        None if w.square_causal else w.bias(np.float32),
    ]
    for fixed in True, False:
        yield compiled(
            w, threads, [aligned(np.ascontiguousarray(x)) for x in arrays if x is not None], fixed, precision
        )
