"""./run tensors: each tensor function beside PyTorch's."""

import ctypes
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from . import torch_peer
from .bridge import Heed, Index, Pointer, indices, pointers
from .flags import race_parser
from .race import Row, race
from .workload import Array, Contender

SHAPES = (1024, 768), (8, 12, 128, 128)
Function = Callable[..., Any]  # It takes `out=`, or nothing.


def whole_array(x: Any, y: Any, mask: Any) -> dict[str, Function]:
    functions: dict[str, Function] = {
        "add": lambda **out: torch.add(x, y, **out),
        "subtract": lambda **out: torch.sub(x, y, **out),
        "multiply": lambda **out: torch.mul(x, y, **out),
        "multiply by a number": lambda **out: torch.mul(x, 3, **out),
        "maximum": lambda **out: torch.maximum(x, y, **out),
        "minimum": lambda **out: torch.minimum(x, y, **out),
        "clamp": lambda **out: torch.clamp(x, -1, 1, **out),
        "abs": lambda **out: torch.abs(x, **out),
        "relu": lambda **out: torch.clamp_min(x, 0, **out),
        "greater": lambda **out: torch.gt(x, y, **out),
        "less_equal": lambda **out: torch.le(x, y, **out),
        "where": lambda **out: torch.where(mask, x, y, **out),
        "full": lambda **out: torch.full(x.shape, 3, dtype=x.dtype, **out),
        "arange": lambda **out: torch.arange(x.numel(), dtype=x.dtype, **out),
        "all_close": lambda **_: torch.tensor(torch.allclose(x, x)),
        "sum of all": lambda **_: x.sum(),
        "max of all": lambda **_: x.max(),
        "argmax of all": lambda **_: x.argmax(),
    }
    for_floats: dict[str, Function] = {
        "divide": lambda **out: torch.div(x, y, **out),
        "exp": lambda **out: torch.exp(x, **out),
        "log": lambda **out: torch.log(y, **out),
        "sqrt": lambda **out: torch.sqrt(y, **out),
        "tanh": lambda **out: torch.tanh(x, **out),
        "sigmoid": lambda **out: torch.sigmoid(x, **out),
        "randn": lambda **out: torch.randn(x.shape, **out),
    }
    return functions | (for_floats if x.is_floating_point() else {})


def along_axis(x: Any, y: Any, picks: Any, spare: Any, axis: int) -> dict[str, Function]:
    thin = y.flatten()[: x.numel() // x.shape[axis]].view(x.narrow(axis, 0, 1).shape)

    def top_k(k: int) -> Function:
        order = spare[: x.numel() // x.shape[axis] * k].view(x.narrow(axis, 0, k).shape)
        return lambda out=None: torch.topk(x, k, axis, out=None if out is None else (out, order))[0]

    functions: dict[str, Function] = {
        "add, broadcast": lambda **out: torch.add(x, thin, **out),
        "sum": lambda **out: torch.sum(x, axis, **out),
        "max": lambda **out: torch.amax(x, axis, **out),
        "min": lambda **out: torch.amin(x, axis, **out),
        "argmax": lambda **out: torch.argmax(x, axis, **out),
        "top_k of 5": top_k(5),
        "top_k of half": top_k(x.shape[axis] // 2),
        "concat": lambda **out: torch.cat([x, y], axis, **out),
        "take": lambda **out: torch.index_select(x, axis, picks, **out),
    }
    for_floats: dict[str, Function] = {
        "mean": lambda **out: torch.mean(x, axis, **out),
        "softmax": lambda **out: torch.softmax(x, axis, **out),
        "log_softmax": lambda **out: torch.log_softmax(x, axis, **out),
    }
    return functions | (for_floats if x.is_floating_point() else {})


def moments(contender: Contender) -> Contender:
    """Random numbers are compared by the mean of their squares and of their magnitudes, which are 1.0 and 0.8."""

    def result() -> Array:
        values = contender.result()
        return np.array([np.square(values).mean(), abs(values).mean()]).round(1)

    return replace(contender, result=result)


def race_one(heed: Heed, row: Row, function: Function, job: int, memory: Any, rounds: int) -> None:
    first = function()
    # Both sides write to the same memory, since where its pages lie changes a time by a tenth.
    out = memory.zero_().view(first.dtype)[: first.numel()].view(first.shape)
    ours = heed.contender(job, [out.numpy()])
    entrants = [ours, torch_peer.contender("", function), torch_peer.contender("out=", lambda: function(out=out))]
    entrants = [moments(each) for each in entrants] if row.name.startswith("randn") else entrants
    race(row, entrants, entrants[1].result(), rounds, lambda: 0)


def race_all(heed: Heed, threads: int, shape: tuple[int, ...], floats: bool, only: str, rounds: int) -> None:
    torch.manual_seed(0)
    x, y, mask = torch.randn(shape), torch.rand(shape) + 0.1, torch.rand(shape) < 0.5
    x, y = (x, y) if floats else ((1e6 * x).int(), (1e6 * y).int())
    spare, memory = (torch.empty(x.numel(), dtype=torch.int64) for _ in range(2))
    make = heed.call("heed_tensor_function", Pointer, ctypes.c_char_p, Pointer, Pointer, Index, Index)
    added = 4 - len(shape)
    for axis in None, *range(len(shape)):
        picks = torch.randint(shape[axis or 0], [shape[axis or 0]])
        arrays = pointers(*(t.numpy() for t in (x, y, mask, picks, spare, memory)))
        functions = whole_array(x, y, mask) if axis is None else along_axis(x, y, picks, spare, axis)
        for name, function in functions.items():
            row = Row(f"{name} {list(shape)}" + ("" if axis is None else f" axis {axis}"), threads)
            if re.search(only, row.name):
                job = make(name.encode(), arrays, indices([1] * added + list(shape)), added + (axis or 0), floats)
                race_one(heed, row, function, job, memory, rounds)


def main() -> None:
    parser = race_parser("tensors", "Times the tensor functions beside PyTorch's.", "run only the rows that match")
    parser.add_argument("--integers", action="store_true", help="on int32, and not on float")
    flags = parser.parse_args()
    for threads in flags.threads:
        torch.set_num_threads(threads)
        for shape in SHAPES:
            race_all(Heed(flags.build, threads), threads, shape, not flags.integers, flags.only, flags.rounds)


if __name__ == "__main__":
    main()
