"""./run rows: each row operation beside PyTorch's."""

import ctypes
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from . import torch_peer
from .bridge import Heed, Index, Pointer, pointers
from .flags import race_parser
from .race import Row, race

Form = Callable[[], Any]
aten = torch.ops.aten


def peer_forms(x: Any, y: Any, weight: Any, bias: Any, numbers: Any, out: Any) -> dict[str, list[Form]]:
    """PyTorch's ways to do each. The first gives the right answer, and a composite one is also compiled."""
    rows, width = x.shape
    ids, keep = numbers.long(), (numbers != 0).float()
    _, mean, inverse_deviation = aten.native_layer_norm(x, [width], weight, bias, 1e-5)
    frequencies = 10000 ** (-torch.arange(32) / 32)
    positions = torch.arange(1.0, rows + 1)[:, None, None]
    table = (positions * frequencies).cos(), (positions * frequencies).sin()

    def rope_with(cos: Any, sin: Any) -> Any:
        first, second = x.view(rows, -1, 64).chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    compiled_rope = torch.compile(rope_with, dynamic=False)

    def ropes(angles: Callable[[], tuple[Any, Any]]) -> list[Form]:
        return [lambda: rope_with(*angles()), lambda: compiled_rope(*angles())]

    def rms_norm() -> Any:
        return functional.rms_norm(x, [width], weight, 1e-5)

    def rms_norm_backward() -> Any:
        inverse = (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        n, g = x * inverse, y * weight
        return (g - n * (g * n).mean(-1, keepdim=True)) * inverse, (y * n).sum(0)

    def layer_norm_backward() -> Any:
        return aten.native_layer_norm_backward(y, x, [width], mean, inverse_deviation, weight, bias, [True] * 3)[0]

    def append(dtype: Any) -> list[Form]:
        k, v = (torch.empty(width // 64, rows, 64, dtype=dtype).transpose(0, 1) for _ in range(2))
        new_k, new_v = x.view(k.shape), y.view(v.shape)
        return [lambda: (k.copy_(new_k), v.copy_(new_v))[1]]

    compiled_backward = torch.compile(rms_norm_backward, dynamic=False)
    return {
        "add": [lambda: torch.add(x, y, out=out)],
        "multiply": [lambda: torch.mul(x, y, out=out)],
        "gelu": [lambda: functional.gelu(x), lambda: aten.gelu.out(x, out=out)],
        "gelu_tanh": [
            lambda: functional.gelu(x, approximate="tanh"),
            lambda: aten.gelu.out(x, approximate="tanh", out=out),
        ],
        "silu": [lambda: functional.silu(x), lambda: aten.silu.out(x, out=out)],
        "softmax": [lambda: x.softmax(-1), lambda: torch.softmax(x, -1, out=out)],
        "layer_norm": [lambda: torch.layer_norm(x, [width], weight, bias, 1e-5)],
        "rms_norm": [rms_norm, torch.compile(rms_norm, dynamic=False)],
        "rope": ropes(lambda: ((positions * frequencies).cos(), (positions * frequencies).sin())),
        "rope; PyTorch has a table": ropes(lambda: table),  # heed works its angles out on each call.
        "embedding": [lambda: torch.embedding(x, ids), lambda: torch.index_select(x, 0, ids, out=out)],
        "masked_mean": [lambda: keep @ x / keep.sum().clamp(min=1)],
        "append as half": append(torch.half),
        "append as bfloat16": append(torch.bfloat16),
        "gelu_backward": [lambda: aten.gelu_backward.default(y, x)],
        "gelu_tanh_backward": [lambda: aten.gelu_backward.default(y, x, approximate="tanh")],
        "silu_backward": [lambda: aten.silu_backward.default(y, x)],
        "layer_norm_backward": [layer_norm_backward],
        "rms_norm_backward": [lambda: rms_norm_backward()[0], lambda: compiled_backward()[0]],
        "embedding_backward": [lambda: aten.embedding_dense_backward.default(y, ids, rows, -1, False)],
    }


def race_all(heed: Heed, threads: int, rows: int, width: int, only: str, rounds: int) -> None:
    torch.manual_seed(0)
    torch.compiler.reset()  # The compiled code is for one shape and thread count.
    inputs = [torch.randn(rows, width), torch.randn(rows, width), torch.randn(width), torch.randn(width)]
    make = heed.call("heed_row_operation", Pointer, ctypes.c_char_p, Pointer, Index, Index)
    ids, ones = torch.randint(rows, [rows]).float(), torch.ones(rows)
    x, y, weight, bias = inputs
    out = torch.empty_like(x)  # Both sides write to it, since where its pages lie changes a time by a tenth.
    for name in filter(re.compile(only).search, peer_forms(x, y, weight, bias, ids, out)):
        numbers = ones if name == "masked_mean" else ids
        peers = [torch_peer.contender("", form) for form in peer_forms(x, y, weight, bias, numbers, out)[name]]
        answer = peers[0].result()
        arrays = [t.numpy() for t in (*inputs, numbers, out.zero_().flatten()[: answer.size])]
        ours = heed.contender(make(name.split(";")[0].encode(), pointers(*arrays), rows, width), arrays)
        race(Row(f"{name} [{rows}, {width}]", threads), [ours, *peers], answer, rounds, lambda: 0)


def main() -> None:
    parser = race_parser("rows", "Times the row operations beside PyTorch's.", "run only the operations that match")
    flags = parser.parse_args()
    for threads in flags.threads:
        torch.set_num_threads(threads)
        for rows in 1024, 1:
            race_all(Heed(flags.build, threads), threads, rows, 768, flags.only, flags.rounds)


if __name__ == "__main__":
    main()
