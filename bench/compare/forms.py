"""The rearrangements of a workload that every peer is allowed, since a careful user would make them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .workload import Array, Contender, Workload, aligned

Peer = Callable[[Workload, int, Array, Array, Array], Iterator[Contender]]


def run_all(parts: tuple[Contender, ...]) -> None:
    for part in parts:
        part.run()


def joined_result(parts: tuple[Contender, ...]) -> Array:
    return np.concatenate([part.result().ravel() for part in parts])


def all_forms(peer: Peer, w: Workload, threads: int, q: Array, k: Array, v: Array) -> Iterator[Contender]:
    """The peer's own forms, those with a group's query heads folded into rows, and those with a call per sequence."""
    yield from peer(w, threads, q, k, v)
    if w.heads != w.kv_heads:
        group = w.heads // w.kv_heads
        folded = replace(w, heads=w.kv_heads, queries=group * w.queries, folds=group)
        for contender in peer(folded, threads, aligned(q.reshape(w.batch, w.kv_heads, -1, w.features)), k, v):
            yield replace(contender, form=contender.form + ", heads as rows")
    if w.key_lengths:
        sequences = [
            peer(
                replace(w, batch=1, keys=n, key_lengths=()),
                threads,
                q[b : b + 1],
                *(aligned(x[b : b + 1, :, :n]) for x in (k, v)),
            )
            for b, n in enumerate(w.key_lengths)
        ]
        for parts in zip(*sequences, strict=True):
            yield Contender(
                parts[0].library,
                parts[0].form + ", per sequence",
                partial(run_all, parts),
                partial(joined_result, parts),
            )
