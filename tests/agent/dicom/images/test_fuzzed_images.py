"""Damaged images end in a result or an InputError. See tests/support/fuzz.py for longer runs."""

import numpy as np
import pytest

from agent.demo.psma import pet_slices
from agent.dicom.files import by_series, read_header, why_unfileable
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.time_series import assemble, same_run
from agent.dicom.images.volumes import load_volume, load_volumes
from agent.dicom.write.synthetic import new_study
from agent.inputs.facts import derive_facts, facts_of, shows_uptake
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from tests.support.fuzz import fuzz
from tests.support.patients.dynamics import T1, clock, flat
from tests.support.patients.scans import enhanced, series, under_new_uids, values

IMAGE = upright(np.arange(48.0).reshape(3, 4, 4), (1, 1, 3), (0, 0, 0))


def layouts_of(paths):
    """Of the files that intake would keep. Facts never raise, as they are asked of siblings."""
    headers = [each for each in map(read_header, paths) if not why_unfileable(each.dataset)]
    layouts = [*map(lay_out, by_series(headers))]
    try:
        [(derive_facts(each), same_run(each, layouts[0])) for each in layouts]
    except InputError as error:
        raise AssertionError from error
    return layouts


def read_volumes(paths):
    for layout in layouts_of(paths):
        facts_of(layout.only_stack())
        assert np.isfinite(values(load_volume(layout.only_stack()))).all()


def read_run(paths):
    if layouts := layouts_of(paths):
        timeline = assemble(layouts)
        load_volumes(timeline.stacks), shows_uptake(timeline.stacks), timeline.gap()


def passes():
    slices = series(IMAGE, AcquisitionNumber=1, AcquisitionTime="090000", KVP=120)
    later = [under_new_uids(each, AcquisitionNumber=2) for each in slices[1:]]
    later[0].ImagePositionPatient = [0, 0, 8]
    return [*slices, under_new_uids(slices[0]), *later]


def run(**shared):
    study = new_study("P") | T1 | {"NumberOfTemporalPositions": 3} | shared
    tags = (
        {
            "TemporalPositionIdentifier": n,
            "AcquisitionTime": clock(9 * n),
            "SeriesDescription": name,
        }
        for n, name in enumerate(("pre", "dyn", "dyn"))
    )
    return flat(series(IMAGE[:, :, :2], study, "MR", **each) for each in tags)


SUBJECTS = {
    "passes": (read_volumes, passes),
    "Enhanced": (read_volumes, lambda: [enhanced(series(IMAGE))]),
    "PET": (read_volumes, lambda: pet_slices(IMAGE, **new_study("P"))),
    "a run": (read_run, run),
    "a run in one series": (read_run, lambda: run(SeriesInstanceUID="1.2.3")),
}


@pytest.mark.parametrize("subject", SUBJECTS)
def test_damaged_images_end_in_a_result_or_a_verdict(tmp_path, subject):
    reader, build = SUBJECTS[subject]
    assert fuzz(reader, build(), tmp_path, range(8)) == {}
