"""A site learns which scanners' CTs are passed over, and how to name its simulators."""

import json

from agent.tools.checks.simulators import simulator_checks
from tests.support.patients.plans import ct


def name_simulators(site, *patterns):
    site.top = f"simulators = {json.dumps(patterns)}"
    site.configure()


def passed_over(contourd):
    listed = json.loads(contourd("status", "--json")[1])["passed_over"]
    return {each["scanner"]: each["studies"] for each in listed}


def test_status_names_a_scanner_until_it_is_a_simulator(site, contourd):
    pet_ct = {"StationName": "PETCT1", "DeviceSerialNumber": "70123", "StudyDescription": "PET/CT"}
    daily = ct(StationName="LINAC", DistanceSourceToPatient=1000)
    site.take([*ct(**pet_ct), *ct(1, **pet_ct), *ct(2, StationName="SIM"), *daily])
    assert passed_over(contourd) == {"PETCT1": 2}
    assert "PETCT1" in contourd("status")[1]
    name_simulators(site, "SIM", "70123")
    site.take(ct(3, StationName="ER"))
    assert passed_over(contourd) == {"ER": 1}


def test_check_lists_the_scanners_and_each_pattern_that_matches_none(site):
    def checks():
        return [(subject, ok) for subject, ok, _ in simulator_checks(site.config)]

    name_simulators(site, "CT-SIM*")
    assert checks() == [("simulators", True)]  # nothing has come yet
    daily = ct(StationName="LINAC", DistanceSourceToPatient=1000)
    site.take([*ct(StationName="CTSIM1", ManufacturerModelName="Big Bore"), *daily])
    assert checks() == [("simulators", False), ("scanner CTSIM1", True)]
    name_simulators(site, "big bore")
    assert checks() == [("scanner CTSIM1", True)]
    name_simulators(site, "big bore", "NEW")
    assert checks() == [("simulators", True), ("scanner CTSIM1", True)]
