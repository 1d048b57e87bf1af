import pytest
import toy

from agent.archive.clinical.anatomy import UNPLACED
from agent.demo.doses import rtdose, rtplan, study_of
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from agent.reports.dose.alternatives import ALTERNATIVES, SUMMED
from tests.support.commissioning import figures, newest_report, past, table, words_in, written
from tests.support.patients.doses import dose_on, field
from tests.support.patients.scans import save, series, toy_image, under_new_uids

pytestmark = pytest.mark.usefixtures("no_pictures")


def with_a_wider_brainstem(patient_id):
    """The clinician's reaches 3 mm further to the left, and the gland 4.5 mm to the right."""
    stem = toy_image() == toy.STEM
    stem[18:20, 16:21, 2:9] = 1
    return past(patient_id, Brainstem=stem)


def planned(drawn, gy, **attributes):
    plan = rtplan(structure_set=drawn, **study_of(drawn) | attributes)
    return [plan, rtdose(field(gy), plan)]


def scores_for(datasets, site, contourd, tmp_path):
    save(datasets, tmp_path / "past")
    contourd("report", "past", "--out", "out")
    return {score.structure: score for score in newest_report(site).cases[0].figures.scores}


def test_bias_has_its_sign_and_only_a_serial_organ_has_a_near_maximum(site, contourd, tmp_path):
    site.configure(more="[commissioning.limits.all]\nnear_max_difference_gy = 2")
    rising, falling = with_a_wider_brainstem("A"), past("B")
    dose = planned(falling[-1], lambda x, y, z: 70 - 2 * x)
    save([*rising, dose_on(rising[0]), *falling, *dose], tmp_path / "past")
    contourd("report", "past", "--out", "out")
    stem, gland = table(site)
    biases = figures(gland, "dose_bias_gy_min", "dose_bias_gy_mean", "dose_bias_gy_max")
    assert biases == pytest.approx([-4.5, -1.125, 2.25], abs=0.05)
    assert float(stem["near_max_bias_gy_mean"]) == pytest.approx(-3, abs=0.1)
    assert gland["near_max_bias_gy_mean"] == ""
    assert [stem["verdict"], gland["verdict"]] == ["fail", "no limits"]
    assert "-1.1 ± 4.8 -4.5 to +2." in words_in(written(site))


def test_the_near_maximum_is_that_of_the_plans_summed_point_by_point(site, contourd, tmp_path):
    case = with_a_wider_brainstem("A")
    for gy in (lambda x, y, z: 30 + x, lambda x, y, z: 40 - x):
        case += planned(case[12], gy, ApprovalStatus="APPROVED")
    stem = scores_for(case, site, contourd, tmp_path)["Brainstem"]
    assert stem.near_max_bias_gy == pytest.approx(0, abs=0.02)
    assert stem.dose_notes == (SUMMED,)


def test_of_alternative_plans_the_largest_difference_counts_with_its_sign(site, contourd, tmp_path):
    case = past("A")
    for gy in (lambda x, y, z: 30 + x, lambda x, y, z: 70 - 2 * x):
        case += planned(case[12], gy)
    gland = scores_for(case, site, contourd, tmp_path)["Parotid_L"]
    assert gland.dose_bias_gy == pytest.approx(-4.5, abs=0.05)
    assert gland.dose_notes == (ALTERNATIVES,)


def test_a_cords_near_maximum_is_of_the_slices_that_the_clinician_drew(
    site, contourd, tmp_path, monkeypatch
):
    monkeypatch.setattr("agent.reports.agreement.scoring.TUBES", ("Brainstem",))
    stem = toy_image() == toy.STEM
    stem[:, :, 5:] = 0
    drawn = draw_structures({"Brainstem": stem}, scan := series())
    case = [*scan, drawn, *planned(drawn, lambda x, y, z: z - 80)]
    score = scores_for(case, site, contourd, tmp_path)["Brainstem"]
    assert score.near_max_bias_gy == pytest.approx(0, abs=0.05)


def test_a_doses_notes_reach_the_averages_and_a_doubtful_dose_does_not(site, contourd, tmp_path):
    weighted, fraction, misfit = past("A"), past("B"), past("C")
    weighted.append(dose_on(weighted[0], DoseType="EFFECTIVE"))
    del weighted[-1].ReferencedRTPlanSequence
    fraction.append(dose_on(fraction[0], share=1 / 35))
    plan = rtplan(fractions=35, **study_of(misfit[0]))
    save([*weighted, *fraction, *misfit, plan, rtdose(field() / 35, plan)], tmp_path / "past")
    _, printed = contourd("report", "past", "--out", "out")
    (row,) = table(site)
    assert figures(row, "with_dose", "dose_bias_gy_mean") == pytest.approx([1, 2.25], abs=0.02)
    page = words_in((tmp_path / "out" / "commissioning.html").read_text("utf-8"))
    for note in ("for biological effect", "may be one fraction's dose", "cannot be used"):
        assert note in row["dose_notes"]
        assert note in page
    assert "its plan prescribes 70 Gy" in printed


def test_a_dose_that_may_be_another_days_gives_no_figures(site, contourd, tmp_path):
    first = past("A")
    study = study_of(first[0]) | {"StudyDate": "20991231"}
    stray = under_new_uids(dose_on(first[0]), StudyInstanceUID=new_study("A")["StudyInstanceUID"])
    gland = scores_for([*first, *series(study=study), stray], site, contourd, tmp_path)["Parotid_L"]
    assert gland.dose_bias_gy is None
    assert UNPLACED in gland.dose_notes
