import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.archive.jobs.transitions import TRANSITIONS, move
from agent.archive.models.approval import mark_scored_here
from agent.archive.states import JobState
from agent.archive.tables import Job
from agent.demo.tps import PlanningSystem
from agent.dicom.files import read
from agent.dicom.write.findings_text import fitted
from agent.jobs.actions import Actions
from agent.jobs.task import compute
from agent.jobs.workflow import perform
from pipelines.contract import Code, InputError
from pipelines.models import BUNDLED, CARD, Model
from tests.support import validation_errors
from tests.support.findings import codes_of
from tests.support.patients.scans import save, series, toy_image
from tests.support.patients.visits import baseline, t2


def review_everything(site):
    site.configure(rule='release = "review"')


def bring_a_namesake(site):
    site.receive(series(modality="MR", PatientName="Someone^Else"))


def remove_the_rule(site):
    rules = {name: rule for name, rule in site.config.rules.items() if name != "planning-ct"}
    site.config = site.config.model_copy(update={"rules": rules})


def while_queued(site, change):
    site.receive(series())
    site.route()
    change(site)
    perform(site.archive, lambda: site.config, 1, compute)


def while_computing(site, change):
    site.receive(series())
    site.route()
    perform(site.archive, lambda: site.config, 1, lambda task: change(site) or compute(task))


def while_waiting_to_be_sent(site, change):
    site.take(series())
    change(site)


def before_a_retry(site, change):
    site.take(series())
    change(site)
    site.actions.retry(1)
    perform(site.archive, lambda: site.config, 2, compute)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (review_everything, Code.REVIEW_RULE),
        (bring_a_namesake, Code.IDENTITY_CLASH),
        (remove_the_rule, Code.BAD_SETTINGS),
    ],
)
@pytest.mark.parametrize(
    "moment", [while_queued, while_computing, while_waiting_to_be_sent, before_a_retry]
)
def test_what_has_come_since_a_job_was_opened_holds_it(site, tps, moment, change, code):
    moment(site, change)
    site.deliver()
    job = site.jobs()[-1]
    assert job["state"] == "held"
    assert tps.received == []
    assert codes_of(job)[0] == code


def test_a_retry_is_released_once_review_is_switched_off(site):
    review_everything(site)
    site.take(series())
    site.configure()
    site.actions.retry(1)
    site.work()
    assert site.states() == ["withdrawn", "sending"]


def test_a_person_must_have_seen_a_clash_to_accept_it(site, tps):
    site.take(series(toy_image(cut=True)))
    bring_a_namesake(site)
    with pytest.raises(InputError, match=r"Since job 1 was held: .* another name"):
        site.actions.release(1)
    site.actions.release(1)
    review_everything(site)
    site.deliver()
    assert site.states() == ["sent"]
    assert len(tps.received) == 3


def test_a_result_that_is_held_again_in_mid_delivery_arrives_once(site, tmp_path):
    class Full(PlanningSystem):
        def on_store(self, event):
            return 0xA700 if self.received and is_full else super().on_store(event)

    site.take(series())
    with Full(tmp_path / "tps", site.tps_port) as tps:
        is_full = True
        site.deliver()
        is_full = False
        bring_a_namesake(site)
        site.deliver()
        assert site.states() == ["held"]
        assert len(tps.received) == 1
        site.actions.release(1)
        site.deliver()
    assert [each.Modality for each in tps.received] == ["RTSTRUCT", "SEG", "SR"]
    assert site.states() == ["sent"]


def test_nothing_goes_to_a_destination_that_its_rule_has_dropped(site, tps):
    site.take(series())
    site.configure(rule="destinations = []")
    site.deliver()
    assert site.states() == ["not all sent"]
    assert tps.received == []


def test_an_ended_job_stays_as_it_ended():
    for state in set(JobState) - set(TRANSITIONS):
        with pytest.raises(ValueError, match="cannot become"):
            move(Job(state=state), JobState.RELEASED)


@pytest.fixture
def own_model(site, tmp_path):
    site.configure(pipeline="toy-modelled")
    folder = shutil.copytree(BUNDLED / "simulated-curves", tmp_path / "own")
    card = json.loads((folder / CARD).read_text()) | {"name": "own", "kind": "toy"}
    (folder / CARD).write_text(json.dumps(card))
    return folder


