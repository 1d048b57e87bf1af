"""What a physicist is told of a series that no default rule takes."""

import pytest
from sqlalchemy import select

from agent.archive.tables import Remark
from agent.common.logs import configure_logging
from agent.demo.tps import draw_structures
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from agent.reports.listings.series import SeriesListing, gist_of_series
from tests.support.patients.dynamics import flat, time_points
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2
from tests.support.site import Site

LOCALIZER = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
CORONAL = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
NO_RULE = "No rule that is on is meant for this {} series"


def mr(echo, repetition, **tags):
    return series(modality="MR", EchoTime=echo, RepetitionTime=repetition, **tags)


def pet(tracer, **tags):
    injection = [item(Radiopharmaceutical=tracer)]
    tags = {"RadiopharmaceuticalInformationSequence": injection, "CorrectedImage": "ATTN"} | tags
    return series(modality="PT", **tags)


def with_set(scan, name):
    rtstruct = draw_structures({name: toy_image() == 700}, scan)
    rtstruct.RTROIObservationsSequence[0].RTROIInterpretedType = (
        "CONTROL" if name == "Ring" else "ORGAN"
    )
    return [rtstruct, *scan]


CASES = {
    "T1": (lambda: mr(10, 600), "follow-up-t2: It is T1-weighted (TE 10 ms, TR 600 ms)"),
    "FLAIR": (lambda: mr(120, 9000, InversionTime=2500), "follow-up-t2: It is a FLAIR"),
    "diffusion": (lambda: mr(70, 4000, ScanningSequence="EP"), "follow-up-t2: It is echo-planar"),
    "no timing": (lambda: series(modality="MR"), "follow-up-t2: Its header lacks the EchoTime"),
    "MR localizer": (lambda: mr(5, 20, **LOCALIZER)[:3], "follow-up-t2: It is a localizer"),
    "short T2": (lambda: t2()[:4], "follow-up-t2: It has only 4 slices, and the rule needs 10"),
    "part of a DCE": (lambda: flat(time_points()[:4]), "dce: Only 4 time points have come"),
    "topogram": (lambda: series(**LOCALIZER, **CORONAL)[:1], "planning-ct: It is a localizer"),
    "coronal": (lambda: series(**CORONAL), "planning-ct: Its slices are coronal. Send the"),
    "cone beam": (
        lambda: series(DistanceSourceToPatient=1000, ImageComments="Gated, 50%"),
        "planning-ct: It is a daily image",
    ),
    "4D": (lambda: series(ImageComments="Gated, 50%"), "planning-ct: It is one breathing phase"),
    "iodine": (lambda: series(RescaleType="MGML"), "planning-ct: Its values are not in HU"),
    "screenshot": (
        lambda: series(ImageOrientationPatient=None)[:1],
        "planning-ct: Its images have no position",
    ),
    "FDG": (lambda: pet("FDG"), NO_RULE.format("PT")),
    "uncorrected": (lambda: pet("PSMA-1007", CorrectedImage="DECY"), NO_RULE.format("PT")),
    "PSMA": (lambda: pet("PSMA-1007"), "psma-labels: The rule is off. To have such a series"),
    "SPECT": (lambda: series(Modality="NM"), NO_RULE.format("NM")),
    "set on a daily image": (
        lambda: with_set(series(DistanceSourceToPatient=1000), "Parotid_L"),
        "planning-set: It is drawn on a daily image",
    ),
    "helper ROI on a CT": (
        lambda: with_set(series(DistanceSourceToPatient=1000), "Ring"),
        "planning-set: It has no GTV, CTV or organ that is known to be drawn on a CT. If 'Ring'",
    ),
    "helper ROI on a T2": (
        lambda: with_set(t2(patient="set"), "Ring"),
        "baseline: It has no parotid or submandibular gland with a side in its name. If 'Ring'",
    ),
}


def gist_in(site, dataset):
    return gist_of_series(SeriesListing(**site.verdict(dataset)))


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("verdicts"))
    with site.archive:
        yield site


@pytest.mark.site
@pytest.mark.parametrize("case", CASES)
def test_a_series_gets_the_cause_from_the_rule_that_came_closest(shared_site, case):
    make, gist = CASES[case]
    datasets = make()
    for each in datasets:
        each.PatientID = case
    shared_site.take(datasets)
    assert gist_in(shared_site, datasets[0]).startswith(gist)


def test_once_the_rule_is_on_it_says_what_is_wrong_with_a_pet(site):
    site.configure("[rules.psma-labels]\nenabled = true")
    site.take([*(fdg := pet("FDG")), *(plain := pet("PSMA-1007", CorrectedImage="DECY"))])
    assert gist_in(site, fdg[0]).startswith("psma-labels: Its tracer is FDG")
    assert gist_in(site, plain[0]).startswith("psma-labels: It is not corrected for attenuation")


def test_a_series_that_is_passed_over_names_the_one_that_was_taken(site):
    study = new_study("P")
    bone = series(study=study, ConvolutionKernel="BONE")
    site.take([*bone, *series(study=study, SeriesDescription="Neck soft")])
    assert "prefers 'Neck soft'" in gist_in(site, bone[0])


def test_a_verdicts_dates_stay_out_of_the_log_and_the_trail_and_are_erased(site, contourd, capsys):
    site.take([*baseline(), *(follow_up := t2(3))])
    site.take(baseline(months=6))
    contourd("baselines", "choose", 2)
    configure_logging()
    site.route()
    dates = "Its study, of 2024-04-01, is not later than baseline 2, of 2024-07-02."
    assert dates in gist_in(site, follow_up[0])
    assert site.states()[0] == "withdrawn"
    assert "series routed" in (log := capsys.readouterr().err)
    assert "2024-0" not in log + str(site.trail())
    contourd("erase", "P", "--yes")
    with site.archive.reading() as db:
        assert db.scalars(select(Remark)).all() == []
