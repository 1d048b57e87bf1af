import re
from datetime import date
from html import unescape

from sqlalchemy import insert, select

from agent.archive import audit
from agent.archive.tables import Job, Series
from agent.dicom.write.synthetic import new_study
from tests.support.console import Person, add_users, serving_console
from tests.support.patients.dynamics import flat, time_points
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, drawn, t2
from tests.support.peers.cohorts import pull


def link(page, pattern):
    return unescape(re.search(f'href="({pattern}[^"]*)"', page.text)[1])


def study_page(person):
    return person.get(link(person.get("/series"), '/patients/[^/"]+/study'))


def patient_page(person):
    return person.get(link(person.get("/series"), '/patients/[^/"]+(?=")'))


def jobs_in(page):
    return {int(each) for each in re.findall(r'href="/jobs/(\d+)"', page.text)}


def test_on_postgresql_a_study_is_found_reviewed_retried_and_audited(pg_site):
    tags = {"PatientName": "Müller^Jürgen", "AccessionNumber": "A_77"}
    pg_site.take(series(toy_image(cut=True), new_study("M1", date(2026, 3, 15), **tags)))
    pg_site.take(series(study=new_study("M10", date(2026, 3, 16))))
    add_users(pg_site)
    with serving_console(pg_site), Person(pg_site, "rita") as rita:
        for typed in ("2026-03-15", "MÜLLER", "juergen muller", "a_77"):
            for path in ("/jobs", "/series", "/audit"):
                page = rita.get(path, params={"q": typed}).text
                assert ">M1<" in page
                assert ">M10<" not in page
        assert rita.slice().status_code == 200
        rita.submit("/jobs/1/retry")
        pg_site.work()
        study = rita.get(link(rita.get("/series?q=a_77"), '/patients/[^/"]+/study'))
        assert jobs_in(study) == {3}
        assert "Released to tps" in rita.submit("/jobs/3/release", structure="Parotid_R").text
        trail = rita.get("/audit?q=M1").text
    assert all(event in trail for event in ("patients listed", "viewed", "retried", "released"))
    assert ">M10<" not in trail


def test_a_list_is_in_the_trail_of_each_patient_whom_it_showed_once(site, reviewer, monkeypatch):
    site.receive([series(study=new_study(each))[0] for each in ("P1", "P2", "P11")])

    def listings(patient_id):
        return reviewer.get(f"/audit?q={patient_id}").text.count("on the series page")

    for _ in range(3):
        reviewer.get("/series?q=P1")
    assert [listings(each) for each in ("P1", "P11", "P2")] == [1, 1, 0]
    assert site.events().count("patients listed") == 2  # and P2's trail itself was shown
    monkeypatch.setattr("agent.console.auth.access.AUDIT_AGAIN_SECONDS", -3600)
    reviewer.get("/series?q=P11")
    assert [listings(each) for each in ("P1", "P11")] == [1, 2]


def test_a_patients_page_leads_to_their_trail_without_their_id(held, reviewer):
    address = link(patient_page(reviewer), r"/audit\?")
    assert "SECRET" not in address
    assert "on the patient page" in reviewer.get(address).text


def test_a_trail_of_too_many_patients_is_not_cut_short(site, reviewer, monkeypatch):
    monkeypatch.setattr("agent.reports.listings.audit.MOST_PATIENTS", 1)
    site.receive([series(study=new_study(each))[0] for each in ("P1", "P2")])
    assert "More than 1 patients match" in reviewer.get("/audit?q=generated").text


def test_a_series_leads_to_its_jobs_latest_retry(site, held, reviewer, contourd):
    site.actions.cancel(site.actions.retry(1).id)
    site.actions.retry(1)
    assert jobs_in(study_page(reviewer)) == jobs_in(reviewer.get("/series")) == {3}
    assert "Job 3." in contourd("series", held[0].SeriesInstanceUID)[1]


def test_both_names_of_one_id_are_shown_and_marked(site, reviewer):
    def add(name):
        site.receive(series(study=new_study("P", PatientName=name))[:1])

    add("Doe^Jane")
    add("DOE^JANE^M")
    page = patient_page(reviewer).text
    assert "DOE, JANE, M" in page
    assert "differs" not in page
    add("=山田^太郎")
    add("Roe^Rita")
    for page in (patient_page(reviewer).text, study_page(reviewer).text):
        marked = re.findall('<bdi>([^<]+)</bdi> <span class="badge wait">differs', page)
        assert {"Doe, Jane", "Roe, Rita", "山田, 太郎"} <= set(marked)