@pytest.mark.parametrize(
    ("is_trained_here", "is_imported", "state"),
    [(False, True, "held"), (False, False, "held"), (True, True, "held"), (True, False, "sending")],
)
def test_a_model_from_elsewhere_is_on_probation(
    site, contourd, own_model, is_trained_here, is_imported, state
):
    if is_trained_here:
        mark_scored_here(Model.open(own_model))
    if is_imported:
        contourd("models", "import", own_model)
    assert ("models approve own" in contourd("models", "activate", own_model)[1]) == (
        state == "held"
    )
    site.take(series())
    assert site.states() == [state]


def test_approval_ends_probation_for_the_node_and_for_run(site, contourd, own_model, tmp_path):
    contourd("models", "activate", own_model)
    save(series(), tmp_path / "in")
    contourd("run", "in", "--out", "before", "--config", site.path)
    assert "No clinician's contours" in contourd("models", "approve", "own")[1]
    contourd("run", "in", "--out", "after", "--config", site.path)
    site.take(series())
    (held,) = tmp_path.glob("before/held/*/RTSTRUCT.dcm")
    assert "not been approved" in read(held).StructureSetDescription
    assert site.states() == ["sending"]
    assert (tmp_path / "after" / "released").exists()
    assert "model approved" in site.events()
    assert "not on probation" in contourd("models", "approve", "simulated-curves")[1]


def test_findings_and_who_released_them_reach_the_planning_system(site, tps):
    review_everything(site)
    site.take(series(toy_image(cut=True), PatientBirthDate="20200101"))
    Actions(site.archive, site.config, "user jörg").release(1)
    site.deliver()
    rtstruct, seg, report = tps.received
    comments = " ".join(each.TextValue for each in report.ContentSequence[-1].ContentSequence)
    for said in (rtstruct.StructureSetDescription, seg.ImageComments, comments):
        assert all(words in said for words in ("user jorg", "review", "under 18", "L is cut off"))
    rois = [roi.ROIDescription for roi in rtstruct.StructureSetROISequence]
    segments = [each.SegmentDescription for each in seg.SegmentSequence]
    for left, right, _ in (rois, segments):
        assert left.index("cut off") < left.index("user jorg") < left.index("under 18")
        assert "cut off" not in right
        assert "under 18" in right
    assert "see findings" in rtstruct.SeriesDescription
    assert [error for path in tps.folder.iterdir() for error in validation_errors(path)] == []


@given(st.lists(st.text(max_size=200)), st.integers(64, 1024))
def test_any_findings_fit_their_attribute(sentences, length):
    text = fitted(sentences, length)
    assert len(text.encode("ascii")) <= length
    assert text.isprintable()


@pytest.mark.parametrize(("more", "broken_by"), [(np.s_[12:15], "Aborted."), (np.s_[14:], None)])
def test_the_first_part_of_a_scan_does_not_go_out_once_more_has_come(site, tps, more, broken_by):
    slices = series(toy_image(slices=20))
    site.take(slices[:12])
    site.receive(slices[more], broken_by=broken_by)
    site.deliver()
    site.work()
    site.deliver()
    assert tps.received == []
    assert site.states() == ["sending" if broken_by else "withdrawn"]  # the rest may yet come
    with pytest.raises(InputError, match=r"is now (waiting|unusable)"):
        site.actions.retry(1)


def test_one_repeated_image_is_not_the_rest_of_a_scan(site):
    site.receive((slices := series(toy_image(slices=20)))[:12], broken_by="Aborted.")
    site.take(slices[:1])
    assert site.verdict(slices[0])["status"] == "waiting"
    assert site.jobs() == []


def test_a_middle_name_on_a_late_image_is_no_other_patient(site):
    site.receive((slices := series(PatientName="Doe^John"))[:-1])
    slices[-1].PatientName = "Doe^John^M"
    site.take(slices[-1:])
    assert site.states() == ["sending"]


def test_a_baseline_that_is_approved_under_its_own_uid_still_serves(site):
    site.configure(more='[rules.held]\npipeline = "toy-followup"\nrelease = "review"\nwhen = {}')
    site.take(slices := baseline())
    slices[-1].ApprovalStatus = "APPROVED"
    site.take([slices[-1], *t2(3)])
    (held,) = (job["id"] for job in site.jobs() if job["state"] == "held")
    assert site.actions.release(held) == ["tps"]
