"""Scans as they reach a node on a bad day, each with the ends that are right for it."""

from dataclasses import dataclass

from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import series, toy_image, under_new_uids

SLICES = 12


@dataclass(frozen=True)
class Transfer:
    """What one sender sends without a pause. If it `aborts`, it is then silent for a while."""

    slices: list
    aborts: bool = False


@dataclass(frozen=True)
class Story:
    """The last transfer is the scan whose end counts."""

    transfers: list
    ends: tuple = ("one result",)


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


MISHAPS = (
    *(empty, with_a_gap, with_half_a_stream, aborted_and_resumed, aborted_for_good),
    *(under_a_corrected_id, after_a_namesake),
)


def story(number):
    """Of each twenty scans, thirteen are good."""
    tell = MISHAPS[number % 20] if number % 20 < len(MISHAPS) else good
    return tell(new_study(f"P{number}"))
