import json
from datetime import date

import pytest

from agent.archive.clinical.baselines import baselines_of, in_use
from agent.dicom.write.synthetic import new_study
from pipelines.contract import Code
from tests.support.findings import codes_of
from tests.support.patients.plans import ct, inheriting, planned, tumour
from tests.support.patients.scans import toy_image
from tests.support.patients.visits import drawn, t2

GLANDS = {"Lt Parotid": 700, "parotid_R": 800}


@pytest.fixture
def planning(site):
    inheriting(site, rule="enabled = false")
    slices = ct()
    return [*slices, planned(slices, {name: toy_image() == hu for name, hu in GLANDS.items()})]


def t2_jobs(site):
    jobs = (job for job in site.jobs() if job["rule"] == "follow-up-t2")
    return [job for job in jobs if job["state"] != "withdrawn"]


def smaller():
    mask = toy_image() == 700
    mask[:, :, :4] = 0
    return mask


def test_the_earliest_t2_gets_the_glands_which_are_the_baseline_once_released(site, planning):
    for batch in (later := t2(3), planning, first := t2()):
        site.take(batch)
    (job,) = t2_jobs(site)
    assert job["state"] == "held"
    assert job["series_uid"] == first[0].SeriesInstanceUID
    assert "proposed on an earlier T2" in site.reasons(later[0])
    site.actions.release(job["id"], only=["Parotid_L"])
    site.work()
    assert site.jobs()[job["id"] - 1]["progress"] == "sending"
    (left,) = (job := t2_jobs(site)[-1])["structures"]
    assert job["state"] == "released"
    assert left["baseline_cm3"] == 2.592
    assert left["cm3"] == 2.16

    def carried_is_in_use():
        with site.archive.reading() as db:
            return in_use(baselines_of(db, job["patient_key"])).carried

    site.take([drawn(later, smaller(), names=("Parotid_L", "other"))])  # that result, edited
    assert carried_is_in_use()
    site.take([own := drawn(later, tumour(), names=("Parotid_L", "other"))])
    assert not carried_is_in_use()
    assert "from a later scan" in site.reasons(own)


def test_a_clinicians_own_contours_displace_a_released_proposal(site, planning, contourd):
    site.take([*planning, *(first := t2()), *t2(3)])
    _, said = contourd("jobs", "release", t2_jobs(site)[0]["id"])
    assert said.endswith(" to tps. Its glands are kept as the patient's baseline.\n")
    site.take([drawn(first, smaller(), names=("Parotid_L", "other"), StructureSetDate="20230101")])
    job = t2_jobs(site)[-1]
    assert job["state"] == "released"
    assert job["structures"][0]["baseline_cm3"] == 1.728
    listed = json.loads(contourd("baselines", "--json")[1])
    assert {each["carried"]: each["state"] for each in listed} == {
        True: "replaced",
        False: "in use",
    }


def test_a_strangers_t2_is_held_and_leaves_the_turn_to_the_next(site, planning, contourd):
    site.take([*planning, *t2(image=toy_image(empty=True)), *t2(3)])
    stranger, proposal = t2_jobs(site)
    assert stranger["state"] == "held"
    assert stranger["structures"] == []
    assert proposal["state"] == "held"
    assert "has no contours" in contourd("jobs", "release", stranger["id"])[1]
    site.actions.reject(stranger["id"], "It is not hers.")
    assert Code.BASELINE_DOUBTED in codes_of(proposal)


def test_a_proposal_moves_on_from_a_refiled_t2_and_yields_to_a_clinicians_contours(site, planning):
    site.receive([*planning, *(first := t2()), *(later := t2(3))])
    site.route()
    first[0].PatientID = "Q"
    site.receive(first[:1])
    site.route()
    assert [job["series_uid"] for job in t2_jobs(site)] == [later[0].SeriesInstanceUID]
    site.take([drawn(later, smaller())])
    assert t2_jobs(site) == []


def test_a_series_that_shows_nothing_stays_held_while_its_sibling_gets_the_glands(site, planning):
    study = new_study("P", date(2024, 1, 1))
    site.take([*planning, *t2(image=toy_image(empty=True), study=study), *t2(study=study)])
    assert [(job["state"], bool(job["structures"])) for job in site.jobs()] == [
        ("held", False),
        ("held", True),
    ]
