import pytest

from agent.archive.disk import write_file
from agent.archive.filing import Filed
from agent.demo.scanner import new_study
from tests.support.scans import as_bytes, series, toy_image
from tests.support.visits import baseline, t2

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
    assert (b"ERASE-ME" in left, b"Forgotten" in left, b"STAYS" in left) == (False, False, True)
    assert [job["patient_id"] for job in site.jobs()] == ["STAYS"]
    assert contourd("audit", "verify", "--head", head)[0] == 0


def test_copies_that_were_since_corrected_to_another_patient_go_too(site, contourd):
    site.take(scan := series(study=new_study("WRONG-ID")))
    for dataset in scan:
        dataset.update({"PatientID": "RIGHT", "PatientName": "Right^One"})
    site.take(scan)
    contourd("erase", "WRONG-ID", "--yes")
    assert (b"WRONG-ID" in bytes_of(site), site.states()) == (False, ["held"])
    site.actions.release(2)


@pytest.mark.parametrize(("patient", "said"), [("P1", "Give --issuer"), ("%", "no patient")])
def test_an_unclear_request_erases_nobody(site, contourd, patient, said):
    for issuer in "AB":
        site.take(series(IssuerOfPatientID=issuer))
    assert (said in contourd("erase", patient, "--yes")[1], len(site.jobs())) == (True, 2)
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
    assert (b"ERASE-ME" in bytes_of(site), b"STAYS" in bytes_of(site)) == (False, True)
