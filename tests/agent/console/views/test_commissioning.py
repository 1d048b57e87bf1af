import sys

import pytest

from agent.archive.accounts import add_user
from agent.archive.models.commissioning import Case, CommissioningReport, keep
from agent.archive.tables.commissioning_types import CaseFigures, Method, Score
from agent.console.views.commissioning import patient_ids_in
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from agent.reports.agreement.commissioning_files import FILES
from tests.support import wait_until
from tests.support.commissioning import words_in
from tests.support.console import PASSWORD, Person
from tests.support.patients.scans import series, toy_image


def page_once_it_has(person, words):
    wait_until(lambda: words in person.get("/commissioning").text)
    return person.get("/commissioning").text


def test_a_reviewer_has_a_report_made_in_another_process(site, reviewer, monkeypatch):
    monkeypatch.setattr("agent.tools.batch.compute", None)
    scan, mask = series(study=new_study("SECRET-ID")), toy_image() == 700
    mask[19:22, 6:14, 2:8] = 1
    site.receive([*scan, draw_structures({"Parotid_L": mask}, scan)])
    for _ in range(2):
        order = reviewer.submit("/commissioning", patients=" SECRET-ID\r\n", since="", until="")
        assert order.status_code == 200
    assert "is ready" in page_once_it_has(reviewer, "New report")
    page = reviewer.get("/commissioning/1").text
    assert "0.80" in page
    assert "data:image/jpeg" in page
    assert "SECRET" not in page
    assert "<style" not in page
    assert "<style" in reviewer.get("/commissioning/1/commissioning.html").text


def test_a_run_can_be_stopped_and_its_death_is_told(reviewer, monkeypatch):
    command = "agent.console.views.commissioning_process.COMMAND"
    monkeypatch.setattr(command, (sys.executable, "-c", "import sys; sys.stdin.read()"))
    assert "being made" in reviewer.submit("/commissioning").text
    assert "Another report" in reviewer.submit("/commissioning", since="2020-01-01").text
    reviewer.submit("/commissioning/stop")
    assert "It was stopped" in page_once_it_has(reviewer, "New report")
    monkeypatch.setattr(command, ("false",))
    reviewer.submit("/commissioning")
    assert "It crashed" in page_once_it_has(reviewer, "New report")
    assert "no model" in reviewer.submit("/commissioning", model="../folder").text
    assert reviewer.post("/commissioning").status_code == 403


def test_ids_and_files_need_a_reviewer_and_every_look_is_audited(site, held, reviewer):
    key = site.jobs()[0]["patient_key"]
    figures = CaseFigures(scores=[Score(structure="A", model="m 1", ruling="missed", holds=[])])
    method = Method(from_archive=True, models=[], versions={"contourd": "1"}, settings={})
    with site.archive.writing() as db:
        keep(
            db, CommissioningReport(0, "user test", method, [Case("P01", figures, patient_key=key)])
        )
    with Person(site, "victor") as viewer:
        assert "Missed in P01." in viewer.get("/commissioning/1").text
        for path in ("/commissioning/1?identify=1", "/commissioning/1/cases.csv"):
            assert viewer.get(path).status_code == 403
        assert viewer.submit("/commissioning").status_code == 403
    assert "SECRET-ID" not in reviewer.get("/commissioning/1/cases.csv").text
    assert "SECRET-ID" in reviewer.get("/commissioning/1/cases.csv?identify=1").text
    assert [reviewer.get(f"/commissioning/{p}").status_code for p in ("2", "1/x")] == [404, 404]
    looks = [
        (each["event"].split()[-1], each["actor"].split()[-1], each["details"]["identified"])
        for each in site.trail()
        if each["details"].get("report") and each["details"].get("patients") == [key]
    ]
    assert looks == [("viewed", "victor", False), *(("exported", "rita", b) for b in (False, True))]


def test_an_order_is_as_it_was_typed_after_signing_in_again(stranger):
    asked = stranger.submit("/commissioning", patients="A<1>\nB", since="2026-03-15")
    page = stranger.press(asked, "/sign-in", name="rita", password=PASSWORD).text
    assert "A&lt;1&gt;\nB</textarea>" in page
    assert 'value="2026-03-15"' in page


