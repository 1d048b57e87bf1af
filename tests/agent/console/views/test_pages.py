import base64
import io
import re

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from agent.demo.psma import pet_slices
from agent.demo.tps import reviewed
from agent.dicom.write.synthetic import new_study
from tests.support.console import Person, add_users, serving_console
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2

PAGES = ("/", "/jobs", "/series", "/agreement", "/models", "/audit")


def pixels(address):
    return np.array(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))


def middle_of(path):
    points = np.array(re.findall(r"[-\d.]+", path), float).reshape(-1, 2)
    return (points.min(0) + points.max(0)) / 2


def test_every_page_of_an_empty_node_says_what_to_expect(reviewer):
    pages = " ".join(reviewer.get(path).raise_for_status().text for path in PAGES)
    for said in ("Nothing needs you", "no jobs yet", "Nothing has arrived", "No reviews yet"):
        assert said in pages


def test_every_link_of_a_busy_node_leads_to_a_page(any_site, tmp_path):
    site = any_site
    site.take(series())
    site.take([*baseline(), *t2(3), *series(toy_image(order=3), new_study("FAILS"))])
    site.take([reviewed(site.result(), {"Parotid_L": 1.5}), *t2(patient="WAITS")])
    add_users(site)
    with serving_console(site), Person(site, "rita") as person:
        seen, due = set(), {"/", "/series?q=p1+ct", "/jobs?q=p&state=sending"}
        while due:
            seen.add(path := due.pop())
            page = person.get(path).raise_for_status().text
            due |= set(re.findall('href="(/[^"]*)"', page)) - seen
    assert len(seen) > 20


@pytest.mark.parametrize(
    ("path", "status"),
    [("/jobs/9", 404), ("/nowhere", 404), ("/patients/x", 404), ("/jobs?page=0", 400)],
)
def test_a_wrong_address_gets_a_page_that_says_so(reviewer, path, status):
    reply = reviewer.get(path)
    assert reply.status_code == status
    assert 'role="alert"' in reply.text


def test_a_search_takes_words_and_no_patterns(held, reviewer):
    def finds(words):
        return ["SECRET-ID" in reviewer.get(p, params={"q": words}).text for p in PAGES[1:3]]

    for words in ("jane DOE", "Doe^Jane", "secret", held[0].StudyInstanceUID):
        assert finds(words) == [True, True]
    for words in ("%", "D_e", "doe john", "' OR 1=1 --", "\0"):
        assert finds(words) == [False, False]


def test_a_long_list_is_paged(site, reviewer):
    site.receive([series(study=new_study(f"N{number:02}"))[0] for number in range(51)])
    first, second = (reviewer.get(f"/series?page={page}").text for page in (1, 2))
    assert first.count("CT of") == 50
    assert "Older" in first
    assert second.count("CT of") == 1
    assert "N00" in second
    assert "Older" not in second


def test_a_studys_page_gives_each_rules_reason(site, reviewer):
    site.take(t2())
    link = re.search('href="(/patients/[^"]+/study[^"]+)"', reviewer.get("/series").text)[1]
    page = reviewer.get(link).text
    assert all(rule in page for rule in site.config.rules)
    assert "No baseline yet" in page


@pytest.mark.parametrize("order", ["LPS", "RAI", "PRS"])
def test_a_left_gland_is_drawn_on_its_pixels_beside_the_mark_l(site, reviewer, order):
    site.take(series(sitk.DICOMOrient(toy_image(), order)))
    scan = reviewer.get("/jobs/1/scan").json()
    for axis, marks, expected_mm in (
        (2, "RLAP", (37.5, 20)),
        (1, "RLSI", (37.5, 21)),
        (0, "APSI", (20, 21)),
    ):
        index = int(scan["centres"]["Parotid_L"][axis])
        shown = reviewer.slice(axis=axis, index=index, window="bone").json()
        middle, steps = middle_of(shown["outlines"]["Parotid_L"]), np.delete(scan["spacing"], axis)
        assert shown["marks"] == marks
        assert tuple(middle) == pytest.approx(expected_mm, abs=0.3)
        column, row = (middle / steps).astype(int)
        assert pixels(shown["image"])[row, column] == round(255 * (700 + 500) / 1800)


def test_a_follow_up_shows_the_baselines_matching_slice(site, reviewer):
    moved = toy_image()
    moved.SetOrigin((5, 5, 40))
    site.take([*baseline(), *t2(3, image=moved)])
    now = reviewer.slice(index=2, window="normal").json()
    before = reviewer.get("/jobs/1/earlier?axis=2&x=0&y=0&z=2&window=normal").json()
    assert now["outlines"]["Parotid_L"] == before["outlines"]["Parotid_L"]


def test_psma_labels_show_their_pet(site, reviewer):
    site.configure(
        '[rules.psma-labels]\nenabled = true\npipeline = "toy-labels"', "enabled = false"
    )
    study = new_study("P")
    site.take([*series(study=study), *pet_slices(toy_image() / 350, **study)])
    assert pixels(reviewer.slice().json()["pet"])[10, 25] == pytest.approx(255 * 2 / 5, abs=2)


def test_releasing_no_structure_does_not_release_them_all(site, held, reviewer):
    assert "Tick at least one" in reviewer.submit("/jobs/1/release").text
    assert site.states() == ["held"]


def test_a_job_that_someone_else_decided_is_not_decided_again(site, held, reviewer):
    site.actions.reject(1, "wrong")
    assert "Job 1 is rejected" in reviewer.submit("/jobs/1/release", structure="Parotid_L").text


def test_a_result_is_sent_again_and_computed_again(site, tps, reviewer):
    site.take(series())
    site.deliver()
    reviewer.submit("/jobs/1/resend")
    site.deliver()
    assert len(tps.received) == 6
    assert reviewer.submit("/jobs/1/retry").url.path == "/jobs/2"


def test_an_erased_patients_scan_is_no_longer_shown(held, reviewer, contourd):
    assert reviewer.slice().status_code == 200
    contourd("erase", "SECRET-ID", "--yes")
    assert reviewer.slice().status_code == 404


def test_a_job_keeps_its_patient_when_the_scan_is_corrected_to_another(site, held, reviewer):
    for dataset in held:
        dataset.update({"PatientID": "RIGHT", "PatientName": "Right^One"})
    site.take(held)
    page, first = reviewer.get("/jobs/1").text, site.jobs()[0]
    assert "SECRET-ID" in page
    assert "Right" not in page
    assert first["patient_name"] == ""
    assert site.trail()[-1]["patient"] == first["patient_key"]


def test_the_overview_names_a_scanner_whose_cts_are_passed_over(site, reviewer):
    site.take(series(StationName="<b>PETCT1", StudyDescription="PET/CT"))
    assert "<td>&lt;b&gt;PETCT1</td><td>1</td>" in reviewer.get("/").text
