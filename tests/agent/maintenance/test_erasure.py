import os
from pathlib import Path

import numpy as np
import pytest
from pydicom.uid import generate_uid
from sqlalchemy import create_engine, text

from agent.archive.instances.filing import INCOMING, Filed
from agent.common.disk import write_file
from agent.demo.doses import study_of
from agent.dicom.write.synthetic import new_study
from agent.reports.agreement.monthly import agreement_by_month
from agent.training.archive_cases import reviewed_scans
from tests.support.patients.doses import ball, dose_on, outlined, take
from tests.support.patients.plans import ct, inheriting, planned, registration, tumour
from tests.support.patients.scans import as_bytes, series, toy_image
from tests.support.patients.visits import baseline, t2

NAME = "Forgotten^Person"


def bytes_of(site):
    return b"".join(path.read_bytes() for path in site.config.data_dir.rglob("*") if path.is_file())


def test_nothing_of_an_erased_patient_is_left_and_the_trail_still_verifies(any_site, contourd):
    site, who = any_site, {"PatientID": "ERASE-ME", "PatientName": NAME}
    site.take([*baseline(**who), *t2(3, **who), *series(study=new_study("STAYS"))])
    site.take(series(toy_image(cut=True), new_study("", **who)))
    site.actions.reject(3, "Mrs Forgotten moved.")
    head = contourd("audit", "verify")[1].split()[-1]
    assert "4 series" in contourd("erase", "ERASE-ME", "--dry-run")[1]
    assert "Mrs Forgotten moved" in contourd("audit")[1]
    assert contourd("erase", "ERASE-ME", "--yes")[0] == 0
    left = bytes_of(site) + contourd("audit", "export")[1].encode()
    assert b"ERASE-ME" not in left
    assert b"Forgotten" not in left
    assert b"STAYS" in left
    assert [job["patient_id"] for job in site.jobs()] == ["STAYS"]
    assert contourd("audit", "verify", "--head", head)[0] == 0


def test_copies_that_were_since_corrected_to_another_patient_go_too(site, contourd):
    site.take(scan := series(study=new_study("WRONG-ID")))
    for dataset in scan:
        dataset.update({"PatientID": "RIGHT", "PatientName": "Right^One"})
    site.take(scan)
    contourd("erase", "WRONG-ID", "--yes")
    assert b"WRONG-ID" not in bytes_of(site)
    assert site.states() == ["held"]
    site.actions.release(2)


@pytest.mark.parametrize(("patient", "said"), [("P1", "Give --issuer"), ("%", "no patient")])
def test_an_unclear_request_erases_nobody(site, contourd, patient, said):
    for issuer in "AB":
        site.take(series(IssuerOfPatientID=issuer))
    assert said in contourd("erase", patient, "--yes")[1]
    assert len(site.jobs()) == 2
    contourd("erase", "P1", "--issuer", "A", "--yes")
    assert len(site.jobs()) == 1


@pytest.mark.parametrize("indexed", [0, 3])
def test_an_image_that_a_crash_left_out_of_the_index_goes_too(site, contourd, indexed):
    scan, others = series(study=new_study("ERASE-ME")), series(study=new_study("STAYS"))
    site.receive(scan[:indexed])
    for dataset in (scan[-1], others[0]):
        filed = Filed.of(dataset, as_bytes(dataset))
        write_file(site.archive.folder / filed.path, filed.content)
    assert f"{indexed + 1} files" in contourd("erase", "ERASE-ME", "--yes")[1]
    assert b"ERASE-ME" not in bytes_of(site)
    assert b"STAYS" in bytes_of(site)


