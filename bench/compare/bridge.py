"""heed, through bench/bridge.cpp."""

import ctypes
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .workload import FAST, Array, Contender, Workload, aligned

Pointer, Index = ctypes.c_void_p, ctypes.c_ssize_t


def declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(library, name)
    function.restype, function.argtypes = result, arguments
    return function


def pointers(*arrays: Array) -> Any:
    return (Pointer * len(arrays))(*(x.ctypes.data for x in arrays))


def indices(values: Any) -> Any:
    return (Index * len(values))(*values)


class Heed:
    def __init__(self, folder: Path, threads: int) -> None:
        self.call = partial(declare, ctypes.CDLL(str(folder / "heed_bridge.so")))
        self.context, self.fast_context = (
            Pointer(self.call("heed_context", Pointer, Index, Index)(threads, fast)) for fast in (False, True)
        )
        self.isa: str = self.call("heed_isa", ctypes.c_char_p)().decode()

    def suite(self) -> list[Workload]:
        row = self.call("heed_suite_row", ctypes.c_char_p, Index, Pointer)
        rows: list[Workload] = []
        n = indices([0] * 64)
        while name := row(len(rows), n):
            lengths = tuple(n[10 : 10 + n[0]]) if n[10] else ()
            rows.append(
                Workload(name.decode(), n[0], n[1], n[2], n[3], n[4], n[5], bool(n[6]), n[7], bool(n[8]), n[9], lengths)
            )
            n = indices([0] * 64)
        return rows

    def peak(self, seconds: float = 0.01) -> float:
        return float(self.call("heed_peak", ctypes.c_double, Pointer, ctypes.c_double)(self.context, seconds))

    def bandwidth(self) -> float:
        data = np.ones(1 << 27, np.float32)
        measure = self.call("heed_bandwidth", ctypes.c_double, Pointer, Pointer, Index)
        return max(float(measure(self.context, data.ctypes.data, data.size)) for _ in range(3))

    def contender(self, job: int, arrays: list[Array], results: int = 1, library: str = "heed") -> Contender:
        """The job borrows `arrays`, and writes the last `results` of them. Under another name, its context is fast."""
        context = self.context if library == "heed" else self.fast_context
        run = partial(self.call("heed_run", None, Pointer, Pointer), Pointer(job), context)
        contender = Contender(library, "", run, lambda: np.concatenate([x.ravel() for x in arrays[-results:]]))
        weakref.finalize(contender, self.call("heed_free", None, Pointer), job)
        return contender

    def attention(self, w: Workload, q: Array, k: Array, v: Array, fast: bool = False) -> Contender:
        arrays = [q, k, v, aligned(np.zeros_like(q))]
        layouts = indices([n for x in arrays for n in (*x.shape, *(s // x.itemsize for s in x.strides))])
        make = self.call("heed_attention", Pointer, Pointer, Pointer, Index, Index, Index, Pointer)
        lengths = indices(w.key_lengths) if w.key_lengths else None
        job = make(pointers(*arrays), layouts, w.causal, w.window, w.half, lengths)
        return self.contender(job, arrays, library=FAST if fast else "heed")

    def with_sizes(
        self, name: str, arrays: list[Array], sizes: list[int], results: int = 1, library: str = "heed"
    ) -> Contender:
        make = self.call(name, Pointer, Pointer, *[Index] * len(sizes))
        return self.contender(make(pointers(*arrays), *sizes), arrays, results, library)

    def from_file(self, name: str, folder: str, arrays: list[Array], sizes: list[int], library: str) -> Contender:
        make = self.call(name, Pointer, ctypes.c_char_p, Pointer, Pointer)
        return self.contender(make(folder.encode(), pointers(*arrays), indices(sizes)), arrays, library=library)
