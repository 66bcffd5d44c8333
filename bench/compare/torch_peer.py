"""Every good way to ask PyTorch for attention."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

from .workload import Array, Contender, Workload


def contender(form: str, run: Callable[[], Any]) -> Contender:
    def result() -> Array:
        out = run()
        parts = out if isinstance(out, list | tuple) else [out]
        return torch.cat([part.detach().float().flatten() for part in parts]).numpy()

    return Contender("PyTorch", form, run, result)


def attention(w: Workload, threads: int, *inputs: Array) -> Iterator[Contender]:
    return forms(w, torch.float16 if w.half else torch.float32, inputs)


def in_bfloat16(w: Workload, threads: int, *inputs: Array) -> Iterator[Contender]:
    """The inputs are converted before the clock starts."""
    return (replace(form, library="PyTorch bfloat16") for form in forms(w, torch.bfloat16, inputs))


def forms(w: Workload, kind: torch.dtype, inputs: tuple[Array, ...]) -> Iterator[Contender]:
    q, k, v = (torch.from_numpy(x).to(kind) for x in inputs)
    terms = w.bias("float32")
    bias = None if terms is None else torch.from_numpy(terms).to(kind)
    mask, grouped = None if w.square_causal else bias, w.heads != w.kv_heads
    yield contender("sdpa", lambda: sdpa(q, k, v, mask, is_causal=w.square_causal, enable_gqa=grouped))

    def by_matmul() -> Any:
        scores = (q * w.features**-0.5) @ k.mT
        return (scores if bias is None else scores.add_(bias)).softmax(-1) @ v

    if not grouped and w.batch * w.heads * w.queries * w.keys <= 1 << 26:
        yield contender("matmul", by_matmul)
    if w.window and w.folds == 1:
        blocks = create_block_mask(
            lambda b, h, i, j: (j <= i) & (i - j < w.window), None, None, w.queries, w.keys, "cpu"
        )
        if kind != torch.bfloat16:
            torch.compiler.reset()  # The compiled code is for one thread count.
        compiled = torch.compile(flex_attention, dynamic=False)
        yield contender("FlexAttention", lambda: compiled(q, k, v, block_mask=blocks))
