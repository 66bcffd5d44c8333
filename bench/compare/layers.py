"""Whole layers against PyTorch, ONNX Runtime and OpenVINO, in float and in 16 bits."""

import copy
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import helper
from safetensors.torch import save_file
from torch import nn

from . import onnx_peer, openvino_peer, torch_peer
from .bridge import Heed
from .race import Row, race
from .workload import FAST, Q16, Array, Contender, aligned


@dataclass(frozen=True)
class LayerShape:
    batch: int
    tokens: int
    width: int
    heads: int

    def __str__(self) -> str:
        return f"{self.heads} heads on [{self.batch}, {self.tokens}, {self.width}]"

    def module(self) -> nn.TransformerEncoderLayer:
        torch.manual_seed(0)
        return nn.TransformerEncoderLayer(
            self.width, self.heads, 4 * self.width, dropout=0, activation="gelu", batch_first=True
        )


SHAPES = [
    LayerShape(32, 64, 128, 4),
    LayerShape(8, 256, 256, 4),
    LayerShape(8, 128, 384, 12),
    LayerShape(2, 512, 512, 8),
    LayerShape(8, 128, 768, 12),
    LayerShape(1, 1024, 1024, 16),
    LayerShape(1, 512, 2048, 16),
]
KINDS = "MultiHeadAttention", "TransformerLayer"


def torch_forms(layer: Any, x: torch.Tensor, whole: bool) -> Iterator[Contender]:
    attention = layer.self_attn

    def by_parts() -> Any:
        fused = nn.functional.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        heads = fused.view(*x.shape[:2], 3, attention.num_heads, -1).permute(2, 0, 3, 1, 4)
        y = attention.out_proj(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        if not whole:
            return y
        y = layer.norm1(y.add_(x))
        return layer.norm2(layer.linear2(nn.functional.gelu(layer.linear1(y))).add_(y))

    yield torch_peer.contender("module", lambda: layer(x) if whole else attention(x, x, x, need_weights=False)[0])
    yield torch_peer.contender("linear and sdpa", by_parts)


class Graph:
    """A layer as ONNX nodes, from the input x to the output y. The form says which operators do the attention."""

    def __init__(self, layer: Any, shape: LayerShape, whole: bool, form: str) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        self.shape = shape
        attention = layer.self_attn
        y = self.attend(attention.in_proj_weight, attention.in_proj_bias, form)
        y = self.linear(y, attention.out_proj.weight, attention.out_proj.bias)
        if whole:
            y = self.norm(self.node("Add", y, "x"), layer.norm1)
            hidden = self.node("Gelu", self.linear(y, layer.linear1.weight, layer.linear1.bias))
            self.norm(self.node("Add", self.linear(hidden, layer.linear2.weight, layer.linear2.bias), y), layer.norm2)
        self.nodes[-1].output[0] = "y"

    def constant(self, values: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.array(values.numpy() if torch.is_tensor(values) else values, order="C")
        return name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, list(inputs), [name], **attributes))
        return name

    def linear(self, x: str, weight: Any, bias: Any) -> str:
        return self.node("Add", self.node("MatMul", x, self.constant(weight.T)), self.constant(bias))

    def norm(self, x: str, norm: Any) -> str:
        return self.node("LayerNormalization", x, self.constant(norm.weight), self.constant(norm.bias))

    def attend(self, weight: Any, bias: Any, form: str) -> str:
        shape = self.shape
        fused = partial(self.node, form, domain="com.microsoft", num_heads=shape.heads)
        if form == "Attention":
            return fused("x", self.constant(weight.T), self.constant(bias))
        if form == "MultiHeadAttention":
            return fused(*(self.node("MatMul", "x", self.constant(w.T)) for w in weight.chunk(3)), self.constant(bias))
        by_head = self.constant([shape.batch, shape.tokens, shape.heads, -1])
        q, k, v = (
            self.node("Transpose", self.node("Reshape", self.linear("x", w, b), by_head), perm=order)
            for w, b, order in zip(
                weight.chunk(3), bias.chunk(3), ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True
            )
        )
        scale = self.constant(np.float32((shape.width // shape.heads) ** -0.5))
        weights = self.node("Softmax", self.node("Mul", self.node("MatMul", q, k), scale))
        heads = self.node("Transpose", self.node("MatMul", weights, v), perm=[0, 2, 1, 3])
        return self.node("Reshape", heads, self.constant([shape.batch, shape.tokens, shape.width]))


def peers(layer: Any, shape: LayerShape, x: torch.Tensor, whole: bool, threads: int) -> Iterator[Contender]:
    yield from torch_forms(layer, x, whole)
    has_bfloat16 = openvino_peer.cpu_has_bfloat16()
    if has_bfloat16:  # The input is converted before the clock starts.
        forms = torch_forms(copy.deepcopy(layer).bfloat16(), x.bfloat16(), whole)
        yield from (replace(form, library="PyTorch bfloat16") for form in forms)
    ins, outs = {"x": x.numpy()}, {"y": aligned(np.zeros_like(x.numpy()))}
    for form in "Attention", "MultiHeadAttention", "plain operators":
        graph = Graph(layer, shape, whole, form)
        yield onnx_peer.session(threads, form, graph.nodes, ins, outs, outs["y"].ravel, **graph.constants)
    plain = openvino_peer.core().read_model(onnx_peer.model(form, graph.nodes, ins, outs, graph.constants, opset=20))
    for precision in ("f32", "bf16") if has_bfloat16 else ("f32",):
        yield openvino_peer.contender(form, plain, threads, [ins["x"]], precision)


def race_layer(heed: Heed, kind: str, shape: LayerShape, threads: int, rounds: int) -> Row:
    whole = kind == KINDS[1]
    layer = shape.module().eval().requires_grad_(False)
    for bias in layer.self_attn.in_proj_bias, layer.self_attn.out_proj.bias:
        bias.normal_(std=0.02)  # A peer could drop biases of 0.
    x = torch.randn(shape.batch, shape.tokens, shape.width)
    arrays = [x.numpy(), torch.zeros_like(x).numpy()]
    with tempfile.TemporaryDirectory() as folder:
        save_file(layer.state_dict(), f"{folder}/model.safetensors")
        sizes = [shape.batch, shape.tokens, shape.width, shape.heads, whole]
        ours = [
            heed.from_file("heed_layer", folder, arrays, [*sizes, name == Q16], name) for name in ("heed", FAST, Q16)
        ]
    answer = next(torch_forms(copy.deepcopy(layer).double(), x.double(), whole)).run().numpy()
    operations = float(x.numel() * ((24 if whole else 8) * shape.width + 4 * shape.tokens))
    row = Row(f"{kind}, {shape}", threads, operations=operations)
    return race(row, [*ours, *peers(layer, shape, x, whole, threads)], answer, rounds, heed.peak)
