from agent.dicom.write.synthetic import new_study
from agent.reports.cohort.deidentify import anonymous, words_that_name
from agent.reports.dose.history import history_of
from tests.support.patients.scans import series

SHOWN = {
    "GTV Mueller": "GTV [patient]",
    "GTV Mu\N{COMBINING DIAERESIS}ller": "GTV [patient] (2)",
    "CTVmuller": "CTV[patient]",
    "BoostMullerNew": "Boost[patient]New",
    "Li_boost": "[patient]_boost",
    "Flap RT-77": "Flap [patient]",
    "GTV_12.03.26": "GTV_[number]",
    "GTV_2026-03-19": "GTV_[number] (2)",
    "Node 3 Mar 2026": "Node [number]",
    "Scar19600101": "Scar[number]",
} | {name: name for name in ("Lips", "Lingual", "PTV_70_63_56", "PTV_6996", "CTV 59.4", "GTV1")}


def test_a_name_or_date_that_was_typed_into_an_roi_stays_on_the_site(site):
    site.take(ct := series(study=new_study("RT-77", PatientName="Müller^Li")))
    with site.archive.reading() as db:
        telling = words_that_name(history_of(db, site.verdict(ct[0])["patient_key"]))
    assert anonymous(SHOWN, telling) == SHOWN
