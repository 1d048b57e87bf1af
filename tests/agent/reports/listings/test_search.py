import json
import unicodedata
from datetime import date, datetime

from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import update

from agent.archive.instances import cohort_lists
from agent.archive.store import Archive
from agent.archive.tables import Series
from agent.common.spelling import searchable, spellings
from agent.common.typed_dates import days_meant
from agent.dicom.write.synthetic import new_study
from agent.reports.listings.series import series_query
from tests.support.patients.scans import series
from tests.support.patients.visits import baseline, t2

NAMES = {
    "umlaut": "Müller^Jürgen",
    "decomposed": unicodedata.normalize("NFD", "MÜLLER^ANNA"),
    "spelt": "Mueller^Hans",
    "bare": "Muller^Eva",
    "irish": "O'Brien-Smith^Sean",
    "polish": "Wałęsa^Łukasz",
    "turkish": "IŞIK^İPEK",
    "russian": "Иванов^Пётр",
    "greek": "ΠΑΠΑΔΟΠΟΥΛΟΣ^ΝΙΚΟΣ",
    "japanese": "Yamada^Tarou=山田^太郎=やまだ^たろう",
    "chinese": "=李^娜",
    "korean": "홍^길동",
    "arabic": "مُحَمَّد",
    "plain": "Doe^Julia",
    "short": "Do^Van Anh",
}
MUELLERS = "umlaut decomposed spelt bare"
FINDS = {
    **dict.fromkeys(("Müller", "MÜLLER", "Mu\u0308ller", "muller", "Mueller"), MUELLERS),
    **dict.fromkeys(("jürgen müller", "Mueller, Juergen", "Müller^Jürgen", "JÜR"), "umlaut"),
    **dict.fromkeys(("o\u2019brien", "obrien", "smith sean", "Brien-Smith"), "irish"),
    **dict.fromkeys(("lukasz walesa", "WAŁĘSA"), "polish"),
    **dict.fromkeys(("\u0131ş\u0131k", "ipek isik"), "turkish"),
    **dict.fromkeys(("иванов", "ПЕТР", "Ivanov Pyotr"), "russian"),
    **dict.fromkeys(("Παπαδόπουλος", "papadopoulos"), "greek"),
    **dict.fromkeys(("山田", "山田太郎", "太郎\u3000山田", "ﾔﾏﾀﾞ", "tarou"), "japanese"),
    "李": "chinese",
    "홍길동": "korean",
    "محمد": "arabic",
    "doe": "plain",
    "vananh": "short",
    **dict.fromkeys(("a-2026_17", "2026_17", "50%", "%", "_", "15.3.2026 neck"), "dated"),
    **dict.fromkeys(("2026-03-15", "20260315", "15/03/26", "3/15/2026", "2026-03"), "dated"),
    **dict.fromkeys(("15 March 2026", "Mar 15, 2026", "15-MAR-2026", "2 Feb 1951"), "dated"),
    **dict.fromkeys(("2026-03-16", "5%", "m_ller", "müller julia", "\\", "\0", "\u0301x y z"), ""),
}


def found(site, typed):
    with site.archive.reading() as db:
        return {row.patient.patient_id for row in db.scalars(series_query(typed))}


def test_what_people_type_finds_the_same_on_either_database(any_site):
    (scan,), old = series()[:1], date(2024, 1, 1)
    dated = {"AccessionNumber": "A-2026_17", "PatientBirthDate": "19510202"}
    for study in (
        *(new_study(key, old, PatientName=name) for key, name in NAMES.items()),
        new_study("dated", date(2026, 3, 15), SeriesDescription="Neck 50% dose", **dated),
    ):
        scan.update(study | {"SeriesInstanceUID": study["StudyInstanceUID"] + "1"})
        any_site.receive([scan])
    assert {typed: found(any_site, typed) for typed in FINDS} == {
        typed: set(ids.split()) for typed, ids in FINDS.items()
    }
    uid = scan.SeriesInstanceUID
    assert [found(any_site, part) for part in (uid, uid[-8:], uid[-5:])] == [{"dated"}] * 2 + [
        set()
    ]


