"""A PET and its CT, through the node, with a toy pipeline that labels the CT."""

import pytest
from pydicom.uid import generate_uid

from agent.demo.psma import pet_slices
from agent.dicom.write.synthetic import new_study
from agent.training.archive_cases import released_labels
from pipelines.contract import InputError
from tests.support.patients.scans import save, series, toy_image


@pytest.fixture
def study(site):
    site.configure(
        '[rules.psma-labels]\nenabled = true\npipeline = "toy-labels"', "enabled = false"
    )
    return new_study("P1")


def pet(study, **changes):
    return pet_slices(toy_image() / 1000, **study | changes)


@pytest.mark.parametrize("order", [1, -1])
def test_labels_are_held_whichever_scan_comes_first(site, study, order):
    for scan in (pet(study), series(study=study))[::order]:
        site.take(scan)
    assert site.states() == ["held"]


def test_released_labels_are_training_cases_and_go_nowhere(site, study, tps, contourd):
    site.take([*pet(study), *series(study=study)])
    with pytest.raises(InputError, match="No labels have been released"):
        released_labels(site.archive)
    _, said = contourd("jobs", "release", 1, "--only", "Parotid_L")
    assert said == "Released job 1. It is kept as a training case.\n"
    site.deliver()
    ((read,),) = released_labels(site.archive).values()
    assert list(read().masks) == ["Parotid_L"]
    assert read().image.GetSize() == toy_image().GetSize()
    assert tps.received == []
    assert site.events()[-1] == "read for training"
    site.actions.reject(1, "It holds the palate.")
    with pytest.raises(InputError, match="No labels"):
        released_labels(site.archive)


def test_a_ct_in_another_frame_of_reference_is_refused(site, study):
    scan = pet(study, FrameOfReferenceUID=generate_uid())
    site.take([*scan, *series(study=study)])
    assert site.jobs() == []
    assert "another frame of reference" in site.reasons(scan[0])


def test_a_pet_with_no_weight_is_unusable(site, study):
    scan = pet(study, PatientWeight="")
    site.take([*scan, *series(study=study)])
    assert site.verdict(scan[0])["status"] == "unusable"
    assert "no PatientWeight" in site.reasons(scan[0])


def test_fdg_is_exported_but_not_labelled(site, study, contourd, tmp_path):
    scan = pet(study, tracer="Fluorodeoxyglucose")
    site.take([*scan, *series(study=study)])
    assert site.jobs() == []
    assert "tracer is FDG" in site.reasons(scan[0])
    save(scan, tmp_path / "pet")
    assert contourd("export", "pet", "--out", "out")[0] == 0
    assert (tmp_path / "out" / f"{scan[0].SeriesInstanceUID}.nii.gz").exists()
