"""PyTorch's side of a case: the names that the table's Python may use, and the forms that it makes of them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from .spec import Case

TYPES = {name: getattr(torch, name) for name in ("float", "double", "half", "bfloat16", "int8", "int32", "int64")}
Names = dict[str, Any]


def normal(kind: torch.dtype, *shape: int) -> Tensor:
    return (torch.randn(shape) * (1 if kind.is_floating_point else 10 if kind == torch.int8 else 1000)).to(kind)


def widened(x: Tensor) -> Tensor:
    """heed gives the rows of a 16-bit table as float."""
    return x.float() if x.element_size() == 2 else x


def saved(kind: torch.dtype, folder: Path, module: nn.Module) -> nn.Module:
    """Writes a module where heed's side loads it, under the prefix "layer"."""
    (folder / "config.json").unlink(missing_ok=True)
    if hasattr(module, "config"):
        module.config.save_pretrained(folder)
    save_file(
        {f"layer.{key}": value for key, value in module.to(kind).state_dict().items()}, folder / "model.safetensors"
    )
    return module.eval()


def recorded(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[list[Tensor], Tensor]:
    leaves = [x.detach().requires_grad_() for x in inputs]
    with torch.enable_grad():
        return leaves, function(*leaves)


def gradient_of(loss: Callable[[Tensor], Tensor], x: Tensor, *parameters: Tensor) -> Tensor:
    leaves, value = recorded(loss, x)
    return torch.autograd.grad(value, [*leaves, *parameters])[0]


def with_gradient(x: Tensor) -> nn.Parameter:
    parameter = nn.Parameter(x)
    parameter.grad = torch.randn_like(x)
    return parameter


def rms_norm_backward(grad_out: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    inverse = (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    n, g = x * inverse, grad_out * weight
    return (g - n * (g * n).mean(-1, keepdim=True)) * inverse, (grad_out * n).sum(0)


def rope_table(tokens: int, features: int) -> tuple[Tensor, Tensor]:
    angles = torch.arange(tokens)[:, None] * 10000 ** (-torch.arange(features // 2) / (features // 2))
    return angles.cos(), angles.sin()


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second, *rest = x.split(cos.shape[-1], -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, *rest], -1)


def sinusoids(tokens: int, width: int) -> Tensor:
    angles = torch.arange(tokens)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


def merged(a: Tensor, a_log: Tensor, b: Tensor, b_log: Tensor) -> tuple[Tensor, Tensor]:
    return torch.lerp(b, a, (a_log - b_log).sigmoid()), torch.logaddexp(a_log, b_log)


def decayed_attention(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor) -> Tensor:
    """In chunks of 64 tokens, as transformers does it."""
    state, outputs = q.new_zeros(*q.shape[:2], q.shape[-1], v.shape[-1]), []
    for queries, keys, values, logs in zip(*(x.split(64, 2) for x in (q, k, v, log_decay)), strict=True):
        total = logs.cumsum(2)
        outputs.append(((queries @ keys.mT) * (total - total.mT).exp()).tril() @ values + queries * total.exp() @ state)
        state = state * total[:, :, -1:].exp() + (keys * (total[:, :, -1:] - total).exp()).mT @ values
    return torch.cat(outputs, 2) * q.shape[-1] ** -0.5


class FeedForward(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear2(functional.gelu(self.linear1(x)))


def latent(width: int, heads: int, tokens: int) -> nn.Module:
    from transformers.models.deepseek_v3 import modeling_deepseek_v3 as source

    sizes = {"num_attention_heads": heads, "num_key_value_heads": heads, "kv_lora_rank": width // 2}
    config = source.DeepseekV3Config(hidden_size=width, q_lora_rank=None, attn_implementation="sdpa", **sizes)
    module = source.DeepseekV3Attention(config, 0)
    angles = source.DeepseekV3RotaryEmbedding(config)(torch.zeros(1), torch.arange(tokens)[None])
    module.forward = partial(module.forward, position_embeddings=angles, attention_mask=None)
    return module


def delta_net(width: int, heads: int) -> nn.Module:
    from transformers.models.qwen3_5 import modeling_qwen3_5 as source

    sizes = {"linear_num_key_heads": heads, "linear_num_value_heads": heads}
    config = source.Qwen3_5TextConfig(hidden_size=width, linear_key_head_dim=64, linear_value_head_dim=64, **sizes)
    module = source.Qwen3_5GatedDeltaNet(config, 0)
    module.config = config
    return module


def names_for(case: Case, folder: Path) -> Names:
    """The sizes, the helpers, and the arrays that the call uses. Both sides read those same arrays."""
    kind = TYPES[case.type]
    names = globals() | dict(zip(case.family.sizes.split(), case.family.shapes[case.shape], strict=True))
    names |= {"F": functional, "aten": torch.ops.aten, "ROWS": torch.contiguous_format, "T": kind, "types": TYPES}
    names |= {"normal": partial(normal, kind), "saved": partial(saved, kind, folder)}
    torch.manual_seed(0)
    for name, text in case.family.arrays.items():
        if case.call.uses(name):
            names[name] = in_layout(case, eval(text, names))
    return names


def in_layout(case: Case, x: Tensor) -> Tensor:
    return x.T.clone(memory_format=torch.contiguous_format).T if case.column_major and x.dim() == 2 else x.contiguous()


def with_backward(case: Case, forward: Callable[[], Tensor], names: Names) -> Callable[[], Tensor]:
    """Leaves a gradient of its own in each leaf, as heed's call does."""
    inputs = [name for name in case.call.backward.split() if name != "layer"]
    leaves = []
    for name in inputs:
        names[name] = names[name].detach()
        leaves.append(names[name])
    layer = names.get("layer", [])
    leaves += layer.parameters() if isinstance(layer, nn.Module) else layer
    for leaf in leaves:
        leaf.requires_grad_()
    grad_out = torch.empty_like(forward()).copy_(names["g"])

    def step() -> Tensor:
        for leaf in leaves:
            leaf.grad = None
        with torch.enable_grad():
            forward().backward(grad_out)
        return leaves[0].grad

    return step


def forms(case: Case, shared: Names) -> Iterator[Callable[[], Tensor]]:
    """The first gives the right answer. This adds to `shared` the output, `out`, or its gradient, `g`."""
    texts = case.call.torch.split(" OR ")
    if case.form == "into" and re.fullmatch(r"torch\.\w+\([^()]*\)", case.call.torch):
        texts.append(case.call.torch[:-1] + ", out=out)")
    for setup in case.call.torch_setup.split(" OR "):
        for text in texts:
            if case.form != "into" and "out=out" in text:
                continue
            names = dict(shared)
            torch.manual_seed(1)
            exec(setup, names)
            run = eval(f"lambda: {text}", names)
            if case.form and "out" not in shared:
                shared["out"] = shared["g"] = in_layout(case, torch.randn(run().shape).to(run().dtype))
            names |= {key: shared[key] for key in ("out", "g") if key in shared}
            yield with_backward(case, run, names) if case.form == "backward" else run
            if case.call.compiled and (case.type, case.shape, case.form, case.column_major) == (
                "float",
                "usual",
                "",
                False,
            ):
                torch.compiler.reset()
                yield torch.compile(run, dynamic=False)
