"""QIDO-RS and WADO-RS, against a real Orthanc and a server with faults."""

from urllib.parse import parse_qs, urlsplit

import pytest
from sqlalchemy import select

from agent.archive.tables import Instance, MissingPart
from agent.dicom.write.synthetic import new_study
from agent.dicomweb.multipart import pack
from agent.dicomweb.outcomes import model
from agent.dimse.scu import UnreachableError
from agent.intake.pacs.base import Entry, Study
from agent.intake.pacs.sources import pacs_named
from pipelines.contract import InputError
from tests.support.patients.scans import as_bytes, series
from tests.support.peers.ports import free_port
from tests.support.peers.web import configure, orthanc_peer, post, scripted, serving_web_orthanc

MORE = {"Warning": "299 pacs: There are additional results that can be requested"}


@pytest.fixture
def server():
    with scripted() as server:
        yield server


@pytest.fixture
def pacs(site, server):
    configure(site, f'[dicomweb.pacs]\nurl = "{server.url}"\nretrieve = true')
    return pacs_named(site.archive, site.config, "pacs")


def match(number, patient="P1", **more):
    return model(StudyInstanceUID=f"1.{number}", PatientID=patient, **more)


def asked(call):
    return parse_qs(urlsplit(call.path).query)


def column(site, column):
    with site.archive.reading() as db:
        return db.scalars(select(column)).all()


def test_orthanc_finds_exactly_the_id_whatever_it_holds(site, tmp_path):
    ids, port = ["A", "a", "B", "A,B", "A-B", "A B&limit=1%#", "Müller", "Mäller"], free_port()
    configure(site, f"{orthanc_peer(port)}retrieve = true")
    pacs = pacs_named(site.archive, site.config, "pacs")
    utf8 = {"SpecificCharacterSet": "ISO_IR 192"}
    images = [series(study=new_study(it), AccessionNumber=f"{it},1", **utf8)[0] for it in ids]
    with serving_web_orthanc(tmp_path / "orthanc", port) as orthanc:
        assert post(orthanc, images).status_code == 200
        for image in images:
            found = pacs.studies("PatientID", image.PatientID)
            assert [study.patient_id for study in found] == [image.PatientID]
        assert pacs.studies("AccessionNumber", "Mäller,1") == found
        assert pacs.studies("PatientID", "A,") == []
        pacs.retrieve(*pacs.series_in(*found))
    assert column(site, Instance.sop_uid) == [images[-1].SOPInstanceUID]


@pytest.mark.parametrize("warning", [MORE, {}])
def test_a_server_that_caps_its_answers_is_paged_to_the_end(server, pacs, warning):
    others = [match(8, "P10"), match(9, IssuerOfPatientID="elsewhere"), match("/../x")]
    matches = [*others, *map(match, range(5))]

    def answer(call):
        offset = int(*asked(call).get("offset", [0]))
        return (200, page, warning) if (page := matches[offset : offset + 3]) else (204, b"")

    server.answer = answer
    found = pacs.studies("PatientID", "P1", issuer="here")
    assert [study.uid for study in found] == [f"1.{number}" for number in range(5)]


def test_a_server_that_ignores_the_offset_or_never_ends_is_not_asked_for_ever(server, pacs):
    server.answer = lambda _: (200, [match(1)])
    assert len(pacs.studies("PatientID", "P1")) == 1
    server.answer = lambda _: (200, [match(1)], MORE)
    with pytest.raises(InputError, match="ignores the offset"):
        pacs.studies("PatientID", "P1")
    server.answer = lambda _: (200, [match(f"{len(server.calls)}.{n}") for n in range(501)])
    with pytest.raises(InputError, match="over 1000 matches"):
        pacs.studies("PatientID", "P1")
    server.answer = lambda _: (200, {"error": "no list"})
    with pytest.raises(InputError, match="is not application/dicom"):
        pacs.studies("PatientID", "P1")


def test_an_id_stays_text_and_never_becomes_a_search_for_everyone(server, pacs):
    server.answer = lambda _: (200, [match(1, "1,2 &x=+#")])
    assert len(pacs.studies("PatientID", "1,2 &x=+#")) == 1
    assert "PatientID=1%2C2%20%26x%3D%2B%23&" in server.calls[0].path
    server.answer, server.calls = lambda _: (204, b""), []
    assert pacs.studies("PatientID", "王1") == []
    with pytest.raises(InputError, match="pattern"):
        pacs.studies("PatientID", "P*")
    assert [asked(call)["PatientID"] for call in server.calls] == [["王1"]]


@pytest.mark.parametrize("fault", ["cut off", "partial", "another patient"])
def test_a_series_counts_as_incomplete_until_a_retrieval_brings_it_all(site, server, pacs, fault):
    slices = series()[:4]
    kind, whole = pack(*map(as_bytes, slices))
    status, body = {
        "cut off": (200, whole[:-200]),
        "partial": (206, whole),
        "another patient": (200, whole.replace(b"LO\2\0P1", b"LO\2\0P2", 1)),
    }[fault]
    study = Study(slices[0].StudyInstanceUID, "", "P1", "", "")
    entry = Entry(slices[0].SeriesInstanceUID, "CT", study)
    server.answer = lambda _: (status, body, {"Content-Type": kind})
    with pytest.raises((InputError, UnreachableError)):
        pacs.retrieve(entry)
    assert set(column(site, MissingPart.series_uid)) == {entry.uid}
    assert len(column(site, Instance.id)) == 3 + (fault == "partial")
    good = 200, whole, {"Content-Type": kind}
    server.answer = lambda call: (406, b"") if "*" in call.headers["Accept"] else good
    pacs.retrieve(entry)
    assert len(column(site, Instance.id)) == 4
    assert column(site, MissingPart.cause) == []


def test_a_retrieve_url_is_not_followed(server, pacs):
    with scripted() as other:
        found = match(1, SeriesInstanceUID="1.1.1", RetrieveURL=other.url)
        server.answer = lambda call: (200, [found]) if "?" in call.path else (404, b"")
        with pytest.raises(InputError, match="HTTP 404"):
            pacs.retrieve(*pacs.series_in(*pacs.studies("PatientID", "P1")))
    assert server.calls[-1].path == "/web/studies/1.1/series/1.1.1"
    assert other.calls == []
