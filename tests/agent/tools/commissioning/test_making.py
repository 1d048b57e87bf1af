import re
from datetime import date

import pytest
import toy
from sqlalchemy import func, select

from agent.archive.models.commissioning import Case
from agent.archive.models.store import ModelStore
from agent.archive.tables import ReportCase, ReportPicture
from agent.archive.tables.commissioning_types import CaseFigures, Omission
from agent.config.node import Retention
from agent.demo.tps import draw_structures, reviewed
from agent.dicom.write.synthetic import new_study
from agent.maintenance.erasure import erase
from agent.maintenance.retention import apply_retention
from agent.reports.agreement.commissioning_files import FILES
from agent.training.training_record import with_frames
from pipelines.models import CARD, Model, training_record_of
from tests.support.commissioning import figures, newest_report, past, table, words_in, written
from tests.support.networks.models import toy_model
from tests.support.patients.doses import dose_on
from tests.support.patients.scans import save, series, toy_image


def kept(site):
    with site.archive.reading() as db:
        cases = select(func.count(ReportCase.id)).filter_by(erased_at=None)
        return [db.scalar(cases), db.scalar(select(func.count(ReportPicture.id)))]


def test_folders_give_medians_and_pictures_and_name_nobody(site, contourd, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.tools.commissioning.making.WORST", 1)
    site.configure(rule='release = "review"\nwhen = { peer = "scanner" }')
    patients = [past("SECRET-1"), past("SECRET-2", 12), past("SECRET-3", 4, cut=True)]
    patients[0].append(dose_on(patients[0][0]))
    for number, datasets in enumerate([*patients, series(study=new_study("SECRET-4"))]):
        save(datasets, tmp_path / "past" / f"secret-folder-{number}")
    assert contourd("report", "past", "--out", "out")[0] == 0
    (row,) = table(site)
    assert row["structure"] == "Parotid_L"
    assert row["model"] == "toy 7"
    assert row["cases"] == "3"
    assert figures(row, "dice_min", "dice_median", "dice_max") == [0.5, 0.75, 0.8]
    assert figures(row, "held", "with_dose") == [1, 1]
    assert float(row["dose_difference_gy_median"]) == pytest.approx(2.25, abs=0.02)
    assert [r["left_out"] for r in table(site, "cases") if r["left_out"]] == [Omission.NO_SET]
    page = (tmp_path / "out" / "commissioning.html").read_text("utf-8")
    assert re.findall(r"<img .*\s*<figcaption>.*Dice ([\d.]+)", page) == ["0.50"]
    assert re.findall(r'(?:src|href)="(?!data:)|url\(|<script', page) == []
    assert "pipeline toy 7" in page
    uids = [d[key].value for p in patients for d in p for key in ("SOPInstanceUID", "StudyDate")]
    text = re.sub(r"base64,[^\"]*", "", written(site)).lower()
    assert [each for each in ("secret", tmp_path.name, *uids) if each.lower() in text] == []
    assert site.jobs() == []
    assert kept(site) == [4, 0]


def test_ids_are_given_if_asked_and_stay_text(site, contourd, tmp_path, no_pictures):
    save(past("=1+<b>x"), tmp_path / "past")
    contourd("report", "past", "--out", "out", "--identify")
    assert table(site, "cases")[0]["patient_id"] == "'=1+<b>x"
    page = (tmp_path / "out" / "commissioning.html").read_text("utf-8")
    assert "=1+&lt;b&gt;x" in page
    assert "<b>" not in page


def test_the_archive_needs_no_job_and_erasure_and_retention_reach_the_report(
    any_site, contourd, no_pictures, monkeypatch
):
    any_site.receive([*past("A"), *past("B", 4)])
    assert contourd("report", "--out", "out")[0] == 0
    assert table(any_site)[0]["cases"] == "2"
    assert any_site.jobs() == []
    assert kept(any_site) == [2, 2]
    assert "commissioning report exported" in any_site.events()
    assert contourd("erase", "A", "--yes")[0] == 0
    assert kept(any_site) == [1, 1]
    any_site.configure(more="[rules.review]\nenabled = false", rule="enabled = false")
    any_site.route()
    monkeypatch.setattr("agent.maintenance.retention.YOUNGEST_SECONDS", -1)
    apply_retention(any_site.archive, Retention(most_gb=1e-9))
    assert kept(any_site) == [1, 0]
    page = FILES["commissioning.html"](newest_report(any_site), False).decode()
    assert "Retention has removed this scan" in page
    assert contourd("verify")[0] == 0


def test_two_inactive_models_are_compared_and_approve_shows_it(
    site, contourd, tmp_path, no_pictures
):
    site.configure(pipeline="toy-several", more='[structures]\nomit = ["Parotid_L"]')
    for name in ("one", "two"):
        toy_model(tmp_path / name, "Parotid_L")
    contourd("models", "import", "two")
    site.receive(past("A"))
    contourd("report", "--out", "out", "--model", tmp_path / "one", "--model", "two")
    rows = table(site)
    assert [(row["model"][:3], row["cases"], row["held"]) for row in rows] == [
        ("one", "1", "0"),
        ("two", "1", "0"),
    ]
    assert float(rows[1]["dice_median"]) == pytest.approx(60 / 84, abs=1e-3)
    assert "0 better, 0 worse" in written(site)
    assert ModelStore(site.config.data_dir).choices("toys") == []
    assert re.search(
        r"report 1 .*two \w+ +1 .* 0\.71 ", contourd("models", "approve", "two")[1], re.S
    )


def test_a_model_that_draws_nothing_has_missed(site, contourd, tmp_path, monkeypatch):
    site.configure(pipeline="toy-several")
    toy_model(tmp_path / "one", "Parotid_L")
    monkeypatch.setattr(toy, "draw_as", lambda model, scan: toy.Result())
    site.receive(past("A"))
    contourd("report", "--out", "out", "--model", "one")
    (row,) = table(site)
    assert row["cases"] == "0"
    assert row["missed"] == "1"
    assert row["dice_median"] == ""
    assert "Missed in P01" in written(site)


def test_what_a_model_learnt_from_is_left_out_though_it_has_moved(
    site, contourd, tmp_path, no_pictures
):
    site.configure(pipeline="toy-several")
    save(learnt := past("A"), tmp_path / "cases" / "first")
    site.receive([*learnt, *past("B", 4)])
    card = toy_model(folder := tmp_path / "tuned", "Parotid_L").card
    card = card.model_copy(update={"training": training_record_of(["first"])})
    (folder / CARD).write_text(card.model_dump_json())
    with_frames(Model.open(folder), tmp_path / "cases")
    contourd("report", "--out", "out", "--model", "tuned", "--identify")
    outcomes = {row["patient_id"]: row["left_out"] for row in table(site, "cases")}
    assert outcomes == {"A": Omission.LEARNT, "B": ""}
    assert "learnt from 1 of these cases" in written(site)


@pytest.mark.parametrize("where", [(), ("past",)], ids=["archive", "folders"])
def test_the_nodes_untouched_contour_is_no_reference_for_another_model(
    site, contourd, tmp_path, no_pictures, where
):
    site.configure(pipeline="toy-several")
    toy_model(tmp_path / "one", "Parotid_L", "Parotid_R")
    site.take(scan := series())
    site.take([returned := reviewed(site.result(), {"Parotid_L": 1.6}, approved=False)])
    save([*scan, returned], tmp_path / "past")
    contourd("report", *where, "--out", "out", "--model", "one")
    found = {row["structure"]: (row["cases"], row["untouched"]) for row in table(site)}
    assert found["Parotid_R"] == ("0", "1")
    assert where or found["Parotid_L"] == ("1", "0")


def test_a_later_ct_gets_the_models_contours_and_not_carried_ones(site, contourd, no_pictures):
    site.configure(pipeline="toy-replan")
    earlier = past("A", 12)
    for dataset in earlier:
        dataset.StudyDate = "20200101"
    site.receive([*earlier, *past("A")])
    contourd("report", "--out", "out")
    found = [(row["case"], row["dice"]) for row in table(site, "cases")]
    assert found == [("P01.1", "0.5"), ("P01.2", "0.8")]


def test_faulty_cases_are_named_and_stop_no_other(site, contourd, tmp_path, no_pictures):
    twice = past("TWICE", Parotid_L=toy_image() == toy.RIGHT)
    scan = series(toy_image(toy.RAISE), new_study("CRASH"))
    crash = [*scan, draw_structures({"Parotid_L": toy_image() == toy.LEFT}, scan)]
    for datasets in (past("GOOD"), twice, past("LOST")[-1:], crash):
        save(datasets, tmp_path / "past" / datasets[0].PatientID)
    (tmp_path / "past" / "broken.dcm").write_bytes(b"")
    code, printed = contourd("report", "past", "--out", "out", "--identify")
    assert code == 1
    assert "broken.dcm" in printed
    assert "Rename or delete one" in printed
    outcomes = {row["patient_id"]: row["left_out"] for row in table(site, "cases")}
    assert outcomes.pop("CRASH") == Omission.FAILED
    assert "ID CRASH. No figure or verdict counts that" in written(site)
    assert outcomes == {"GOOD": "", "TWICE": Omission.UNUSABLE, "LOST": Omission.NO_SCAN}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--patient", "B"), "no files of the patient B"),
        (("--until", "2001-01-01"), "No patient was found"),
        (("--since", "2002-01-01", "--until", "2001-01-01"), "after the last"),
        (("--model", "none"), "There is no model"),
        ((), Omission.NO_SCAN),
    ],
)
def test_a_report_on_nothing_is_refused(site, contourd, words, said):
    site.receive(past("A")[-1:])
    code, printed = contourd("report", "--out", "out", *words)
    assert code == 1
    assert said in printed
    assert kept(site) == [0, 0]


