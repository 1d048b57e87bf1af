"""A person's decision outlives retries and revisions, and reaches into derived structures."""

import pytest

from agent.archive.tables import Job
from agent.jobs.actions import Actions
from pipelines.contract import Code, InputError
from tests.support import validation_errors
from tests.support.patients.scans import series, toy_image

REVIEW = 'release = "review"'
DERIVED = """
[derived]
Parotids = { of = ["Parotid_L", "Parotid_R"] }
Parotids_PRV = { of = "Parotids", margin_mm = 2 }
Stem-Left = { of = "Brainstem", minus = "Parotid_L" }
Stem_PRV = { of = "Brainstem", margin_mm = 2 }
"""
FROM_LEFT = ["Parotids", "Parotids_PRV", "Stem-Left"]
BUT_LEFT = ["Parotid_R", "Brainstem", "Stem_PRV", *FROM_LEFT]


@pytest.fixture
def late_slices(site):
    """Job 1 is held for review. These slices of its scan have not come."""
    site.configure(DERIVED, rule=REVIEW)
    slices = series(toy_image(slices=14))
    site.take(slices[:12])
    return slices[12:]


def retry(site, job):
    site.actions.retry(job)
    site.work()


def findings(site, code):
    return [each["text"] for each in site.jobs()[-1]["findings"] if each["code"] == code]


def rois_in(rtstruct):
    return {roi.ROIName: roi for roi in rtstruct.StructureSetROISequence}


def drawn_in(rtstruct):
    pairs = zip(rois_in(rtstruct), rtstruct.ROIContourSequence, strict=True)
    return [name for name, contours in pairs if "ContourSequence" in contours]


def test_a_rejection_outlives_a_retry_of_a_retry(site, late_slices):
    Actions(site.archive, site.config, "user anna").reject(1, "Too small")
    site.configure()
    retry(site, 1)
    retry(site, 2)
    assert site.states() == ["rejected", "withdrawn", "held"]
    (text,) = findings(site, Code.EARLIER_REJECTED)
    assert 'by user anna: "Too small"' in text


def test_a_rejection_outlives_late_slices(site, late_slices):
    site.actions.reject(1, "Poor")
    site.configure()
    site.take(late_slices)
    assert site.states() == ["rejected", "held"]


def test_a_rejection_counts_though_the_retry_was_queued_first(site, late_slices):
    site.configure()
    site.actions.retry(1)
    site.actions.reject(1, "Poor")
    site.work()
    assert site.states() == ["rejected", "held"]


def test_a_later_release_answers_a_rejection(site, tps, late_slices):
    site.actions.reject(1, "Poor")
    site.configure()
    retry(site, 1)
    site.actions.release(2)
    site.deliver()
    site.take(late_slices)
    assert site.states() == ["rejected", "sent", "sending"]


@pytest.mark.parametrize("is_retry", [True, False])
def test_what_was_left_out_stays_out_of_the_next_result(site, tps, late_slices, is_retry):
    site.actions.release(1, BUT_LEFT)
    site.configure(DERIVED)
    if is_retry:
        retry(site, 1)
    else:
        site.take(late_slices)
    assert site.states() == ["withdrawn", "held"]
    assert findings(site, Code.EARLIER_LEFT_OUT)[0].endswith("without Parotid_L.")
    site.actions.release(2)
    site.deliver()
    assert drawn_in(tps.received[0]) == ["Parotid_R", "Brainstem", "Stem_PRV"]


def test_a_structure_that_is_released_later_is_no_longer_left_out(site, late_slices):
    site.actions.release(1, BUT_LEFT)
    site.configure(DERIVED)
    retry(site, 1)
    site.actions.release(2, ["Parotid_L", *BUT_LEFT])
    retry(site, 2)
    assert site.states()[-1] == "sending"


def test_omitting_what_was_left_out_does_not_let_it_out_within_a_union(site, tps, late_slices):
    site.actions.release(1, BUT_LEFT)
    site.configure(f'{DERIVED}\n[structures]\nomit = "Parotid_L"')
    retry(site, 1)
    site.actions.release(2)
    site.deliver()
    assert drawn_in(tps.received[0]) == ["Parotid_R", "Brainstem", "Stem_PRV"]


def test_nothing_derived_from_what_is_left_out_reaches_the_planning_system(site, tps, late_slices):
    site.configure()  # the result knows what it was made from
    site.actions.release(1, BUT_LEFT)
    site.deliver()
    rtstruct, seg, report = tps.received
    assert drawn_in(rtstruct) == ["Parotid_R", "Brainstem", "Stem_PRV"]
    for name in FROM_LEFT:
        assert "left out Parotid_L" in rois_in(rtstruct)[name].ROIDescription
    assert [each.SegmentLabel for each in seg.SegmentSequence] == drawn_in(rtstruct)
    measured = [each.value for each in report.iterall() if each.keyword == "TextValue"]
    assert set(measured) & {"Parotid_L", *BUT_LEFT} == set(drawn_in(rtstruct))
    assert [error for path in tps.folder.iterdir() for error in validation_errors(path)] == []
    site.actions.resend(1)
    site.deliver()
    assert tps.received[3].SOPInstanceUID == rtstruct.SOPInstanceUID


def test_a_release_that_would_be_empty_is_refused(site, late_slices):
    with pytest.raises(InputError, match="Parotids is empty without Parotid_L, Parotid_R"):
        site.actions.release(1, ["Parotids"])


def test_an_earlier_releases_derived_structures_may_be_made_from_anything(site, tps, late_slices):
    with site.archive.writing() as db:
        job = db.get_one(Job, 1)
        job.structures = [each.model_copy(update={"made_from": None}) for each in job.structures]
    site.actions.release(1, BUT_LEFT)
    site.deliver()
    assert drawn_in(tps.received[0]) == ["Parotid_R", "Brainstem"]
