"""Every loader, on every module of a tiny model of each causal and masked type: each must match, or refuse."""

import collections
import re
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers as hf
from common import check, finish, relative_error, run
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

sys.path.append(str(Path(__file__).parents[1] / "fixtures"))
from tiny import record_modules, some_ids, tiny_model

WHOLE = {
    hf.AutoModelForCausalLM: "llama mistral qwen2 qwen3 qwen3_5 qwen3_5_text "
    "gemma gemma2 gemma3 gemma3_text phi3 smollm3 granite gpt2 gpt_neox",
    hf.AutoModelForMaskedLM: "bert roberta distilbert",
}
TYPES = {
    hf.AutoModelForCausalLM: modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    hf.AutoModelForMaskedLM: modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
}
ids = some_ids()
counts = collections.Counter()


def expected_of(loader, prefix, model, seen):
    """What a loader's module should give for the input that it was given."""
    if loader == "attention" and f"{prefix}.output.dense" in seen:  # BERT's module goes on to a residual and a norm.
        return seen[f"{prefix}.output.dense"][1]
    if loader == "linear" and type(model.get_submodule(prefix)) not in (torch.nn.Linear, Conv1D):
        return None  # Its weight is read as it is stored, which is all that load_linear promises.
    if loader == "feed_forward":  # Some families keep these projections in the layer itself.
        for up, down in ("intermediate.dense", "output.dense"), ("fc1", "fc2"):
            if f"{prefix}.{up}" in seen:
                layer = model.get_submodule(prefix)
                hidden = (
                    layer.intermediate(seen[prefix][0])
                    if up != "fc1"
                    else layer.activation_fn(layer.fc1(seen[prefix][0]))
                )
                return layer.get_submodule(down)(hidden)
    return seen[prefix][1]


def refuse_all(name, auto, folder):
    """For a type that does not run at these sizes: its usual config.json, and stunted tensors of its names."""
    try:
        config = hf.CONFIG_MAPPING[name]()
        with torch.device("meta"):
            model = auto.from_config(config)
        config.save_pretrained(folder)
    except Exception:
        counts["types that transformers cannot build from their defaults"] += 1
        return
    early = {key: x for key, x in model.state_dict().items() if not re.search(r"\.([2-9]|\d\d+)\.", key)}
    save_file({key: torch.ones([min(n, 8) for n in x.shape]) for key, x in early.items()}, folder / "model.safetensors")
    prefixes = {".".join(key.split(".")[:n]) for key in early for n in range(1, key.count(".") + 1)}
    save_file({prefix: torch.ones(1, 2, 8) for prefix in prefixes} | {"ids": ids}, folder / "inputs.st")
    run("try_loaders", folder, folder / "inputs.st", folder / "results.st")
    taken = [key for key in load_file(folder / "results.st") if not key.startswith("linear")]
    counts["types that were only checked to be refused"] += 1
    if taken or name in WHOLE[auto].split():
        check(name, False, f"it did not run in transformers, and heed took {taken}")


def try_loaders(name, auto, folder):
    try:
        model = tiny_model(name, auto)
        seen, result = record_modules(model, lambda: model(input_ids=ids, output_hidden_states=True))
        model.save_pretrained(folder)
    except Exception:
        return refuse_all(name, auto, folder)
    inputs = {
        prefix: x if x.dim() == 3 else x.reshape(1, -1, x.shape[-1]) for prefix, (x, _) in seen.items() if x.numel()
    }
    save_file({key: x.float().contiguous().clone() for key, x in inputs.items()} | {"ids": ids}, folder / "inputs.st")
    run("try_loaders", folder, folder / "inputs.st", folder / "results.st")
    errors = {}
    for key, found in load_file(folder / "results.st").items():
        loader, _, prefix = key.partition(":")
        if loader == "encoder":
            wanted = result.hidden_states[-1]
        elif loader in ("decoder", "cached"):
            wanted = result.logits
        elif (wanted := expected_of(loader, prefix, model, seen)) is None:
            continue
        same_size = found.numel() == wanted.numel()
        errors[key] = (
            relative_error(found.flatten().numpy(), wanted.flatten().numpy())
            if same_size and wanted.any()
            else float(not same_size)
        )
        counts[f"modules from {loader}"] += 1
    counts["types that ran in transformers"] += 1
    loaders = sorted({re.sub(":.*", "", key) for key in errors} - {"linear"})
    wrong = {key: error for key, error in errors.items() if not error < 1e-4}
    needed = {"decoder", "cached"} if auto is hf.AutoModelForCausalLM else {"encoder"}
    missing = needed - set(loaders) if name in WHOLE[auto].split() else set()
    counts["types that all but load_linear refuse"] += not loaders
    if loaders or wrong or missing:
        check(
            name, not wrong and not missing, wrong or missing or f"{max(errors.values()):.1e} from {', '.join(loaders)}"
        )


torch.set_grad_enabled(False)
warnings.simplefilter("ignore")
hf.logging.set_verbosity(hf.logging.CRITICAL)
for auto, names in TYPES.items():
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try_loaders(name, auto, Path(folder))
print(*(f"{count} {what}" for what, count in sorted(counts.items())), sep="\n")
finish()