def test_an_order_that_is_stale_or_refused_stays_as_it_was_typed(reviewer):
    typed = {"patients": "A\nB", "since": "2026-03-15", "until": "2026-01-01"}
    stale = reviewer.post("/commissioning", data=typed | {"token": "of an earlier session"})
    refused = reviewer.press(stale, "/commissioning", **typed)
    for reply, said in ((stale, "another session"), (refused, "first day is after")):
        assert said in reply.text
        assert "A\nB</textarea>" in reply.text
    forged = reviewer.post("/commissioning", data=typed, headers={"sec-fetch-site": "cross-site"})
    assert forged.status_code == 403
    assert "A\nB" not in forged.text


def test_of_two_models_the_report_says_whose_result_is_held():
    both = {"old 1": [], "new 2": ["implausible"]}
    scores = [Score(structure="A", model=m, ruling="missed", holds=h) for m, h in both.items()]
    method = Method(from_archive=True, models=[], versions={"contourd": "1"}, settings={})
    report = CommissioningReport(0, "user test", method, [Case("P01", CaseFigures(scores=scores))])
    words = words_in(FILES["commissioning.html"](report, False).decode())
    assert "P01 Not held with old 1 Held: implausible with new 2" in words


def test_a_mistyped_id_is_named_at_once_and_the_order_stays(held, reviewer):
    typed = "SECRET-ID\nsecret id\nSECRET-IE"
    reply = reviewer.submit("/commissioning", patients=typed, since="2020-03-15")
    assert "patient secret id. Did you mean SECRET-ID? " in reply.text
    assert "patient SECRET-IE. Correct the list" in reply.text
    assert f"{typed}</textarea>" in reply.text
    assert 'value="2020-03-15"' in reply.text
    assert "being made" not in reply.text
    assert "</textarea>" in reviewer.submit("/commissioning", since="20205-03-15").text


def test_an_order_that_gave_no_report_comes_back_to_its_author(site, held, reviewer, monkeypatch):
    monkeypatch.setattr("agent.console.views.commissioning_process.COMMAND", ("false",))
    reviewer.submit("/commissioning", patients="SECRET-ID")
    assert "SECRET-ID</textarea>" in page_once_it_has(reviewer, "It crashed")
    add_user(site.archive, "ruth", "reviewer", PASSWORD, "user test")
    with Person(site, "ruth") as colleague:
        assert "SECRET-ID" not in colleague.get("/commissioning").text


@pytest.mark.parametrize(
    "typed", ["007\r\nA,1\r\n", '\ufeffPatient ID\n="007";;\n;;\n"A,1"', "\t'007\xa0\n\nA,1"]
)
def test_ids_can_be_pasted_from_a_spreadsheet(typed):
    assert patient_ids_in(typed, {"007", "A,1"}) == ("007", "A,1")


def test_a_list_with_only_a_heading_does_not_mean_every_patient(reviewer):
    assert "holds no PatientID" in reviewer.submit("/commissioning", patients="MRN").text


def test_a_worst_case_links_to_its_job_for_those_who_may_know_whose_it_is(
    site, held, reviewer, contourd
):
    score = Score(structure="A", model="m 1", ruling="edited", holds=[], dice=0.4, hd95_mm=9)
    case = Case("P01", CaseFigures(scores=[score]), scan_uid=held[0].SeriesInstanceUID)
    case.patient_key = site.jobs()[0]["patient_key"]
    method = Method(from_archive=True, models=[], versions={"contourd": "1"}, settings={})
    with site.archive.writing() as db:
        keep(db, CommissioningReport(0, "user test", method, [case]))
    assert '<figcaption><strong>P01 (<a href="/jobs/1">' in reviewer.get("/commissioning/1").text
    assert "job&nbsp;1" not in reviewer.get("/commissioning/1/commissioning.html").text
    with Person(site, "victor") as viewer:
        assert "/jobs/1" not in viewer.get("/commissioning/1").text
    contourd("erase", "SECRET-ID", "--yes")
    assert "amended" in reviewer.get("/commissioning").text
    assert "taken 1 of its 1 cases" in reviewer.get("/commissioning/1").text
