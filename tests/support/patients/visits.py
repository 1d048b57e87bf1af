"""A toy patient's T2 visits."""

from datetime import date, timedelta

from agent.demo.scanner import T2
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import series, toy_image


def t2(months=0, patient="P", image=None, study=None, **tags):
    """The left gland loses one of its six slices at each of 3 and 6 months."""
    if image is None:
        image = toy_image()
        image[22:28, 6:14, 1 : 2 + min(months // 3, 2)] = 0
    study = study or new_study(patient, date(2024, 1, 1) + timedelta(30.5 * months))
    return series(image, study, "MR", **T2 | tags)


def drawn(slices, left=None, names=("Lt Parotid", "parotid_R"), **changes):
    masks = [toy_image() == 700 if left is None else left, toy_image() == 800]
    rtstruct = draw_structures(dict(zip(names, masks, strict=True)), slices)
    rtstruct.update(changes)
    return rtstruct


def baseline(**options):
    slices = t2(**options)
    return [*slices, drawn(slices)]
