"""Only a planning CT is contoured. The others get a verdict, and no job."""

from datetime import date

import pytest
from pydicom import Dataset

from agent.dicom.files import Header
from agent.dicom.frames import Frame
from agent.dicom.write.synthetic import new_study
from agent.inputs import ct_origin
from agent.reports.cohort import table, trend
from agent.tools.batch import open_batch
from tests.support.patients.course import gland, plan_on, staging_pet_ct
from tests.support.patients.plans import carried_in, ct, inheriting, planned
from tests.support.patients.scans import save, series
from tests.support.patients.visits import baseline, t2


def frame_with(attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return Frame(Header(None, dataset))


@pytest.mark.parametrize(
    ("attributes", "is_daily"),
    [
        ({"Manufacturer": "TomoTherapy Incorporated", "ManufacturerModelName": "Hi-Art"}, True),
        ({"Manufacturer": "Accuray", "ManufacturerModelName": "Radixact X9"}, True),
        ({"Manufacturer": "ELEKTA", "SeriesDescription": "CBCT Head and Neck"}, True),
        ({"Manufacturer": "ELEKTA", "StationName": "XVI-LINAC2"}, True),
        ({"SeriesDescription": "kVCBCT_01"}, True),
        ({"ManufacturerModelName": "Halcyon"}, True),
        ({"DistanceSourceToPatient": 850}, True),
        ({"Manufacturer": "ELEKTA", "SeriesDescription": "Head and neck"}, False),
        ({"SeriesDescription": "Reference for CBCT", "DistanceSourceToPatient": 595}, False),
        ({"ManufacturerModelName": "Hi-Art", "SeriesDescription": "kVCT Image Set"}, False),
        ({"ManufacturerModelName": "SOMATOM go.Sim", "StationName": "ROBIN"}, False),
    ],
)
def test_a_daily_image_is_known_by_its_physics_or_its_machine(attributes, is_daily):
    assert ct_origin.is_daily_image(frame_with(attributes)) == is_daily


@pytest.mark.parametrize(
    ("attributes", "is_emission"),
    [
        ({"StudyDescription": "PET/CT FDG WHOLE BODY"}, True),
        ({"ProtocolName": "PETCT_WholeBody"}, True),
        ({"SeriesDescription": "AC CT WB 3.0"}, True),
        ({"SeriesDescription": "CTAC 3.75"}, True),
        ({"StudyDescription": "Bone SPECT-CT"}, True),
        ({"ManufacturerModelName": "Biograph128_mCT"}, False),
        ({"StudyDescription": "RT planning, with PET fusion"}, False),
        ({"SeriesDescription": "Petrous bone, spectral"}, False),
    ],
)
def test_a_header_can_say_that_it_is_part_of_an_emission_study(attributes, is_emission):
    assert ct_origin.names_emission(frame_with(attributes)) == is_emission


@pytest.mark.parametrize(("together", "states"), [(True, []), (False, ["withdrawn"])])
def test_the_ct_of_a_pet_ct_gets_a_verdict_that_names_its_scanner(site, together, states):
    staging, pet = staging_pet_ct(StationName="PETCT1")
    site.receive(staging)
    if not together:
        site.work()
    site.take(pet)
    assert site.states() == states
    assert "not_a_planning_ct" in site.codes(staging[0])
    assert 'name "PETCT1" and all your other planning scanners' in site.reasons(staging[0])


def test_no_target_is_carried_onto_a_pet_ct_after_treatment(site):
    inheriting(site)
    site.take([*(first := ct()), planned(first), *ct(20, StudyDescription="PET/CT")])
    assert site.states() == ["sending"]


@pytest.mark.parametrize("evidence", ["targets", "a plan"])
def test_a_pet_ct_that_is_planned_on_is_a_planning_ct(site, evidence):
    staging, pet = staging_pet_ct()
    organs = planned(staging, {"Parotid_L": gland()})
    site.take([*staging, *pet, organs])
    assert site.states() == []
    site.take([planned(staging) if evidence == "targets" else plan_on(organs)])
    assert site.states() == ["sending"]


def test_with_simulators_named_only_theirs_are_contoured(site):
    site.top = 'simulators = ["petct*", "70123"]'
    site.configure()
    staging, pet = staging_pet_ct(StationName="PETCT1")
    site.take(
        [*staging, *pet, *ct(DeviceSerialNumber="70123"), *(other := ct(1, StationName="ER"))]
    )
    assert site.states() == ["sending", "sending"]
    assert "not among the simulators" in site.reasons(other[0])


def test_naming_simulators_later_neither_ends_nor_begins_work_on_old_scans(site):
    site.take([*ct(StationName="OLD"), *ct(1, StationName="SIM", StudyDescription="PET/CT")])
    site.top = 'simulators = "SIM"'
    site.configure()
    site.take(t2())
    assert site.states() == ["sending"]


@pytest.mark.parametrize(("as_the_node", "jobs"), [(False, 1), (True, 0)])
def test_a_person_who_names_the_files_gets_any_ct_contoured(site, tmp_path, as_the_node, jobs):
    staging, pet = staging_pet_ct()
    with open_batch(site.config, as_the_node=as_the_node) as batch:
        batch.index(save([*staging, *pet], tmp_path / "in"))
        assert len(batch.waiting_jobs()) == jobs


@pytest.mark.parametrize("keyword", ["AcquisitionDate", "SeriesDate", "StudyDate"])
def test_a_rescan_in_the_same_study_and_frame_is_a_visit_of_its_own(site, keyword):
    inheriting(site)
    study = new_study("P", date(2024, 1, 1))
    first, rescan = (series(study=study, **{keyword: day}) for day in ("20240101", "20240129"))
    site.take([*rescan, *first, planned(first)])
    assert site.states() == ["sending", "held"]
    assert "GTV 70" in carried_in(site.jobs()[1])


def test_the_cohort_and_the_trend_count_months_from_the_first_plan(site):
    first = ct(4)
    site.take([*baseline(), *first, structures := planned(first), plan_on(structures), *t2(6)])
    with site.archive.reading() as db:
        (points,) = trend.cohort(db).values()
        rows = table.cohort(db, {})
    assert sorted({point.months for point in points}) == [-0.9, 5.1]
    assert sorted({row.months for row in rows}) == [-0.9, 0, 5.1]
