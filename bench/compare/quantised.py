"""./run quantised: Linear<Q8> and Linear<Q4> beside ONNX Runtime and ggml at the same bits."""

import re
import statistics

import numpy as np

from . import ggml_peer, onnx_peer
from .bridge import Heed
from .flags import race_parser
from .race import Row, race
from .workload import aligned

# Rows, inputs and outputs. The three sizes of weights fit in L2 or nearly, in L3, and in neither.
SHAPES = [
    *((rows, *sizes) for sizes in ((576, 1536), (2048, 2048)) for rows in (1, 2, 5, 16, 64, 256, 1024)),
    *((rows, 4096, 28672) for rows in (1, 5, 16)),
]
ALLOWED_ERROR = {8: 0.02, 4: 0.12}  # Rounding normal weights costs about 0.005 and 0.09.


def race_product(heed: Heed, row: Row, bits: int, shape: tuple[int, int, int], rounds: int) -> Row:
    """Each library rounds the same weights in its own way, and its error is against their product in float."""
    rows, inputs, outputs = shape
    random = np.random.default_rng(0)
    x, weight = (aligned(random.standard_normal((count, inputs), np.float32)) for count in (rows, outputs))
    out = aligned(np.zeros((rows, outputs), np.float32))
    entrants = [
        heed.with_sizes("heed_quantised", [x, weight, out], [*shape, bits]),
        *onnx_peer.quantised(row.threads, x, weight, bits),
        *ggml_peer.quantised(row.threads, x, weight, bits),
    ]
    return race(row, entrants, x @ weight.T, rounds, lambda: 0, lambda _: ALLOWED_ERROR[bits])


def error_ratio(row: Row) -> float:
    return row.errors["heed"] / min(error for library, error in row.errors.items() if library != "heed")


def main() -> None:
    parser = race_parser("quantised", "Times Q8 and Q4 beside ONNX Runtime and ggml.", "run only the rows that match")
    flags = parser.parse_args()
    for threads in flags.threads:
        heed = Heed(flags.build, threads)
        for bits in 8, 4:
            named = {f"Q{bits} {' x '.join(map(str, shape))}": shape for shape in SHAPES}
            wanted = filter(re.compile(flags.only).search, named)
            rows = [race_product(heed, Row(name, threads), bits, named[name], flags.rounds) for name in wanted]
            if rows:
                ratios, errors = [row.ratio() for row in rows], [error_ratio(row) for row in rows]
                print(
                    f"Q{bits} x{threads}: geometric mean {statistics.geometric_mean(ratios):.2f}, "
                    f"least {min(ratios):.2f}; error {min(errors):.2f} to {max(errors):.2f} of the better peer's"
                )


if __name__ == "__main__":
    main()
