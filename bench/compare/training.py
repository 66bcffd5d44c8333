"""./run training: a step of an nn.TransformerEncoder, forward, backward and AdamW, beside PyTorch's."""

import copy
import ctypes
import re
import tempfile

import torch
from safetensors.torch import save_file
from torch import nn

from . import torch_peer
from .bridge import Heed, Pointer, indices, pointers
from .flags import race_parser
from .race import Row, race
from .workload import Contender

MODELS = (4, 4, 32, 64, 128), (1, 12, 8, 128, 768)  # layers, heads, batch, tokens, width


def torch_step(start: nn.Module, x: torch.Tensor, target: torch.Tensor, compiled: bool) -> Contender:
    model = copy.deepcopy(start)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(model(rows), target)

    measure = torch.compile(loss) if compiled else loss
    gradient = [x]

    def step() -> None:
        rows = x.detach().requires_grad_()
        optimiser.zero_grad()
        with torch.enable_grad():
            measure(rows).backward()
        optimiser.step()
        gradient[0] = rows.grad

    return Contender("PyTorch", "compiled" if compiled else "", step, torch_peer.contender("", lambda: gradient).result)


def race_model(heed: Heed, row: Row, sizes: tuple[int, ...], rounds: int) -> None:
    layers, heads, batch, tokens, width = sizes
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout=0, activation="gelu", batch_first=True)
    model = nn.TransformerEncoder(layer, layers)
    x, target, dx = (torch.randn(batch, tokens, width) for _ in range(3))
    arrays = [t.numpy() for t in (x, target, dx)]
    with tempfile.TemporaryDirectory() as folder:
        save_file(model.state_dict(), f"{folder}/model.safetensors")
        make = heed.call("heed_encoder_step", Pointer, ctypes.c_char_p, Pointer, Pointer)
        ours = heed.contender(make(folder.encode(), pointers(*arrays), indices(list(sizes))), arrays)
    first = torch_step(model, x, target, compiled=False)
    first.run()
    peers = [torch_step(model, x, target, compiled) for compiled in (False, True)]
    race(row, [ours, *peers], first.result(), rounds, lambda: 0)


def main() -> None:
    flags = race_parser(
        "training", "Times a training step beside PyTorch's.", "run only the rows that match"
    ).parse_args()
    for threads in flags.threads:
        torch.set_num_threads(threads)
        for sizes in MODELS:
            row = Row(f"{sizes[0]} of width {sizes[4]} on {list(sizes[2:4])}", threads)
            if re.search(flags.only, row.name):
                race_model(Heed(flags.build, threads), row, sizes, flags.rounds)


if __name__ == "__main__":
    main()
