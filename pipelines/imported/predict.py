"""Run an imported model on a scan, and give each organ's mask as the model drew it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import SimpleITK as sitk
import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import Tensor, nn

from pipelines.contract import InputError
from pipelines.imaging.device import best_device, best_precision
from pipelines.imaging.geometry import Bools, nothing_on
from pipelines.imported import stages
from pipelines.imported.grids import View, reach_of, resample
from pipelines.imported.networks import rai
from pipelines.imported.networks.onnx_network import OnnxNetwork
from pipelines.imported.networks.unet import UNet
from pipelines.imported.recipe import Organ, Recipe, UNetPlan, first_fault
from pipelines.imported.subject import Subject
from pipelines.imported.tiles import Blend, blend, lay
from pipelines.models import CARD, Model
from pipelines.progress import progress


class Predictor:
    def __init__(self, model: Model) -> None:
        try:
            self.recipe = Recipe.model_validate(model.card.preprocessing)
        except ValidationError as error:
            raise InputError(f"{model.folder / CARD} is wrong: {first_fault(error)}.") from error
        if tuple(organ.name for organ in self.recipe.organs) != model.card.structures:
            raise InputError(f"{model.folder / CARD} is wrong: its structures are not its organs.")
        # The file is mapped, not read: the networks use its pages as they are.
        self.networks = networks_of(self.recipe, load_file(model.verified_weights()))

    def predict(self, subject: Subject) -> Iterator[tuple[Organ, sitk.Image]]:
        """Each mask is a crop of the scan."""
        recipe, device = self.recipe, best_device()
        self.networks.to(device)
        scan = subject.turned(recipe.axes, recipe.crops_zeros)
        view = View(scan, recipe, device)
        wanted = (
            np.ones(scan.hu.shape, bool)
            if recipe.thorough
            else scan.to_search(organ.zone_mm for organ in recipe.organs)
        )
        early, late = view.ways_back()
        if recipe.network.type == "raicontours":
            late = view.outward
            found = stages.in_stages(view, wanted, recipe, partial(self.ask, self.networks[0]))
        elif tiles := lay(view.shape, (1, *recipe.patch)[-3:], recipe.step, wanted):
            found = blend((self.answer(view.tile(tile.box)) for tile in tiles), tiles, early)
        else:
            found = None
        if found is None:
            return ((organ, nothing_on(subject.head.ct)) for organ in recipe.organs)
        box, back = reach_of(found.box, late)
        return ((organ, view.on_scan(mask, box)) for organ, mask in self.masks(found, back))

    def ask(self, network: nn.Module, tile: Tensor, **options: object) -> Tensor:
        precision = nullcontext() if self.recipe.thorough else best_precision(tile.device)
        with torch.no_grad(), precision:
            answer: Tensor = network(tile[None], **options)
        progress()
        return answer[0].float()

    def answer(self, tile: Tensor) -> Tensor:
        """The mean over the folds and, if it is to be thorough, over the mirror images."""
        recipe = self.recipe
        axes = [1 + axis for axis in recipe.mirror_axes] if recipe.thorough else []
        flips = [each for n in range(len(axes) + 1) for each in itertools.combinations(axes, n)]
        given = tile.view(1, *recipe.patch)
        total = None
        for network, flip in itertools.product(self.networks, flips):
            answer = (
                self.ask(network, given.flip(flip)).flip(flip) if flip else self.ask(network, given)
            )
            total = answer if total is None else total.add_(answer)
            del answer  # or it would take memory while the next is computed
        assert total is not None
        return total.div_(len(flips) * len(self.networks)).reshape(-1, *tile.shape[1:])

    def masks(self, found: Blend, back: Sequence[Tensor]) -> Iterator[tuple[Organ, Bools]]:
        """One channel at a time is brought onto the scan's voxels."""
        recipe = self.recipe
        if recipe.threshold is None or recipe.regions:
            labels = self.labels(resample(channel, back) for channel in found.values).cpu().numpy()
            for organ in recipe.organs:
                yield organ, np.logical_or.reduce([labels == n for n in organ.labels])
            return
        for organ in recipe.organs:
            parts = [resample(found.values[n], back) > recipe.threshold for n in organ.labels]
            yield organ, np.logical_or.reduce([part.cpu().numpy() for part in parts])

    def labels(self, channels: Iterator[Tensor]) -> Tensor:
        best = next(channels)
        labels = torch.zeros_like(best, dtype=torch.uint8)
        if (threshold := self.recipe.threshold) is not None:
            for label, values in zip(
                self.recipe.regions, itertools.chain([best], channels), strict=True
            ):
                labels.masked_fill_(values > threshold, label)
            return labels
        for label, values in enumerate(channels, 1):
            labels.masked_fill_(values > best, label)
            torch.maximum(best, values, out=best)
        return labels


def networks_of(recipe: Recipe, weights: Mapping[str, Tensor]) -> nn.ModuleList:
    if recipe.network.type == "onnx":
        return nn.ModuleList([OnnxNetwork(weights["onnx"].numpy().tobytes(), recipe)])
    networks = empty_networks(recipe)
    networks.load_state_dict(weights, assign=True)
    return networks.requires_grad_(False)


def empty_networks(recipe: Recipe) -> nn.ModuleList:
    """One for each fold. They have shapes, but take no memory."""
    with torch.device("meta"):
        plan = recipe.network
        if isinstance(plan, UNetPlan):
            return nn.ModuleList(UNet(plan, recipe.channels) for _ in plan.folds)
        return nn.ModuleList([rai.Network()])
