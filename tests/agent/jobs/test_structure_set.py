"""One scan, one structure set: from the site's template, several models and plug-ins."""

import json
from dataclasses import replace

import pytest
import toy

from agent.archive.tables import Job
from agent.console.viewing.viewer import Viewer
from agent.jobs import task
from agent.jobs.task import compute
from agent.results.encodings import Editions
from pipelines.contract import InputError, Result, Structure
from pipelines.imaging.geometry import volume_cm3
from tests.support import validation_errors
from tests.support.networks.models import activate, toy_model
from tests.support.patients.scans import series, toy_image, under_new_uids, unevenly
from tests.support.patients.visits import baseline, t2

TEMPLATE = """
[structures]
omit = ["Parotid_R"]

[derived]
Stem_PRV03 = { of = "Brainstem", margin_mm = 3, colour = [1, 2, 3] }
Parotids = { of = ["Parotid_L", "Parotid_R"] }
PTV_High = {}
"""
GUEST = '[rules.bones]\npipeline = "toy-guest"\nwhen = { Modality = "CT" }\n'
JOINED = ("joined", [])
ORGANS = ["Parotid_L", "Parotid_R", "Brainstem"]


def sets(site):
    return [(job["state"], [each["name"] for each in job["structures"]]) for job in site.jobs()]


def said(site):
    return " ".join(each["text"] for job in site.jobs() for each in job["findings"])


def job_of(site):
    with site.archive.reading() as db:
        return db.get_one(Job, 1)


@pytest.fixture
def with_a_body(monkeypatch):
    def run(scan):
        body = Structure("External", scan.image > -1, role="EXTERNAL")
        return Result([body, *toy.run(scan).structures])

    monkeypatch.setattr(task, "load_pipeline", lambda _: replace(toy.PIPELINE, run=run))


def test_the_template_is_written_validly_in_every_edition(site, tps, with_a_body):
    site.configure('structures.Parotids.name = "Glands"\n' + TEMPLATE)
    site.compute = compute
    site.take(series())
    site.deliver()
    rtstruct, seg, _ = tps.received
    kinds = [each.RTROIInterpretedType for each in rtstruct.RTROIObservationsSequence]
    rois = rtstruct.StructureSetROISequence
    assert [(roi.ROIName, kind) for roi, kind in zip(rois, kinds, strict=True)] == [
        *(("Parotid_L", "ORGAN"), ("Brainstem", "ORGAN"), ("External", "EXTERNAL")),
        *(("Stem_PRV03", "AVOIDANCE"), ("Glands", "ORGAN"), ("PTV_High", "PTV")),
    ]
    assert [roi.ROIVolume for roi in rois[-2:]] == [2.592 + 2.43, 0]
    assert rois[-1].ROIGenerationAlgorithm == "MANUAL"
    assert said(site) == ""
    assert rtstruct.ROIContourSequence[3].ROIDisplayColor == [1, 2, 3]
    labels = [each.SegmentLabel for each in seg.SegmentSequence]
    assert labels == ["Parotid_L", "Brainstem", "Stem_PRV03", "Glands"]
    assert [error for path in tps.folder.iterdir() for error in validation_errors(path)] == []
    view = Viewer(site.archive, job_of(site), {}).describe()
    assert view["extent"] == [[13, 6, 2], [27, 20, 8]]


def test_only_a_models_organs_are_compared_with_what_comes_back(site, with_a_body):
    site.configure(TEMPLATE)
    site.take(series())
    back = under_new_uids(site.result(), SeriesInstanceUID="1.2.3", Manufacturer="TPS")
    for remade in back.ROIContourSequence[2:4]:
        del remade.ContourSequence[:3]
    site.take([back])
    assert site.verdict(back)["status"] == "own output"
    site.take([under_new_uids(back, SeriesInstanceUID="1.2.4", ApprovalStatus="APPROVED")])
    (review,) = (each for each in site.trail() if "accepted" in json.dumps(each))
    assert review["details"]["structures"] == {"Parotid_L": "accepted", "Brainstem": "accepted"}


def test_on_uneven_slices_a_derived_structure_is_stored_as_it_was_measured(site):
    site.configure(TEMPLATE, rule='release = "review"')
    site.take(unevenly())
    job = job_of(site)
    stored = [round(volume_cm3(each), 3) for each in Editions(site.archive, job).masks.values()]
    assert stored == [each.cm3 for each in job.structures]
    with pytest.raises(InputError, match="not empty"):
        site.actions.release(1, ["PTV_High"])


def test_the_template_leaves_other_results_alone(site):
    site.configure(TEMPLATE)
    site.take([*baseline(), *t2(3)])
    assert sets(site) == [("released", ORGANS[:2])]


