import pytest

from agent.dicom.write.synthetic import new_study
from pipelines.contract import Code
from tests.support.findings import codes_of
from tests.support.patients.scans import series


def findings(site):
    return " ".join(each["text"] for each in site.jobs()[-1]["findings"])


def test_a_known_study_under_another_patient_id_is_held(site):
    site.take(first := series())
    site.take(series(study=new_study("P2", StudyInstanceUID=first[0].StudyInstanceUID)))
    assert site.states()[-1] == "held"
    assert Code.IDENTITY_CLASH in codes_of(site.jobs()[-1])
    assert "under another PatientID" in findings(site)


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"PatientName": "Someone^Else"}, "held"),
        ({"PatientBirthDate": "19991231"}, "held"),
        ({"PatientName": "GENERATED^p1^Middle", "PatientBirthDate": ""}, "sending"),
        ({"PatientName": "Someone^Else", "IssuerOfPatientID": "Elsewhere"}, "sending"),
    ],
)
def test_one_id_with_two_identities_is_held(site, change, state):
    site.take(series())
    site.take(series(**change))
    assert site.states()[-1] == state
    assert (Code.IDENTITY_CLASH in codes_of(site.jobs()[-1])) == (state == "held")


def test_a_release_by_a_person_settles_a_change_of_name(site):
    site.take(series())
    site.take(series(PatientName="Married^Name"))
    site.actions.release(2)
    site.take(series(PatientName="Married^Name"))
    site.take(series())
    assert site.states()[2:] == ["sending", "held"]