def test_a_structure_that_goes_out_empty_is_missed(site, contourd, tmp_path, monkeypatch):
    def draw(model, scan):
        larynx = toy.Structure("Larynx", scan.image == toy.STEM, plausible_cm3=(50, 60))
        return toy.Result([larynx])

    monkeypatch.setattr(toy, "draw_as", draw)
    site.configure(pipeline="toy-several")
    toy_model(tmp_path / "one", "Larynx")
    site.receive(past("A", Larynx=toy_image() == toy.STEM))
    contourd("report", "--out", "out", "--model", "one")
    assert [(row["structure"], row["missed"]) for row in table(site)] == [("Larynx", "1")]


def test_an_erasure_leaves_a_dated_note_and_nothing_of_the_patient(site, contourd, no_pictures):
    site.configure(more="[commissioning.limits]\nParotid = { dice = 0.8 }\nLarynx = { dice = 0.5 }")
    site.receive([*past("A"), *past("B"), *past("C", 12)])
    _, printed = contourd("report", "--out", "out")
    assert "no case to judge them on: Larynx" in printed
    assert table(site)[0]["verdict"] == "pass"
    assert "Amended" not in written(site)
    site.configure()
    contourd("erase", "A", "--yes")
    report = newest_report(site)
    (erased,) = report.erased
    assert erased == Case(erased.pseudonym, CaseFigures(), erased_at=erased.erased_at)
    words = words_in(FILES["commissioning.html"](report, True).decode())
    assert (
        f"Amended on {date.fromtimestamp(erased.erased_at)}. Erasure has taken 1 of its 3" in words
    )
    assert "Parotid_L of toy 7 was pass, and is now fail" in words
    assert b"has been erased" in FILES["cases.csv"](report, True)


def test_a_scan_that_was_since_filed_under_another_patient_is_erased_with_them(
    site, contourd, no_pictures
):
    site.receive([*series(study=new_study("WRONG")), *(case := past("WRONG"))])
    contourd("report", "--out", "out")
    for dataset in case:
        dataset.PatientID = "RIGHT"
    site.receive(case)
    contourd("erase", "RIGHT", "--yes")
    assert kept(site) == [0, 0]


def test_a_patient_who_is_erased_during_the_run_is_in_none_of_its_files(
    site, contourd, no_pictures, monkeypatch
):
    def erase_at_the_end(case, detail, done, total):
        if done == total:
            erase(site.archive, "SECRET", None, "user test")

    monkeypatch.setattr("agent.cli.commands.commissioning.print_progress", erase_at_the_end)
    site.receive([*past("SECRET"), *past("B", 12)])
    contourd("report", "--out", "out", "--identify")
    assert "SECRET" not in written(site)
    assert figures(table(site)[0], "dice_max", "erased_cases") == [0.5, 1]
