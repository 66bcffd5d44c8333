"""./run training: a step of an nn.TransformerEncoder, forward, backward and AdamW, beside PyTorch's."""

import copy
import re
import statistics
import tempfile

import torch
from safetensors.torch import save_file
from torch import nn

from . import torch_peer
from .bridge import Heed
from .flags import race_parser
from .layers import SHAPES, LayerShape
from .race import Row, race
from .workload import FAST, Contender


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


def race_model(heed: Heed, row: Row, layers: int, shape: LayerShape, rounds: int) -> Row:
    model = nn.TransformerEncoder(shape.module(), layers)
    x, target, dx = (torch.randn(shape.batch, shape.tokens, shape.width) for _ in range(3))
    arrays = [t.numpy() for t in (x, target, dx)]
    with tempfile.TemporaryDirectory() as folder:
        save_file(model.state_dict(), f"{folder}/model.safetensors")
        sizes = [layers, shape.heads, *x.shape]
        ours = [heed.from_file("heed_encoder_step", folder, arrays, sizes, name) for name in ("heed", FAST)]
    first = torch_step(model, x, target, compiled=False)
    first.run()
    peers = [torch_step(model, x, target, compiled) for compiled in (False, True)]
    return race(row, [*ours, *peers], first.result(), rounds, lambda: 0)


def main() -> None:
    flags = race_parser(
        "training", "Times a training step beside PyTorch's.", "run only the rows that match"
    ).parse_args()
    for threads in flags.threads:
        torch.set_num_threads(threads)
        heed, rows = Heed(flags.build, threads), []
        for shape in SHAPES:
            layers = max(512 // shape.width, 1)
            row = Row(f"{layers} of {shape}", threads)
            if re.search(flags.only, row.name):
                rows.append(race_model(heed, row, layers, shape, flags.rounds))
        if rows:
            ratio, gain = (statistics.geometric_mean(map(of, rows)) for of in (Row.ratio, Row.gain))
            print(f"x{threads}, geometric means: float is {ratio:.2f} times PyTorch, and fast {gain:.2f} times float")


if __name__ == "__main__":
    main()
