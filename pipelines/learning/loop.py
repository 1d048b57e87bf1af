"""The training loop for segmentation networks: masked loss, checkpoints and progress."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from pipelines.contract import InputError
from pipelines.imaging.device import best_device, best_precision
from pipelines.models import DEMO_KEY, WEIGHTS, Model, ModelDestination

CHECKPOINT_SECONDS = 60
WARM_UP_SHARE = 0.02

Progress = Callable[[int, float], None]
"""Called with the number of steps done and the latest loss."""
StartStage = Callable[[str, int], Progress]
"""Called with a stage's name and its number of steps."""


@dataclass(frozen=True)
class Regime:
    """An `eased` run warms its learning rate up, lets it decay, and clips its gradients."""

    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    dice_weight: float = 1
    eased: bool = True
    least_warm_up_steps: int = 1

    def rate_at(self, step: int, steps: int) -> float:
        warm_up = min((step + 1) / max(WARM_UP_SHARE * steps, self.least_warm_up_steps), 1)
        decay = (1 + math.cos(math.pi * step / steps)) / 2
        return self.learning_rate * (warm_up * decay if self.eased else 1)


@dataclass(frozen=True)
class Batch:
    """Tensors of shape (sample, channel, ...). `known` is 0 where a target must not be scored."""

    inputs: Sequence[Tensor]
    targets: Tensor
    known: Tensor
    dice_by_sample: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """`recipe` describes the cases and settings, so that only the same run is resumed."""

    path: Path
    recipe: str

    def save(self, network: nn.Module, optimiser: torch.optim.Optimizer, step: int) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        partial = self.path.with_suffix(".partial")
        packed = {name: value.contiguous() for name, value in tensors.items()}
        save_file(packed, partial, {"recipe": self.recipe, "step": str(step)})
        partial.replace(self.path)

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> int:
        """Load the saved state, if there is one, and return the number of steps done."""
        if not self.path.exists():
            return 0
        with safe_open(self.path, "pt") as stored:
            metadata = stored.metadata()
        if metadata["recipe"] != self.recipe:
            raise InputError(
                f"{self.path.parent} holds a run with other cases or settings. Repeat that run's "
                "command to resume it, or choose another folder."
            )
        weights = {}
        state = optimiser.state_dict()
        for key, value in load_file(self.path).items():
            match key.split("/"):
                case ["network", name]:
                    weights[name] = value
                case ["optimiser", index, name]:
                    state["state"].setdefault(int(index), {})[name] = value
        network.load_state_dict(weights)
        optimiser.load_state_dict(state)
        return int(metadata["step"])


def recipe_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def save_weights(network: nn.Module, destination: ModelDestination) -> None:
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    save_file(
        weights, destination.folder / WEIGHTS, {DEMO_KEY: "yes"} if destination.is_demo else None
    )


def load_weights(network: nn.Module, model: Model) -> None:
    weights = load_file(model.verified_weights())
    if not all(each.isfinite().all() for each in weights.values()):
        raise InputError(f"Some weights of {model.card.name} are not finite numbers.")
    network.load_state_dict(weights)


def masked_loss(logits: Tensor, targets: Tensor, known: Tensor, dice_weight: float) -> Tensor:
    """Cross-entropy plus soft Dice over the batch. A structure nobody drew teaches nothing."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, known)
    predicted, targets = logits.sigmoid() * known, targets * known
    axes = [0, *range(2, logits.ndim)]
    # Squared terms make the loss least where the prediction equals a partial-volume target.
    overlap = 2 * (predicted * targets).sum(axes) + 1
    total = (predicted.square() + targets.square()).sum(axes) + 1
    return 5 * entropy + dice_weight * (1 - overlap / total).mean()


@dataclass(frozen=True)
class Draws(Dataset[Batch]):
    draw_batch: Callable[[np.random.Generator], Batch]

    def __getitem__(self, step: int) -> Batch:
        return self.draw_batch(np.random.default_rng(step))


def batches_for(
    device: torch.device, draw_batch: Callable[[np.random.Generator], Batch], steps: range
) -> Iterable[Batch]:
    """A GPU learns from a batch faster than a core draws one, so all the cores draw for it."""
    draws = Draws(draw_batch)
    if device.type == "cpu":
        return (draws[step] for step in steps)
    workers = torch.get_num_threads() - 1
    return DataLoader(draws, None, sampler=steps, num_workers=workers)


def fit(
    network: nn.Module,
    draw_batch: Callable[[np.random.Generator], Batch],
    steps: int,
    checkpoint: Checkpoint,
    progress: Progress,
    regime: Regime,
) -> None:
    """Train in place. Each step seeds its own batch, so a resumed run equals an unbroken one."""
    device = best_device()
    network.to(device).train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=regime.weight_decay)
    done = checkpoint.restore(network, optimiser)
    saved_at = time.monotonic()
    left = range(done, steps)
    for step, batch in zip(left, batches_for(device, draw_batch, left), strict=True):
        optimiser.param_groups[0]["lr"] = regime.rate_at(step, steps)
        with best_precision(device):
            logits = network(*(each.to(device) for each in batch.inputs))
        scored = [logits, batch.targets, batch.known]
        if batch.dice_by_sample:
            scored = [each.transpose(0, 1) for each in scored]
        logits, targets, known = (each.to(device).float().contiguous() for each in scored)
        loss = masked_loss(logits, targets, known, regime.dice_weight)
        optimiser.zero_grad()
        loss.backward()
        if regime.eased:
            nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        if step + 1 == steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            checkpoint.save(network, optimiser, step + 1)
            saved_at = time.monotonic()
        progress(step + 1, loss.item())
    network.eval()
