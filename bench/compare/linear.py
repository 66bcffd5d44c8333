"""./run linear: the gated delta rule beside ONNX Runtime's, for 16 heads of 128 x 128."""

import re

import numpy as np

from . import onnx_peer
from .bridge import Heed
from .flags import race_parser
from .race import Row, race
from .workload import Array, aligned

HEADS, FEATURES, TOKENS = 16, 128, (1, 64, 512, 4096)


def by_definition(q: Array, k: Array, v: Array, log_decay: Array, beta: Array) -> Array:
    state, out = np.zeros((HEADS, FEATURES, FEATURES)), np.zeros(v.shape)
    for t in range(len(q)):
        state *= np.exp(log_decay[t])[:, :, None]
        state += k[t, :, :, None] * (beta[t, :, :, None] * (v[t, :, None] - k[t, :, None] @ state))
        out[t] = (q[t, :, None] @ state)[:, 0] / np.sqrt(FEATURES)
    return out.ravel()


def race_rule(heed: Heed, row: Row, tokens: int, decays: int, rounds: int) -> None:
    """Both update a state in place. The answers are checked on the first call, when that is zeros."""
    draw = np.random.default_rng(0)
    q, k, v = draw.normal(size=(3, tokens, HEADS, FEATURES))
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    log_decay, beta = -0.1 * draw.random((tokens, HEADS, decays)), draw.random((tokens, HEADS, 1))
    inputs = [aligned(x.reshape(1, tokens, -1).astype(np.float32)) for x in (q, k, v, log_decay, beta)]
    state, their_state = (aligned(np.zeros((1, HEADS, FEATURES, FEATURES), np.float32)) for _ in range(2))
    out, their_out = (aligned(np.zeros_like(inputs[2])) for _ in range(2))
    ours = heed.with_sizes("heed_gated_delta", [*inputs, state, out], [tokens, HEADS, FEATURES, decays])
    theirs = onnx_peer.operator(
        row.threads,
        "LinearAttention",
        [*inputs[:3], their_state, *inputs[3:]],
        [their_out, their_state],
        their_out.ravel,
        q_num_heads=HEADS,
        kv_num_heads=HEADS,
        update_rule="gated_delta",
    )
    race(row, [ours, theirs], by_definition(q, k, v, log_decay, beta), rounds, lambda: 0)


def main() -> None:
    flags = race_parser(
        "linear", "Times the gated delta rule beside ONNX Runtime's.", "run only the rows that match"
    ).parse_args()
    for threads in flags.threads:
        for decays in 1, FEATURES:
            times = {}
            for tokens in TOKENS:
                row = Row(f"{tokens} tokens, decay by {'head' if decays == 1 else 'feature'}", threads)
                if re.search(flags.only, row.name):
                    race_rule(Heed(flags.build, threads), row, tokens, decays, flags.rounds)
                    times[tokens] = row.seconds["heed"]
            times.pop(1, None)
            if len(times) > 1:
                exponent = np.polyfit(np.log(list(times)), np.log(list(times.values())), 1)[0]
                print(f"heed's exponent in tokens, from {min(times)}: {exponent:.2f}")


if __name__ == "__main__":
    main()
