"""The races: attention against every peer, and projections against PyTorch and ONNX Runtime."""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from . import ggml_peer, onnx_peer, openvino_peer, torch_peer
from .bridge import Heed
from .forms import Peer, all_forms
from .race import Row, allowed_error, race
from .workload import FAST, Array, Contender, Workload


@dataclass
class Track:
    heed: Heed
    threads: int
    rounds: int

    def entrants(self, w: Workload, q: Array, k: Array, v: Array) -> Iterator[Contender]:
        ours = [self.heed.attention(w, q, k, v, fast) for fast in (False, True)]
        peers: list[Peer] = [torch_peer.attention, onnx_peer.attention, ggml_peer.attention, openvino_peer.attention]
        if openvino_peer.cpu_has_bfloat16() and w.queries > 1:
            peers += [torch_peer.in_bfloat16, partial(openvino_peer.attention, precision="bf16")]
        return chain(ours, *(all_forms(peer, w, self.threads, q, k, v) for peer in peers))

    def attention(self, w: Workload) -> Row:
        inputs = w.inputs()
        row = Row(w.name, self.threads, operations=w.operations(), tokens=min(w.queries, w.keys))
        return race(
            row,
            self.entrants(w, *inputs),
            w.answer(*inputs),
            self.rounds,
            self.heed.peak,
            partial(allowed_error, half=w.half),
        )

    def against_torch(
        self, name: str, operations: float, ours: Contender, forms: dict[str, Any], others: Iterable[Contender] = ()
    ) -> Row:
        """The first of PyTorch's `forms` gives the right answer."""
        peers = [torch_peer.contender(*form) for form in forms.items()]
        return race(
            Row(name, self.threads, operations=operations),
            [ours, *peers, *others],
            peers[0].result(),
            self.rounds,
            self.heed.peak,
        )

    def training(self, w: Workload) -> Row:
        q, k, v = (torch.from_numpy(x).requires_grad_() for x in w.inputs())
        grad_out = torch.randn_like(q)
        arrays = [t.detach().numpy() for t in (q, k, v, grad_out, *(torch.zeros_like(q) for _ in range(3)))]
        sizes = [w.batch, w.heads, w.queries, w.features, w.causal]
        ours, fast = (self.heed.with_sizes("heed_training", arrays, sizes, 3, name) for name in ("heed", FAST))
        bias = torch.full((w.queries, w.keys), -torch.inf).triu(1) if w.causal else 0

        def fused() -> Any:
            return torch.autograd.grad(
                torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=w.causal), (q, k, v), grad_out
            )

        def by_matmul() -> Any:
            return torch.autograd.grad(((q * w.features**-0.5) @ k.mT + bias).softmax(-1) @ v, (q, k, v), grad_out)

        # Two products forward, and five backward.
        return self.against_torch(w.name, 3.5 * w.operations(), ours, {"sdpa": fused, "matmul": by_matmul}, [fast])

    def linear(self, rows: int, inputs: int, outputs: int) -> Row:
        module, x, out = torch.nn.Linear(inputs, outputs), torch.randn(rows, inputs), torch.zeros(rows, outputs)
        weight, bias = module.weight.detach(), module.bias.detach()
        arrays, sizes = [t.numpy() for t in (x, weight, bias, out)], [rows, inputs, outputs]
        ours, fast = (self.heed.with_sizes("heed_linear", arrays, sizes, library=name) for name in ("heed", FAST))
        flipped, theirs = weight.T.contiguous(), torch.empty_like(out)
        forms = {
            "linear": lambda: torch.nn.functional.linear(x, weight, bias),
            "addmm": lambda: torch.addmm(bias, x, flipped, out=theirs),
        }
        others = [fast, *onnx_peer.linear(self.threads, x.numpy(), weight.numpy(), bias.numpy())]
        return self.against_torch(
            f"Linear {inputs} to {outputs}, {rows} rows", 2.0 * rows * inputs * outputs, ours, forms, others
        )


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def extra_memory(folder: Path, w: Workload, library: str, form: str) -> int:
    """The peak resident bytes of a form's first call, output included. Linux only; run it in a fresh process."""
    torch.set_num_threads(1)
    track = Track(Heed(folder, 1), 1, 0)
    small = Workload("", 1, w.heads, w.kv_heads, 32, 32, w.features, w.causal)
    for shape in small, w:  # The small call loads the library's code.
        contender = next(c for c in track.entrants(shape, *shape.inputs()) if (c.library, c.form) == (library, form))
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_bytes("VmRSS")
        contender.run()
    # PyTorch and ggml first touch their output in the call, and the others were given theirs.
    output = 0 if library in ("PyTorch", "ggml") else 4 * w.batch * w.heads * w.queries * w.features
    return resident_bytes("VmHWM") - before + output
