import pytest
import toy

from agent.dicom.structures.structure_set import StructureSet
from agent.jobs.task import compute
from agent.jobs.workflow import perform
from pipelines.contract import InputError
from tests.support import validation_errors
from tests.support.patients.scans import series, toy_image, values


def structure_sets(tps):
    return [each for each in tps.received if each.Modality == "RTSTRUCT"]


def names(rtstruct):
    return [roi.ROIName for roi in rtstruct.StructureSetROISequence]


def test_a_good_scan_is_released_delivered_and_audited(site, tps):
    site.take(series())
    site.deliver()
    assert [each.Modality for each in tps.received] == ["RTSTRUCT", "SEG", "SR"]
    assert site.events() == ["received", "contoured", "released", "sending", *["sent"] * 3]


@pytest.mark.parametrize(
    ("image", "state"),
    [
        (toy_image(cut=True), "held"),
        (toy_image(empty=True), "skipped"),
        (toy_image(toy.RAISE), "failed"),
    ],
)
def test_nothing_else_is_sent_and_other_work_goes_on(site, tps, image, state):
    site.receive(series(image))
    site.take(series())
    site.deliver()
    assert sorted(site.states()) == sorted([state, "sent"])
    assert len(tps.received) == 3


def test_a_rule_can_hold_everything_for_review(site):
    site.configure(rule='release = "review"')
    site.take(series())
    assert site.states() == ["held"]


def test_a_minor_structure_that_is_cut_off_is_marked(site, tps):
    image = toy_image()
    image[13:18, 16:21, 9:] = toy.STEM
    site.take(series(image))
    site.deliver()
    rtstruct, seg, _ = tps.received
    assert names(rtstruct) == [each.SegmentLabel for each in seg.SegmentSequence]
    assert names(rtstruct) == ["Parotid_L", "Parotid_R", "Brainstem~"]


def test_running_a_job_twice_changes_nothing(site):
    site.take(series())
    before = site.jobs(), site.trail()
    perform(site.archive, lambda: site.config, 1, compute)
    assert (site.jobs(), site.trail()) == before


def test_late_slices_withdraw_a_result_that_has_not_gone_out(site, tps):
    slices = series()
    site.take(slices[:10])
    site.receive(slices[10:])
    site.route()
    site.deliver()
    assert tps.received == []
    site.work()
    site.deliver()
    assert site.states() == ["withdrawn", "sent"]
    assert [each.StructureSetLabel for each in structure_sets(tps)] == ["contourd rev 2"]


def test_a_revision_names_the_result_that_was_delivered(site, tps):
    slices = series()
    for batch in (slices[:10], slices[10:]):
        site.take(batch)
        site.deliver()
    first, second = structure_sets(tps)
    assert (
        second.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    )
    assert [error for path in tps.folder.iterdir() for error in validation_errors(path)] == []


def test_a_destination_gets_its_own_names_types_colours_and_holes(site, tps):
    look = '{ name = "L Parotid", type = "AVOIDANCE", colour = [1, 2, 3] }'
    site.configure(more=f'holes = "keyhole"\nstructures.Parotid_L = {look}')
    image = toy_image()
    image[24, 9, 4] = 0
    site.take(series(image))
    site.deliver()
    rtstruct, seg, _ = tps.received
    assert names(rtstruct)[0] == seg.SegmentSequence[0].SegmentLabel == "L Parotid"
    assert rtstruct.RTROIObservationsSequence[0].RTROIInterpretedType == "AVOIDANCE"
    assert rtstruct.ROIContourSequence[0].ROIDisplayColor == [1, 2, 3]
    gland = StructureSet.open(next(tps.folder.glob("RTSTRUCT*"))).rois[0]
    assert len(gland.outlines) == 6
    assert (values(gland.rasterise(image).mask) == (values(image) == toy.LEFT)).all()


def test_a_held_result_can_be_released_in_part_and_resent_unchanged(site, tps):
    site.take(series(toy_image(cut=True)))
    site.actions.release(1, ["Parotid_R"])
    site.deliver()
    site.actions.resend(1)
    site.deliver()
    first, again = structure_sets(tps)
    assert names(first) == ["Parotid_R"]
    assert first.SOPInstanceUID == again.SOPInstanceUID
    assert {"event": "released", "actor": "user test"}.items() <= site.trail()[2].items()


def test_a_rejected_result_stays_unsent_even_if_its_scan_is_resent(site):
    site.take(slices := series(toy_image(cut=True)))
    site.actions.reject(1, "too short")
    site.take(slices)
    assert site.states() == ["rejected"]
    with pytest.raises(InputError, match="is rejected"):
        site.actions.release(1)


def test_a_retry_is_a_revision_and_the_old_job_then_refuses_actions(site, tps):
    site.take(series())
    site.deliver()
    site.actions.retry(1)
    site.work()
    assert [job["revision"] for job in site.jobs()] == [1, 2]
    for act in (site.actions.retry, site.actions.resend):
        with pytest.raises(InputError, match="Job 2 revises job 1"):
            act(1)


def test_a_job_cancelled_while_it_computes_releases_nothing(site):
    site.receive(series())
    site.route()
    perform(
        site.archive, lambda: site.config, 1, lambda task: site.actions.cancel(1) or compute(task)
    )
    assert site.states() == ["cancelled"]
    assert site.jobs()[0]["deliveries"] == []


def test_cancelling_stops_deliveries(site, tps):
    site.take(series())
    site.actions.cancel(1)
    site.deliver()
    assert site.states() == ["not all sent"]
    assert tps.received == []
