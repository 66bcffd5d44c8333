"""The first attention layer of real models, from their own files and on real activations, against transformers."""

import torch
import transformers as hf
from common import BERT, GPT2, LLAMA, PARAGRAPH, attend, check, download, finish, relative_error
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb


def activations(name, first, last):
    """The folder, the input of module `first`, and the output of module `last`, on the paragraph."""
    folder, seen = download(name), {}
    model = hf.AutoModel.from_pretrained(folder, attn_implementation="eager", dtype=torch.float32)
    model.get_submodule(first).register_forward_pre_hook(lambda _, args: seen.update(x=args[0]))
    model.get_submodule(last).register_forward_hook(lambda _, args, out: seen.update(out=out))
    model(hf.AutoTokenizer.from_pretrained(folder)(PARAGRAPH, return_tensors="pt").input_ids)
    return folder, seen["x"].numpy(), seen["out"].numpy()


def check_layer(name, prefix, first, last, *flags):
    folder, x, expected = activations(name, f"{prefix}.{first}", f"{prefix}.{last}")
    stored = f"model.{prefix}" if name == LLAMA else prefix
    error = relative_error(attend("--checkpoint", folder, "--prefix", stored, *flags, input=x), expected)
    check(f"{name}, {x.shape[1]} tokens", error < 1e-4, f"{error:.1e}")


def measure_caches(name):
    """The error of each storage type in every layer's attention, against float64 on the same Q, K and V."""
    folder, seen = download(name), []
    model = hf.AutoModel.from_pretrained(folder, dtype=torch.float32)
    for layer in model.layers:
        for part in "q_proj", "k_proj", "v_proj":
            layer.self_attn.get_submodule(part).register_forward_hook(lambda _, args, out: seen.append(out))
    ids = hf.AutoTokenizer.from_pretrained(folder)(PARAGRAPH, return_tensors="pt").input_ids
    model(ids)
    turns = model.rotary_emb(seen[0], torch.arange(ids.shape[1])[None])
    heads = [x.unflatten(-1, (-1, model.config.head_dim)).transpose(1, 2) for x in seen]
    q, k, v = (torch.cat(heads[i::3]) for i in range(3))  # The layers are the batch.
    q, k = apply_rotary_pos_emb(q, k, *turns)
    exact = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True, enable_gqa=True
    )
    for storage, limit in {"float": 1e-5, "half": 5e-3, "bfloat16": 5e-2, "int8": 2e-2}.items():
        out = attend("--causal", "--cache", storage, q=q.numpy(), k=k.numpy(), v=v.numpy())
        errors = sorted(relative_error(found, expected) for found, expected in zip(out, exact.numpy(), strict=True))
        check(
            f"{name}, a cache of {storage}",
            errors[-1] < limit and errors[len(errors) // 2] <= 1.2e-2,
            f"median layer {errors[len(errors) // 2]:.1e}, worst {errors[-1]:.1e}",
        )


torch.set_grad_enabled(False)
check_layer(GPT2, "h.0.attn", "c_attn", "c_proj")
check_layer(BERT, "encoder.layer.0.attention", "self.query", "output.dense")
check_layer(LLAMA, "layers.0.self_attn", "q_proj", "o_proj")
measure_caches(LLAMA)
finish()
