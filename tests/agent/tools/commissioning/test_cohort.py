import pytest
import toy

from agent.demo.doses import rtdose, rtplan, study_of
from agent.demo.tps import draw_structures
from tests.support.commissioning import past, table
from tests.support.networks.models import toy_model
from tests.support.patients.doses import field
from tests.support.patients.scans import save, series, toy_image

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(params=["archive", "folders"])
def cases_in(request, site, contourd, tmp_path):
    def report_on(datasets, *words):
        if request.param == "archive":
            site.receive(datasets)
            site.route()
        else:
            save(datasets, tmp_path / "past")
            words = ("past", *words)
        contourd("report", "--out", "out", *words)
        return table(site, "cases")

    return report_on


@pytest.mark.parametrize("cases_in", ["archive"], indirect=True)
def test_a_displaced_draft_is_neither_scored_nor_missed(site, tmp_path, cases_in, monkeypatch):
    def draw(model, scan):
        return toy.Result([toy.Structure("Parotid_L", scan.image == toy.LEFT)])

    monkeypatch.setattr(toy, "draw_as", draw)
    site.configure(pipeline="toy-several")
    toy_model(tmp_path / "one", "Parotid_L", "Larynx")
    *scan, approved = past("A")
    approved.ApprovalStatus = "APPROVED"
    draft = draw_structures({"Larynx": toy_image() == toy.STEM}, scan)
    draft.StructureSetDate = draft.InstanceCreationDate = "20200101"
    found = cases_in([*scan, approved, draft], "--model", "one")
    assert [(row["structure"], row["ruling"]) for row in found] == [("Parotid_L", "edited")]


@pytest.mark.parametrize("cases_in", ["folders"], indirect=True)
def test_a_set_lies_on_the_images_that_it_names_whatever_series_it_lists(cases_in):
    *scan, drawn = past("A")
    (study,) = drawn.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence
    study.RTReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.3"
    assert [row["dice"] for row in cases_in([*scan, drawn])] == ["0.8"]


def test_a_dose_goes_with_the_scan_of_its_plans_set_whatever_its_date(cases_in):
    first = past("A")
    later = series(study=study_of(first[0]) | {"StudyDate": "20991231"})
    drawn = draw_structures({"Parotid_L": toy_image(cut=True) == toy.LEFT}, later)
    plan = rtplan(structure_set=drawn, **study_of(first[0]))
    found = cases_in([*first, *later, drawn, plan, rtdose(field(), plan)])
    assert {row["case"]: bool(row["dose_bias_gy"]) for row in found} == {
        "P01.1": False,
        "P01.2": True,
    }


def test_patients_with_no_id_are_a_case_each(site, contourd, tmp_path):
    save([*past(""), *past("", 12)], tmp_path / "past")
    contourd("report", "past", "--out", "out")
    assert sorted(row["dice"] for row in table(site, "cases")) == ["0.5", "0.8"]