@given(st.lists(st.text(st.characters(categories=["Lu", "Ll", "Lo"]), min_size=1), min_size=1))
def test_each_part_of_a_name_finds_it(parts):
    stored = searchable("^".join(parts))
    for word in (word for part in parts for word in unicodedata.normalize("NFKC", part).split()):
        assert not spellings(word) or any(each in stored for each in spellings(word))


@given(st.dates(date(1900, 1, 1), date(2099, 12, 31)))
def test_a_date_is_read_in_each_usual_form(day):
    for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d%m%Y", "%d %B %Y", "%Y年%m月%d日"):
        assert f"{day:%Y%m%d}" in days_meant(day.strftime(form).lower())


def test_a_day_finds_what_arrived_on_it(any_site, contourd):
    any_site.take(series(study=new_study("new", date(2024, 1, 1))))
    any_site.receive(scan := series(study=new_study("late", date(2024, 1, 1)))[:1])
    year = date.today().year - 1
    arrivals = {
        "first_arrival": datetime(year, 12, 13, 23, 59, 59).timestamp(),
        "last_arrival": datetime(year, 12, 15).timestamp(),
    }
    with any_site.archive.writing() as db:
        db.execute(update(Series).filter_by(uid=scan[0].SeriesInstanceUID).values(**arrivals))
    for typed in ("today", f"{date.today()}", f"{date.today():%d.%m.%Y} generated"):
        assert found(any_site, typed) == {"new"}
    for typed in (f"{year}-12-13", f"15.12.{year % 100}", f"December {year}"):
        assert found(any_site, typed) == {"late"}
    assert "late" in found(any_site, "15 Dec")
    for typed in (f"{year}-12-14", f"{year}-11", f"31.2.{year}", f"{year}"):
        assert found(any_site, typed) == set()
    assert len(json.loads(contourd("jobs", "--search", "today", "--json")[1])) == 1


def test_an_accession_number_that_only_a_later_copy_has_is_found(site):
    site.take(scan := series())
    scan[0].AccessionNumber = "LATE7"
    site.take(scan[:1])
    assert found(site, "late7")


def test_an_earlier_releases_studies_are_found_and_lead_to_their_retry(any_site, release_0003):
    release_0003.install(site := any_site)
    images = site.config.data_dir.glob("images/**/*.dcm")
    next(path for path in images if b"LOST" in path.read_bytes()).unlink()
    with Archive.of(site.config) as site.archive:
        assert found(site, "mueller a77") == {"OLD"}
        assert found(site, "lost") == {"LOST"}
        verdicts = site.verdict(release_0003.sent("retried-ct")[0])["verdicts"]
        assert {each["job"] for each in verdicts} == {None, 4}


def test_each_listing_searches_says_where_it_stops_and_is_in_the_trail(site, contourd):
    study = new_study("P", date(2024, 1, 1), PatientName="Generated^P", AccessionNumber="A77")
    site.take([*baseline(study=study), *t2(3)])
    site.take([*baseline(patient="Q"), *t2(3, "Q")])
    for command, typed in {"series": "a77", "baselines": "A77", "jobs": "job 1"}.items():
        listed = json.loads(contourd(command, "--search", typed, "--json")[1])
        assert {each["patient_id"] for each in listed} == {"P"}
    assert contourd("jobs", "--search", "job 1", "retry", "--state", "released")[0] == 2
    for command in ("series", "jobs", "baselines", "audit"):
        assert "There are more" in contourd(command, "--limit", 1)[1]
        assert "There are more" not in contourd(command)[1]
    contourd("trend", "--csv", "trend.csv")
    contourd("cohort", "--out", ".")
    for asked in (("--search", "a77"), ("--patient", "Q")):
        events = [each["event"] for each in json.loads(contourd("audit", *asked, "--json")[1])]
        assert events[-3:] == ["patients listed", "trend exported", "cohort exported"]
        assert events.count("patients listed") == 1
    assert "to 3 series" in contourd("series", "--patient", "P", "--again", "--limit", 1)[1]


def test_a_pulls_list_is_in_the_trail_of_those_who_are_here(site, contourd):
    site.receive(series(study=new_study("P"))[:1])
    with site.archive.writing() as db:
        cohort_lists.ask(db, "PatientID", ["P", "ABSENT"], None, False, "user test")
    contourd("pull")
    assert "by `contourd pull`" in contourd("audit", "--patient", "P")[1]