def test_what_was_half_written_goes_unless_it_is_anothers(site, contourd):
    site.take(scan := series(study=new_study("ERASE-ME", PatientName=NAME)))
    site.take(series(study=new_study("STAYS")))
    data, ours, theirs = site.config.data_dir, as_bytes(scan[0]), as_bytes(series()[0])
    result = (data / "results/1/plain/RTSTRUCT.dcm").read_bytes()
    name = ours.index(NAME.encode())
    for number, end in enumerate((len(ours), len(ours) // 2, name + len(NAME), name + 9)):
        for folder in (data / INCOMING, *data.glob("images/??/*")):
            write_file(path := folder / f".partial-{number}", ours[:end])
            if end == name + 9:  # not even the name is whole
                os.utime(path, (0, 0))
    for path in (".partial-a/plain/.partial-b", ".partial-c/plain/RTSTRUCT.dcm", "9/plain/SR.dcm"):
        write_file(data / "results" / path, result)
    write_file(arriving := data / INCOMING / ".partial-theirs", theirs)
    assert contourd("erase", "ERASE-ME", "--yes")[0] == 0
    assert b"Forgotten" not in bytes_of(site)
    assert [*data.rglob(".partial-*")] == [arriving]


@pytest.fixture
def corrected(site):
    site.take(scan := series(study=new_study("WRONG-ID", PatientName=NAME)))
    for dataset in scan:
        dataset.update({"PatientID": "RIGHT-ID", "PatientName": "Right^One"})
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    site.take(scan)
    return site


def test_a_wrong_id_goes_and_the_series_sent_with_new_uids_stays(corrected, contourd):
    assert contourd("erase", "WRONG-ID", "--yes")[0] == 0
    corrected.work()
    left = bytes_of(corrected)
    assert b"WRONG-ID" not in left
    assert b"Forgotten" not in left
    assert [job["patient_id"] for job in corrected.jobs()] == ["RIGHT-ID"]
    assert len([*corrected.config.data_dir.glob("images/??/*/*")]) == 12
    assert contourd("verify")[0] == 0


def test_the_right_patient_takes_the_wrongly_named_copies_along(corrected, contourd):
    assert contourd("erase", "RIGHT-ID", "--yes")[0] == 0
    left = bytes_of(corrected)
    assert [word for word in (b"RIGHT-ID", b"WRONG-ID", b"Forgotten") if word in left] == []


def test_postgresql_keeps_the_name_in_no_dead_row_or_statistic(pg_site, contourd):
    for _ in range(2):
        pg_site.receive(series(study=new_study("ERASE-ME", PatientName=NAME))[:2])
    dose = dose_on(series(study=new_study("ERASE-ME"))[0], SeriesDescription=NAME)
    take(pg_site, dose, outlined(study_of(dose), Forgotten=ball(0, 0, 120, 2, 2)))
    engine = create_engine(pg_site.archive.engine.url, isolation_level="AUTOCOMMIT")
    with engine.connect() as db:

        def stored():
            db.execute(text("CHECKPOINT"))
            oid = db.scalar(text("SELECT oid FROM pg_database WHERE datname = current_database()"))
            folder = Path(db.scalar(text("SHOW data_directory")), "base", str(oid))
            return b"".join(path.read_bytes() for path in folder.iterdir())

        db.execute(text("ANALYZE patients, series"))
        assert NAME.encode() in stored()
        assert contourd("erase", "ERASE-ME", "--yes")[0] == 0
        assert [word for word in (b"Forgotten", b"ERASE-ME") if word in stored()] == []
    engine.dispose()


def test_a_re_plan_is_scored_backed_up_and_erased_whatever_its_rois_are_called(
    site, contourd, tmp_path
):
    inheriting(site, '[aliases]\nParotid_L = ["OSD li"]')
    first, later = ct(PatientName=NAME), ct(4, PatientName=NAME)
    masks = {"OSD li": toy_image() == 700, "GTV Forgotten": tumour()}
    start = registration(later[0], first[0], np.eye(4))
    site.take([*first, planned(first, masks), start, *later])
    site.actions.release(site.verdict(later[0])["verdicts"][0]["job"])
    site.take([planned(later, masks | {"GTV Forgotten": tumour(6)}, approval="")])
    with site.archive.reading() as db:
        scored = {each.structure for each in agreement_by_month(db) if each.model == "(carried)"}
    assert scored == {"GTV (carried)", "Parotid_L"}
    (readers,) = reviewed_scans(site.archive, ["Parotid_L"], site.config.spellings).values()
    assert {frozenset(), frozenset(["Parotid_L"])} == {read().unchecked for read in readers}
    assert start.SeriesInstanceUID in {entry["series"] for entry in site.trail()}

    assert contourd("backup", "backup")[0] == 0
    kept, saved = (
        {path.relative_to(root) for path in root.rglob("*.dcm")}
        for root in (site.config.data_dir, tmp_path / "backup")
    )
    assert kept == saved
    assert sum("REG" in path.name for path in saved) == 2
    assert contourd("erase", "P", "--yes")[0] == 0
    assert b"Forgotten" not in bytes_of(site)
    assert [*site.config.data_dir.rglob("*.dcm")] == []
