"""A shape to race on, its inputs, and its right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

Array = Any  # a NumPy array

# Contenders that multiply in 16 bits count as libraries of their own, and are no peers of those that multiply in float.
FAST, Q16 = "heed fast", "heed Q16"
REDUCED = FAST, Q16, "PyTorch bfloat16", "OpenVINO bfloat16"


@dataclass(frozen=True)
class Workload:
    name: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    features: int
    causal: bool = False
    window: int = 0
    half: bool = False
    query_gain: int = 1
    key_lengths: tuple[int, ...] = ()
    interleaved: bool = False  # laid out [batch, tokens, heads, features], as a projection leaves them
    folds: int = 1  # The queries are those of so many heads, end to end.

    @property
    def square_causal(self) -> bool:
        """Whether a peer's own flag for causal means this mask."""
        return self.causal and self.queries == self.keys and self.folds == 1 and not (self.window or self.key_lengths)

    def inputs(self) -> tuple[Array, Array, Array]:
        random = np.random.default_rng(0)

        def draw(heads: int, tokens: int) -> Array:
            x = random.standard_normal((self.batch, tokens, heads, self.features), np.float32).swapaxes(1, 2)
            return x if self.interleaved else np.ascontiguousarray(x)

        kind = np.float16 if self.half else np.float32
        k, v = (draw(self.kv_heads, self.keys).astype(kind) for _ in range(2))
        return aligned(draw(self.heads, self.queries) * self.query_gain), aligned(k), aligned(v)

    def visible(self) -> Array | None:
        """[batch or 1, 1, queries, keys], or None if nothing is hidden."""
        if not (self.causal or self.window or self.key_lengths):
            return None
        key = np.arange(self.keys)
        behind = np.tile(np.arange(self.keys - self.queries // self.folds, self.keys), self.folds)[:, None] - key
        mask = (behind >= 0) | (not (self.causal or self.window))
        mask &= behind < (self.window or self.keys)
        return mask[None, None] & (key < np.array(self.key_lengths or [self.keys]).reshape(-1, 1, 1, 1))

    def bias(self, kind: Any) -> Array | None:
        """The same as 0 and -inf."""
        mask = self.visible()
        return None if mask is None else np.where(mask, 0, -np.inf).astype(kind)

    def operations(self) -> float:
        mask = self.visible()
        share = 1.0 if mask is None else float(mask.mean())
        return 4 * share * self.batch * self.heads * self.queries * self.keys * self.features

    def answer(self, q: Array, k: Array, v: Array) -> Array:
        mask = self.visible()
        exact = [torch.from_numpy(x).double() for x in (q, k, v)]
        keep = None if mask is None else torch.from_numpy(mask)
        return torch.nn.functional.scaled_dot_product_attention(*exact, keep, enable_gqa=True).numpy()


def aligned(x: Array) -> Array:
    """A copy in PyTorch's memory, which is aligned to a cache line, as NumPy's is not."""
    return torch.from_numpy(x).clone().numpy()


@dataclass
class Contender:
    """One way for one library to do a job. `result` reads what the last `run` gave."""

    library: str
    form: str
    run: Callable[[], Any]
    result: Callable[[], Array]


# Shapes between and around the suite's rows, so that tuning cannot fit the rows alone.
AROUND = [
    Workload("short-batch", 64, 6, 6, 23, 23, 64),
    Workload("clip-text", 8, 8, 8, 77, 77, 64, causal=True),
    Workload("swin", 64, 3, 3, 49, 49, 32),
    Workload("vit-huge", 2, 16, 16, 257, 257, 80),
    Workload("diffusion", 1, 8, 8, 1024, 1024, 40),
    Workload("diffusion-cross", 2, 8, 8, 1024, 77, 80),
    Workload("bert-512", 1, 12, 12, 512, 512, 64),
    Workload("bert-interleaved", 4, 16, 16, 384, 384, 64, interleaved=True),
    Workload("phi", 1, 8, 8, 700, 700, 96, causal=True),
    Workload("gemma", 1, 4, 1, 600, 600, 256, causal=True),
    Workload("speculative", 1, 32, 8, 5, 4096, 128, causal=True),
    Workload("chunk", 1, 16, 4, 24, 3000, 128, causal=True),
    Workload("few-queries", 1, 12, 12, 12, 2000, 64),
    Workload("decode-short", 1, 12, 12, 1, 100, 64),
    Workload("decode-batch", 16, 9, 3, 1, 700, 64),
    Workload("decode-one-kv", 1, 16, 1, 1, 6000, 128),
]
