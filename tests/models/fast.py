"""In every layer of real models, `fast` must err no more than exact attention on Q, K and V stored as half."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers as hf
from common import BERT, GPT2, LLAMA, attend, check, download, finish, relative_error
from torch.nn.functional import scaled_dot_product_attention as sdpa

TEXT = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def activations(name, tokens):
    """Q, K and V, with the layers as the batch."""
    folder = download(name)
    model = hf.AutoModel.from_pretrained(folder, attn_implementation="sdpa", dtype=torch.float32)
    ids = hf.AutoTokenizer.from_pretrained(folder)(
        TEXT, return_tensors="pt", truncation=True, max_length=tokens
    ).input_ids
    with patch("torch.nn.functional.scaled_dot_product_attention", wraps=sdpa) as spy:
        model(ids)
    return [torch.cat([call.args[i] for call in spy.call_args_list]) for i in range(3)]


torch.set_grad_enabled(False)
for name, causal, longest in (LLAMA, True, 1024), (GPT2, True, 1024), (BERT, False, 512):
    for tokens in 128, longest:
        q, k, v = activations(name, tokens)
        exact, half = (
            sdpa(*(x.to(kind).double() for x in (q, k, v)), is_causal=causal, enable_gqa=True).numpy()
            for kind in (torch.float32, torch.float16)
        )
        fast = attend("--precision", "fast", *["--causal"] * causal, q=q.numpy(), k=k.numpy(), v=v.numpy())
        ours, theirs = (np.array(list(map(relative_error, found, exact))) for found in (fast, half))
        ratios = ours / theirs
        check(
            f"{name}, {q.shape[2]} tokens, {len(ratios)} layers",
            ratios.max() < 1,
            f"{ours.min():.1e} to {ours.max():.1e}, which is {ratios.min():.2f} to {ratios.max():.2f} of half's error",
        )
finish()