def test_an_accent_that_is_encoded_in_two_ways_is_one_name(site, reviewer):
    for name in ("Müller^Eva", "Mu\u0308ller^Eva"):
        site.take(series(study=new_study("P", PatientName=name)))
    assert "differs" not in patient_page(reviewer).text
    assert site.states() == ["sending"] * 2


def test_each_list_of_the_overview_has_its_count_and_a_way_to_the_rest(site, held, reviewer):
    with site.archive.writing() as db:
        job, scan = (dict(db.execute(select(t.__table__)).mappings().one()) for t in (Job, Series))
        for n in range(2, 14):
            db.execute(insert(Job.__table__), job | {"id": n, "identity": str(n), "slot": str(n)})
            db.execute(insert(Series), scan | {"uid": str(n), "status": "waiting"})
            audit.record(db, audit.TURNED_AWAY, f"host {n}", reason="It is unknown.")
    page = reviewer.get("/")
    assert all(said in page.text for said in ("13 held jobs", "12 waiting series", "9 more turned"))
    assert len(jobs_in(page) - {1}) == 10
    assert page.text.count("It is unknown") == 12
    rests = re.findall(r'The newest 10 of (\d+).</span> <a href="([^"]+)"', page.text)
    assert len(rests) == 3
    for count, path in rests:
        assert reviewer.get(path).text.count('class="badge') == int(count)


def test_a_pulled_cohort_is_marked_and_is_not_behind_todays_counts(site, held, reviewer):
    pull(site, series(toy_image(order=3), new_study("P")))
    assert site.states() == ["held", "failed"]
    for path in ("/jobs", "/series"):
        assert reviewer.get(path).text.count(">Pulled cohort<") == 1
        assert jobs_in(reviewer.get(f"{path}?no_pulled=1")) == {1}
    assert jobs_in(reviewer.get(link(reviewer.get("/"), r"/jobs\?state=failed"))) == set()


def test_a_run_with_a_series_for_each_time_point_is_one_entry(site, reviewer):
    points = time_points(study=(study := new_study("P")))
    for number, point in enumerate(points):
        for image in point:
            image.SeriesDescription = f"DCE TT={4.5 * number}s"
            image.NumberOfTemporalPositions = len(points)
    site.receive([*flat(points), *t2(study=study)])
    for _ in ("arriving", "routed"):
        page = study_page(reviewer).text
        assert page.count("<section") == 2
        assert f"{len(points)} series" in page
        assert all(point[0].SeriesInstanceUID in page for point in points)
        assert patient_page(reviewer).text.count("MR of") == 2
        site.work()
    assert page.count('href="/jobs/1"') == 1


def test_a_baseline_that_is_partly_drawn_is_not_called_missing(site, reviewer):
    slices = t2(image=toy_image(cut=True))
    site.take([*slices, drawn(slices, left=toy_image(cut=True) == 700)])
    page = patient_page(reviewer).text
    assert "Parotid_L is only partly in the baseline" in page


def test_the_trail_is_narrowed_to_a_user_by_either_box_or_by_a_click(site, held, reviewer):
    def actors(page):
        return set(re.findall(r'href="/audit\?by=[^"]*">([^<]*)<', page.text))

    reviewer.get("/jobs/1")
    rita = {"console user rita", "user test"}  # who added the account
    assert actors(reviewer.get("/audit?by=Rita")) == rita
    assert actors(reviewer.get("/audit?q=rita")) == rita
    assert actors(reviewer.get("/audit?by=rita&q=SECRET-ID")) == {"console user rita"}
    clicked = link(reviewer.get("/audit"), r"/audit\?by=peer")
    assert actors(reviewer.get(clicked)) == {"peer scanner"}
    assert "No entry matches" in reviewer.get("/audit?by=nobody").text


def test_a_scan_under_another_issuer_is_told_whose_the_baseline_is(site, reviewer, contourd):
    site.take(baseline(IssuerOfPatientID="North", PatientName="Doe^Jane"))
    site.take(later := t2(3, IssuerOfPatientID="South", PatientName="Roe^Rita"))
    page = unescape(study_page(reviewer).text)
    assert "The baseline has 'North', and this scan has 'South'" in page
    assert "Doe, Jane" in page
    assert "Doe" not in site.reasons(later[0])
    assert "North" not in str(site.trail())
    assert contourd("erase", "P", "--issuer", "North", "--yes")[0] == 0
    site.route()
    page = study_page(reviewer).text
    assert "North" not in page
    assert "Doe" not in page
