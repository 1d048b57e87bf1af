import pytest

from agent.dicom.write.synthetic import new_study
from tests.support.console import CHEAP_HASHER, Person, add_users, serving_console
from tests.support.patients.scans import series, toy_image


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    monkeypatch.setattr("agent.archive.accounts.HASHER", CHEAP_HASHER)


@pytest.fixture
def held(site):
    site.take(scan := series(toy_image(cut=True), new_study("SECRET-ID", PatientName="Doe^Jane")))
    return scan


@pytest.fixture
def console(site):
    add_users(site)
    with serving_console(site) as console:
        yield console


@pytest.fixture
def reviewer(site, console):
    with Person(site, "rita") as person:
        yield person


@pytest.fixture
def stranger(site, console):
    with Person(site) as person:
        yield person
