"""The bundled estimate is off at first, on probation once activated, and starts a training run."""

import json

import pytest
from pydicom import dcmread

from agent.archive.models.approval import on_probation
from agent.archive.models.store import ModelStore
from agent.demo.phantoms import head_ct
from agent.training import tubarial
from pipelines.contract import InputError
from pipelines.models import BUNDLED, Model
from pipelines.tubarial import ESTIMATE, ESTIMATE_NOTE, TUBARIALS
from tests.support.patients.scans import save, series

MODEL = Model.open(BUNDLED / ESTIMATE)


def listed(contourd):
    models = json.loads(contourd("models", "list", "--json")[1])
    (model,) = (each for each in models if each["name"] == ESTIMATE)
    return {key for key in ("active", "on_probation") if model[key]}


def test_it_is_activated_approved_and_deactivated(contourd):
    contourd("init")
    assert listed(contourd) == {"on_probation"}
    contourd("models", "activate", ESTIMATE)
    assert listed(contourd) == {"active", "on_probation"}
    contourd("models", "approve", ESTIMATE)
    assert listed(contourd) == {"active"}
    contourd("models", "deactivate", ESTIMATE)
    assert listed(contourd) == set()


def test_a_rollback_does_not_fall_back_on_it(site, contourd):
    contourd("models", "activate", ESTIMATE)
    contourd("models", "rollback", "tubarial")
    assert ModelStore(site.config.data_dir).active("tubarial") is None


def test_a_version_that_an_upgrade_brought_is_on_probation(site):
    with site.archive.reading() as db:
        assert on_probation(db, [MODEL.version]) == [MODEL.version]


@pytest.mark.usefixtures("ct_networks")
def test_its_sets_are_held_until_it_is_approved_and_always_say_what_it_is(contourd, tmp_path):
    contourd("init")
    save(series(head_ct(pixel_mm=4.6)), tmp_path / "ct")
    contourd("models", "activate", ESTIMATE)
    contourd("run", "ct", "--out", "before", "--config", "contourd.toml")
    contourd("models", "approve", ESTIMATE)
    contourd("run", "ct", "--out", "after", "--config", "contourd.toml")
    assert list(tmp_path.glob("before/held/*/RTSTRUCT.dcm"))
    (released,) = tmp_path.glob("after/released/*/RTSTRUCT.dcm")
    rois = dcmread(released).StructureSetROISequence
    assert tuple(roi.ROIName for roi in rois if ESTIMATE_NOTE in roi.ROIDescription) == TUBARIALS


@pytest.mark.parametrize(
    ("options", "start", "scored"),
    [
        ([], MODEL, MODEL),
        (["--from-scratch"], None, MODEL),
        (["--paper"], None, MODEL),
        (["--structure", "Parotid"], None, None),
    ],
)
def test_training_starts_from_it_by_default(site, contourd, monkeypatch, options, start, scored):
    runs = []

    def train(glands, validation, settings, *_):
        runs.append(settings)
        raise InputError("Stopped before the first step.")

    monkeypatch.setattr(tubarial, "readers_of", lambda *_: {})
    monkeypatch.setattr(tubarial, "train", train)
    (site.path.parent / "cases" / "a").mkdir(parents=True)
    contourd("train", "tubarial", "cases", "--out", "model", *options)
    (settings,) = runs
    assert settings.start == start
    assert settings.estimate == scored
