import math

import numpy as np
import torch

from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import upright
from pipelines.imported.grids import View
from pipelines.imported.readers.raicontours import RECIPE
from pipelines.imported.recipe import Organ
from pipelines.imported.stages import in_stages
from pipelines.imported.subject import Subject
from pipelines.quality.head import Head

DENSE = 0.38  # 500 HU, as the network is given it
SHAPE = 22, 130, 131


def drawn_by(network, hu, side=16, thorough=False, **organ):
    """Its mask, and the sides of each input and of each answer. The network draws one organ."""
    changes = {"patch": (side,) * 3, "organs": (Organ(name="a", labels=[0], **organ),)}
    recipe, asked = RECIPE.model_copy(update=changes | {"thorough": thorough}), []

    def ask(image, prior, box):
        earlier = None if prior is None else prior.get(0, torch.zeros_like(image[0]))
        answer = network(image[0], earlier).float()[None, *box]
        asked.append((image.shape[1:], answer.shape[1:]))
        return answer

    subject = Subject(Head(upright(hu, (1, 1, 2.5), (0, 0, 0)), np.zeros(3), {}))
    view = View(subject.turned(recipe.axes, crops_zeros=False), recipe, best_device())
    found, drawn = in_stages(view, np.ones(hu.shape, bool), recipe, ask), np.zeros(hu.shape)
    if found:
        drawn[tuple(slice(max(part.start, 0), part.stop) for part in found.box)] = found.values[
            0
        ].cpu()
    return drawn[::-1] > 0.5, asked


def refining(image, prior):
    return (image > DENSE) * (1 if prior is None else prior)


def with_block():
    hu = np.zeros(SHAPE, np.float32)
    hu[4:10, 8:24, 100:120] = 1000
    return hu


def test_each_stage_gets_the_last_ones_answer_and_looks_only_where_that_has_something():
    drawn, asked = drawn_by(refining, hu := with_block())
    assert np.array_equal(drawn, hu > 0)
    assert len(asked) < 40


def test_a_thorough_model_computes_all_of_every_cube():
    drawn, asked = drawn_by(refining, hu := with_block(), 32, thorough=True)
    assert np.array_equal(drawn, hu > 0)
    assert set(asked) == {((32, 32, 32), (32, 32, 32))}
    assert len(asked) == 4 + 9 + 36


def test_only_a_large_organ_is_drawn_from_part_of_a_cube():
    hu = np.zeros(SHAPE, np.float32)
    hu[4:10, 8:24, 8:24] = 1000
    for cm3, is_whole in ((10, 50), True), ((600, 2200), False):
        drawn, asked = drawn_by(refining, hu, 64, cm3=cm3)
        given, answered = map(math.prod, asked[-1])
        assert np.array_equal(drawn, hu > 0)
        assert (given == 64**3) == is_whole
        assert answered < 64**3 / 10


def test_an_organ_that_grows_far_beyond_what_was_seen_is_not_cut_off():
    hu = np.zeros(SHAPE, np.float32)
    hu[4:10, 8:16, 8:16] = hu[6, 10, 8:30] = 900  # the thread is lost in the means of blocks
    drawn, _ = drawn_by(lambda image, _: image > DENSE, hu, 64, cm3=(10, 50))
    assert np.array_equal(drawn, hu > 0)


def test_a_small_organ_that_the_first_stage_missed_is_found():
    hu = np.zeros(SHAPE, np.float32)
    hu[4:10, 8:16, 8:16] = hu[6, 40:42, 40:42] = 1000
    drawn, _ = drawn_by(lambda image, _: image > DENSE, hu, 64, cm3=(0.1, 1))
    assert np.array_equal(drawn, hu > 0)


def test_what_is_seen_outside_its_zone_is_not_followed():
    drawn, asked = drawn_by(refining, with_block(), 64, zone_mm=((0, 50), (60, 130), (0, 50)))
    assert not drawn.any()
    assert len(asked) == 1
