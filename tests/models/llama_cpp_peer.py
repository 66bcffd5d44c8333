"""llama.cpp on a Llama from Hugging Face, given token ids. As a program, it times one run in a process of its own."""

import json
import sys
import time
from pathlib import Path

import llama_cpp as llama
import numpy as np

QUIET = llama.llama_log_callback(lambda *_: None)
llama.llama_log_set(QUIET, None)
llama.llama_backend_init()


def convert(folder, target):
    """Writes float.gguf, with Q and K in the order of llama.cpp's converter."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target / "float.gguf", "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, x in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            x = x.view(count, 2, -1, x.shape[1]).transpose(1, 2).reshape(x.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), x.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(target, kind):
    """Has llama.cpp make a file such as Q4_K_M.gguf from float.gguf."""
    settings = llama.llama_model_quantize_default_params()
    settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    assert llama.llama_model_quantize(bytes(target / "float.gguf"), bytes(target / f"{kind}.gguf"), settings) == 0
    return target / f"{kind}.gguf"


class Model:
    def __init__(self, path, threads, positions, flash, exact=False):
        """Unless it is `exact`, its cache is half."""
        loading = llama.llama_model_default_params()
        loading.load_mode = llama.LLAMA_LOAD_MODE_NONE  # A mapped file would stay in memory beside the repacked copy.
        model = llama.llama_model_load_from_file(bytes(path), loading)
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = positions, threads, threads
        settings.flash_attn_type = int(flash)
        if exact:
            settings.type_k = settings.type_v = llama.GGML_TYPE_F32
        self.context = llama.llama_init_from_model(model, settings)
        self.words = llama.llama_model_get_vocab(model)
        self.vocabulary = llama.llama_vocab_n_tokens(self.words)
        self.batch = llama.llama_batch_init(positions, 0, 1)

    def logits(self, ids, first, wanted=1):
        """Reads tokens from position `first` on, and gives the logits after the last so many."""
        if first == 0:
            llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.seq_id[i][0] = token, first + i, 1, 0
            batch.logits[i] = i >= len(ids) - wanted
        assert llama.llama_decode(self.context, batch) == 0
        return np.ctypeslib.as_array(llama.llama_get_logits(self.context), (wanted, self.vocabulary))

    def perplexity(self, ids, window):
        """Over the same windows as heed-generate."""
        total = 0.0
        for first in range(0, len(ids) - 1, window):
            targets = ids[first + 1 :][:window]
            logits = self.logits(ids[first:][: len(targets)], 0, len(targets))
            logits = logits - logits.max(1, keepdims=True)
            total += float((np.log(np.exp(logits).sum(1)) - logits[range(len(targets)), targets]).sum())
        return float(np.exp(total / (len(ids) - 1)))


def resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def time_one_run(path, threads, flash, ids, steps):
    """After a warm-up. The memory leaves out what Python and the libraries held before."""
    before = resident_bytes("VmRSS")
    model = Model(Path(path), threads, len(ids) + steps, flash)
    model.logits(ids, 0)
    start = time.perf_counter()
    token = model.logits(ids, 0).argmax()
    middle = time.perf_counter()
    for step in range(steps):
        token = model.logits([token], len(ids) + step).argmax()
    return [middle - start, time.perf_counter() - middle, resident_bytes("VmHWM") - before]


if __name__ == "__main__":
    print(json.dumps(time_one_run(*json.loads(sys.argv[1]))))
