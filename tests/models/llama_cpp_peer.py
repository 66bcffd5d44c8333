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
    """Writes float.gguf, with Q and K in the order of llama.cpp's converter, and has it make q8.gguf and q4.gguf."""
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
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, x in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            x = x.view(count, 2, -1, x.shape[1]).transpose(1, 2).reshape(x.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), x.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for name, kind in ("q8", llama.LLAMA_FTYPE_MOSTLY_Q8_0), ("q4", llama.LLAMA_FTYPE_MOSTLY_Q4_0):
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = kind
        assert llama.llama_model_quantize(bytes(target / "float.gguf"), bytes(target / f"{name}.gguf"), settings) == 0


class Model:
    def __init__(self, path, threads, positions, flash):
        loading = llama.llama_model_default_params()
        loading.load_mode = llama.LLAMA_LOAD_MODE_NONE  # A mapped file would stay in memory beside the repacked copy.
        model = llama.llama_model_load_from_file(bytes(path), loading)
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = positions, threads, threads
        settings.flash_attn_type = int(flash)
        self.context = llama.llama_init_from_model(model, settings)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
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
