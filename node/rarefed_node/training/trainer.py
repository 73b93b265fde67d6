"""One round of local training, on either engine."""

import os
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pickle import UnpicklingError
from typing import Protocol, assert_never

import numpy as np

from rarefed_node.site_file import EngineName, SiteFile
from rarefed_node.training import batches, blas
from rarefed_shared import extras
from rarefed_shared.arrays import Floats
from rarefed_shared.balanced_mixup import Pool
from rarefed_shared.errors import InputError
from rarefed_shared.model.network import Network
from rarefed_shared.model.slots import Slots
from rarefed_shared.training import Settings

_THREADED_STEP = 20_000_000  # multiply-adds in a batch, from which more threads pay
_BLOCK_WORK = 5_000_000_000  # multiply-adds between two looks at the stop flag


class Engine(Protocol):
    def run(self, block: batches.Block) -> float:
        """Takes a step on each batch, and returns the sum of their losses."""

    def weights(self) -> Floats: ...


class StoppedError(Exception):
    """The task was withdrawn, or the node is stopping."""


def _is_large(network: Network, settings: Settings) -> bool:
    return network.size * settings.batch_size >= _THREADED_STEP


@dataclass
class Trainer:
    device: str = "cpu"
    engine: EngineName = "fused"
    threads: int = 1
    stop: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def for_site(cls, site: SiteFile) -> Trainer:
        engine = site.engine or ("fused" if site.device == "cpu" else "torch")
        return cls(site.device, engine, min(site.policy.max_threads, os.cpu_count() or 1))

    def start_engine(self, network: Network, weights: Floats, settings: Settings) -> Engine:
        match self.engine:
            case "fused":
                from rarefed_node.training.fused import FusedEngine

                return FusedEngine(network, weights, settings)
            case "torch":
                extras.require("torch", "The torch engine", "torch")
                from rarefed_node.training.reference import TorchEngine

                threads = self.threads if _is_large(network, settings) else 1
                return TorchEngine(network, weights, settings, self.device, threads)
            case _:
                assert_never(self.engine)

    def train(
        self,
        network: Network,
        weights: Floats,
        settings: Settings,
        inputs: Floats | Slots,
        pool: Pool,
        seed: int,
        rounds: int = 1,
    ) -> tuple[Floats, float]:
        """The trained weights and the mean loss. Adam starts afresh, as it does in each round.
        Only the fused engine takes slots."""
        steps, work = rounds * settings.steps(len(pool.rows)), network.size * settings.batch_size
        engine, loss = self.start_engine(network, weights, settings), 0.0
        random = np.random.default_rng(seed)
        threaded = self.threads > 1 and _is_large(network, settings)
        with blas.libraries().limit(limits=self.threads) if threaded else nullcontext():
            for block in batches.blocks(inputs, pool, settings, steps, random, _BLOCK_WORK // work):
                if self.stop.is_set():
                    raise StoppedError
                loss += engine.run(block)
        trained = engine.weights()
        if not (np.isfinite(loss) and np.isfinite(trained).all()):
            raise InputError(
                "training diverged to values that are not finite. Lower learning_rate."
            )
        return trained, max(loss / steps, 0)

    def warm_up(self) -> None:
        """Compiles the engine or loads it from the disk cache, and proves that the device works."""
        blas.libraries()
        network, settings = Network((2, 2, 2)), Settings(local_steps=1, batch_size=2)
        pool = Pool(np.arange(2), np.arange(2), 2)
        rows = np.eye(2, dtype=np.float32)
        step = partial(self.train, network, network.initial(0), settings, rows, pool, 0)
        try:
            step()
        except EOFError, UnpicklingError:  # as when a power cut has left the cache's files short
            from rarefed_node.training import fused

            fused.forget_compiled()
            step()
        except (RuntimeError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"The device {self.device} cannot be used: {cause}") from None
