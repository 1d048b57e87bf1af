"""Scans as they reach a node on a bad day, each with the ends that are right for it."""

import random
from dataclasses import dataclass

from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from agent.demo.doses import rtdose
from agent.dicom.write.synthetic import new_study
from tests.support.patients.course import gland, plan_on, reviewed_on
from tests.support.patients.doses import LEFT_GY, field
from tests.support.patients.plans import planned
from tests.support.patients.scans import series, toy_image, under_new_uids

SLICES = 12
# The clinician's gland lies two of its six columns, or 3 mm, to the right of the node's.
EDITED = {"Parotid_L": ("edited", 0.67)}
NODES_MEAN = {("Parotid_L", "contourd"): LEFT_GY}
BOTH_MEANS = NODES_MEAN | {("Parotid_L", "clinician"): LEFT_GY - 3}


@dataclass(frozen=True)
class Transfer:
    """What one sender sends without a pause. If it `aborts`, it is then silent for a while."""

    slices: list
    aborts: bool = False


@dataclass(frozen=True)
class Story:
    """The last transfer of a CT is the scan whose end counts.

    With a dose, it must also end with these `reviews` of its result, and these `means` in Gy.
    """

    transfers: list
    ends: tuple = ("one result",)
    reviews: dict | None = None
    means: dict | None = None

    @property
    def image(self):
        return [each.slices[0] for each in self.transfers if each.slices[0].Modality == "CT"][-1]

    @property
    def series_count(self):
        return len({each.slices[0].SeriesInstanceUID for each in self.transfers})


def good(study):
    return Story([Transfer(series(study=study))])


def empty(study):
    return Story([Transfer(series(toy_image(empty=True), study))], ("skipped",))


def with_a_gap(study):
    slices = series(study=study)
    return Story([Transfer(slices[:4] + slices[5:])], ("unusable", "waiting"))


def with_half_a_stream(study):
    slices = series(study=study)
    slices[4].compress(uid.JPEGLSLossless, generate_instance_uid=False)
    (stream,) = generate_frames(slices[4].PixelData, number_of_frames=1)
    slices[4].PixelData = encapsulate([stream[: len(stream) // 2]])
    return Story([Transfer(slices)], ("failed",))


def aborted_and_resumed(study):
    """The first part holds every structure whole, so it would pass the quality gate."""
    slices = series(study=study)
    return Story([Transfer(slices[:10], aborts=True), Transfer(slices[10:])])


def aborted_for_good(study):
    return Story([Transfer(series(study=study)[:10], aborts=True)], ("waiting", "held"))


def under_a_corrected_id(study):
    """The wrong patient's transfer is cut short, so that its result cannot be quicker."""
    slices = series(study=study)
    wrong = [under_new_uids(each, PatientID=f"wrong-{each.PatientID}") for each in slices]
    return Story([Transfer(wrong, aborts=True), Transfer(slices)], ("held",))


def after_a_namesake(study):
    other = new_study(study["PatientID"], PatientName="Someone^Else")
    return Story([Transfer(series(study=other, modality="MR")), *good(study).transfers], ("held",))


def in_any_order(study, *sent):
    transfers = [Transfer(each) for each in sent]
    random.Random(study["PatientID"]).shuffle(transfers)
    return transfers


def planned_after_a_draft(study):
    """The draft has the gland elsewhere, and must give neither the review nor the figures."""
    slices = series(study=study)
    draft = planned(
        slices, {"Parotid_L": gland(17)}, approval="UNAPPROVED", StructureSetDate="20240102"
    )
    final = planned(slices, {"Parotid_L": gland()}, StructureSetDate="20240103")
    plan = plan_on(final)
    transfers = in_any_order(study, slices, [draft], [final], [plan], [rtdose(field(), plan)])
    return Story(transfers, reviews=EDITED, means=BOTH_MEANS)


def planned_and_rejected(study):
    slices = series(study=study)
    structures = planned(slices, {"Parotid_L": gland()})
    approved = reviewed_on(structures, "APPROVED", "20240103")
    rejected = reviewed_on(structures, "REJECTED", "20240104")
    plan = plan_on(structures)
    transfers = in_any_order(study, slices, [approved], [rejected], [plan], [rtdose(field(), plan)])
    return Story(transfers, reviews={}, means=NODES_MEAN)


MISHAPS = (
    *(empty, with_a_gap, with_half_a_stream, aborted_and_resumed, aborted_for_good),
    *(under_a_corrected_id, after_a_namesake, planned_after_a_draft, planned_and_rejected),
)


def stories(series_count):
    """Of each twenty patients, eleven just have a good scan. The twenty have 28 series."""
    told = []
    while series_count > 0:
        number = len(told)
        tell = MISHAPS[number % 20] if number % 20 < len(MISHAPS) else good
        told.append(tell(new_study(f"P{number}")))
        series_count -= told[-1].series_count
    return told