def test_several_models_join_one_set_and_only_those_in_it_count(site, contourd):
    site.configure('[structures.source]\nBrainstem = "b"', pipeline="toy-several")
    for name in "ab":
        contourd("models", "activate", toy_model(site.path.parent / name, "Brainstem").folder)
    listed = json.loads(contourd("models", "--json")[1])
    assert [each["name"] for each in listed if each["kind"] == "toys" and each["active"]] == [*"ab"]
    site.take(series())
    (job,) = site.jobs()
    assert job["state"] == "held"
    assert [each[0] for each in job["models"]] == ["b"]
    assert [job["structures"][2]["source"]] == job["models"]
    assert job["structures"][2]["cm3"] == 1.125
    assert "of the kind toys: a." in contourd("models", "deactivate", "b")[1]
    assert "model deactivated" in site.events()
    site.take(series())
    assert sets(site)[1] == ("released", ORGANS)


@pytest.mark.parametrize(
    ("named", "state", "finding"),
    [
        ("", "held", "'bad' are missing"),
        ("models = []", "released", ""),
        ('models = ["x"]', "held", "'x' is wanted"),
    ],
)
def test_a_model_that_fails_costs_only_its_own_organs(site, named, state, finding):
    site.configure(pipeline="toy-several", rule=named)
    activate(site, "bad", "Tongue")
    site.take(series())
    assert sets(site) == [(state, ORGANS)]
    assert finding in said(site)


def test_a_job_whose_only_model_fails_is_not_taken_for_a_scan_with_nothing_to_draw(site):
    site.configure(pipeline="toy-several")
    activate(site, "bad", "Tongue")
    site.take(series(toy_image(empty=True)))
    assert [(job["state"], job["reason_code"]) for job in site.jobs()] == [
        ("failed", "part_failed")
    ]


def test_a_plug_in_adds_to_the_planning_set_once(site):
    site.configure(GUEST + '[derived.Bones_PRV]\nof = "Bones"')
    site.take(slices := series())
    site.take(slices)
    assert sets(site) == [("released", [*ORGANS, "Bones", "Bones_PRV"]), JOINED]
    assert "drawn in job 1" in site.jobs()[1]["reason"]
    assert site.result().StructureSetROISequence[3].ROIGenerationDescription == "toy-guest 2"
    site.actions.retry(1)
    assert "drawn in job 3" in site.jobs()[1]["reason"]
    assert {each["job"] for each in site.verdict(slices[0])["verdicts"]} == {None, 3}
    site.configure(GUEST + 'release = "review"')
    site.work()
    assert sets(site)[2:] == [("held", [*ORGANS, "Bones"])]
    assert "rule bones holds" in said(site)


@pytest.mark.parametrize(
    "wish", ['structure_set = "own"', "destinations = []", 'release = "review"']
)
def test_a_plug_in_that_goes_its_own_way_keeps_its_own_set(site, wish):
    site.configure(GUEST + wish)
    site.take(slices := series())
    site.configure(GUEST)
    site.take(slices)
    site.actions.retry(1)
    site.work()
    assert [names for _, names in sets(site)] == [ORGANS, ["Bones"], ORGANS]


@pytest.mark.parametrize(
    ("image", "voxel", "expected"),
    [
        ({}, toy.RAISE, [("held", ORGANS), JOINED]),
        ({"order": toy.RAISE}, 0, [("failed", []), JOINED, ("released", ["Bones"])]),
        ({"empty": True}, 0, [("skipped", []), JOINED, ("released", ["Bones"])]),
    ],
)
def test_neither_a_plug_in_nor_its_host_loses_the_others_organs(site, image, voxel, expected):
    site.configure(GUEST)
    (scan := toy_image(**image))[1, 0, 0] = voxel
    site.take(series(scan))
    assert sets(site) == expected


@pytest.mark.parametrize(
    ("image", "settings"), [({"order": toy.RAISE}, ""), ({}, "enabled = false")]
)
def test_a_retry_drops_a_plug_in_that_has_had_its_own_job_or_is_off(site, image, settings):
    site.configure(GUEST)
    site.take(series(toy_image(**image)))
    site.configure(GUEST + settings)
    assert site.actions.retry(1).origin.guests == {}


def test_a_carried_name_that_the_scan_cannot_spell_is_kept_in_ascii(site, monkeypatch):
    def run(scan):
        return Result([Structure("Röhre 腺", scan.image > 850, carried=True, role="")])

    monkeypatch.setattr(task, "load_pipeline", lambda _: replace(toy.PIPELINE, run=run))
    site.take(series(SpecificCharacterSet="ISO_IR 100"))
    assert site.result().StructureSetROISequence[0].ROIName == "Rohre u817a"
