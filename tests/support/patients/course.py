"""A toy patient's whole course, and what a site has made of it in the end."""

from datetime import date

from pydicom import uid
from sqlalchemy import select

from agent.archive.clinical.baselines import baselines_of, in_use
from agent.archive.tables import Patient, Review
from agent.demo.doses import rtdose, rtplan, study_of
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from agent.reports.cohort.table import cohort
from tests.support.patients.doses import field
from tests.support.patients.plans import ct, planned, tumour
from tests.support.patients.scans import series, toy_image, under_new_uids
from tests.support.patients.visits import drawn, t2


def gland(column=20):
    """The toy's left gland is at column 22. Each column to the right gets 1.5 Gy less."""
    mask = toy_image() < 0
    mask[column : column + 6, 6:14, 2:8] = 1
    return mask


def plan_on(structures, **attributes):
    named = item(
        ReferencedSOPClassUID=uid.RTStructureSetStorage,
        ReferencedSOPInstanceUID=structures.SOPInstanceUID,
    )
    own = {"ApprovalStatus": "APPROVED", "ReferencedStructureSetSequence": [named]}
    return rtplan(**study_of(structures) | own | attributes)


def reviewed_on(dataset, approval, day):
    """Another copy of the same object."""
    review = {"ApprovalStatus": approval, "ReviewDate": day, "ReviewTime": "100000"}
    return under_new_uids(dataset, SOPInstanceUID=dataset.SOPInstanceUID, **review)


def staging_pet_ct(**attributes):
    """Its headers do not give it away: only the PET in its frame of reference does."""
    study = new_study("P", date(2023, 11, 20), **attributes)
    return series(study=study), series(study=study, modality="PT")


def whole_course():
    """By name, what is sent in one go. Each object has its date, as a planning system gives it."""
    first, later, before = ct(), ct(4), t2(study=new_study("P", date(2023, 12, 17)))
    staging, pet = staging_pet_ct()
    misnamed = {"Parotid_R": gland(), "GTVp": tumour(2)}
    draft = planned(first, misnamed, approval="UNAPPROVED", StructureSetDate="20240102")
    final = planned(first, {"Parotid_L": gland(), "GTVp": tumour()}, StructureSetDate="20240103")
    wrong = planned(first, {"Brainstem": tumour()}, StructureSetDate="20240104")
    plan = plan_on(final)
    return {
        "staging CT": staging,
        "PET": pet,
        "planning CT": first,
        "draft": [draft],
        "approved set": [final],
        "set, as approved": [reviewed_on(wrong, "APPROVED", "20240104")],
        "set, as rejected": [reviewed_on(wrong, "REJECTED", "20240105")],
        "plan": [plan],
        "dose": [rtdose(field(), plan)],
        "daily image": ct(2, DistanceSourceToPatient=1000),
        "later CT": later,
        "baseline T2": before,
        "baseline set": [drawn(before, ApprovalStatus="APPROVED")],
        "follow-up T2": t2(3),
    }


def outcome_at(site):
    """With no number or key that the order of arrival decides."""
    last_jobs = {job["series_uid"]: job for job in site.jobs()}
    jobs = {
        scan: (job["state"], [(s["name"], s["cm3"], s["baseline_cm3"]) for s in job["structures"]])
        for scan, job in last_jobs.items()
        if job["state"] != "withdrawn"
    }
    with site.archive.reading() as db:
        baseline = in_use(baselines_of(db, db.scalars(select(Patient.key)).first()))
        reviews = db.scalars(select(Review))
        return {
            "jobs": jobs,
            "baseline": baseline and (baseline.series_uid, baseline.volumes),
            "reviews": {(r.job.series_uid, r.structure): (r.ruling, r.dice) for r in reviews},
            "cohort": [row._replace(pseudonym="")._asdict() for row in cohort(db, {})],
        }
