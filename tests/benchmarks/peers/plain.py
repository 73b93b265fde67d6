"""The paper's job as anyone would write it in torch. The peers' sites train with this too.

Run as a script, it is the plain single-process loop: `python plain.py FOLDER`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

ROUNDS, EPOCHS, BATCH = 5, 20, 24


class Net(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        hidden = [nn.Linear(10, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 2))

    def forward(self, x):
        return self.layers(x)


def load(folder, site):
    rows = np.load(Path(folder) / f"{site}.npz")
    return torch.from_numpy(rows["x"]), torch.from_numpy(rows["y"])


def train(model, x, y, epochs, fused=False):
    """Scores the received model, then trains it with Balanced-MixUp."""
    with torch.no_grad():
        loss = nn.functional.cross_entropy(
            model(x if epochs else x[:BATCH]), y if epochs else y[:BATCH]
        ).item()
    if not epochs:
        return loss
    optimizer = torch.optim.Adam(model.parameters(), lr=0.034, fused=fused)
    balance, targets = (1 / torch.bincount(y))[y], nn.functional.one_hot(y, 2).float()
    for _ in range(epochs):
        first, second = torch.randperm(len(y)), torch.multinomial(balance, len(y), True)
        share = torch.rand(len(y), 1) ** (1 / 0.3)
        mixed = (share * part[first] + (1 - share) * part[second] for part in (x, targets))
        for batch, target in zip(*(part.split(BATCH) for part in mixed), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), target).backward()
            optimizer.step()
    return loss


def note_round(folder, site):
    """A peer's round time is read from when its first site got each task."""
    if site == "site-1":
        with (Path(folder) / "rounds.log").open("a") as log:
            log.write(f"{time.time()}\n")


def loop(folder):
    sites = [load(folder, path.stem) for path in sorted(Path(folder).glob("*.npz"))]
    model, rows = Net(), sum(len(y) for _, y in sites)
    torch.optim.Adam(model.parameters())  # its first use imports much of torch
    start, state = time.perf_counter(), Net().state_dict()
    for _ in range(ROUNDS):
        average = dict.fromkeys(state, 0)
        for x, y in sites:
            model.load_state_dict(state)
            train(model, x, y, EPOCHS)
            average = {k: average[k] + len(y) / rows * v for k, v in model.state_dict().items()}
        state = average
    return time.perf_counter() - start


torch.set_num_threads(1)  # the fastest setting for so small a model
torch.set_flush_denormal(True)
if __name__ == "__main__":
    print(loop(sys.argv[1]))
