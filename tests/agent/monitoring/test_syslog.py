import json
import re
import socket
import ssl
import threading
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pydicom.sr.codedict import codes
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError

import agent
from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Bookmark, Series
from agent.config.schema import ConfigError
from agent.dicom.write.synthetic import new_study
from agent.maintenance.backup_folder import copy_rows
from agent.maintenance.erasure import erase
from agent.monitoring import atna, syslog
from agent.tools.checks.syslog_ldap import hospital_checks
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.peers.hospital import Collector
from tests.support.running import get, metrics, running
from tests.support.unwritable import refusing_rows

OBJECT, PERSON = "ParticipantObjectIdentification", "ActiveParticipant"
# The order of each element's children in the schema of PS3.15 A.5.1, and its required attributes.
CODED = "", {"csd-code", "codeSystemName", "originalText"}
SCHEMA = {
    "AuditMessage": (f"EventIdentification({PERSON})+AuditSourceIdentification({OBJECT})*", set()),
    "EventIdentification": (
        "EventID(EventTypeCode)*(EventOutcomeDescription)?",
        {"EventDateTime", "EventOutcomeIndicator"},
    ),
    PERSON: ("(RoleIDCode)*(MediaIdentifier)?", {"UserID", "UserIsRequestor"}),
    "MediaIdentifier": ("MediaType", set()),
    "AuditSourceIdentification": ("(AuditSourceTypeCode)*", {"AuditSourceID"}),
    "AuditSourceTypeCode": ("", {"csd-code"}),
    OBJECT: (
        "ParticipantObjectIDTypeCodeParticipantObject(Name|Query)(ParticipantObjectDetail)*",
        {"ParticipantObjectID"},
    ),
    "ParticipantObjectDetail": ("", {"type", "value"}),
    **dict.fromkeys(
        ("EventID", "EventTypeCode", "RoleIDCode", "MediaType", "ParticipantObjectIDTypeCode"),
        CODED,
    ),
    **dict.fromkeys(
        ("EventOutcomeDescription", "ParticipantObjectName", "ParticipantObjectQuery"), ("", set())
    ),
}


@pytest.fixture
def collector(tmp_path, monkeypatch):
    monkeypatch.setattr(syslog, "LINGER_SECONDS", 0.01)
    return Collector(tmp_path / "collector")


def forwarder(site, collector, archive=None, **changes):
    site.configure(collector.settings(**changes))
    return syslog.Forwarder(archive or site.archive, site.config, site.config.syslog)


def note(site, count=1):
    for _ in range(count):
        audit.note(site.archive, audit.STARTED, "user test")


def owed(site):
    with site.archive.reading() as db:
        return syslog.backlog(db, site.config.syslog)[0]


def trail(archive):
    with archive.reading() as db:
        return {f"urn:contourd:audit:{e.number}:{e.hash}" for e in db.scalars(select(AuditEntry))}


def objects(message, role):
    found = message.iterfind(f"{OBJECT}[@ParticipantObjectTypeCodeRole='{role}']")
    return [each.get("ParticipantObjectID") for each in found]


def arrived(collector):
    return {uri for message in collector.messages() for uri in objects(message, 13)}


def roles(message):
    coded = (each for each in message.iter(PERSON) if len(each))
    return {int(each[0].get("csd-code")): each.attrib for each in coded}


def valid(xml):
    message = ElementTree.fromstring(xml)
    for element in message.iter():
        children, required = SCHEMA[element.tag]
        assert re.fullmatch(children, "".join(child.tag for child in element))
        assert all(element.get(name) for name in required)
    assert [each.get("UserIsRequestor") for each in message.iter(PERSON)].count("true") == 1
    return message


def messages_of(forwarding):
    with forwarding.archive.reading() as db:
        rows = syslog.unsent(db, forwarding.settings, 1000)
        frames = [frame for row in rows for frame in forwarding.frames_of(db, row)]
    return [valid(frame.decode().partition("\N{BOM}")[2]) for frame in frames]


def test_every_kind_of_event_makes_a_message_that_the_standard_allows(site, collector):
    root, events = Path(agent.__file__).parent, set()
    for path in root.rglob("*.py"):
        if re.search(r'\bEvent\(\s*"', path.read_text()):
            module = import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            events |= {each for each in vars(module).values() if isinstance(each, audit.Event)}
    events = sorted(events, key=lambda event: event.name)
    with site.archive.writing() as db:
        for event in events:
            audit.record(db, event, audit.NODE)
    assert len(events) > 50
    for event, message in zip(events, messages_of(forwarder(site, collector)), strict=True):
        assert message.findtext(".//EventOutcomeDescription") == event.name
        assert event.action in atna.EVENTS[event.code][1], event
        assert event.type or event.code not in (110100, 110113, 110114), event
        if event.code in (110102, 110104, 110112):
            assert roles(message).keys() == {110152, 110153}
        if event.code in range(110102, 110106):
            assert objects(message, 1) == objects(message, 3) == ["unknown"]
    standard = {getattr(codes.DCM, name)[::2][:2] for name in codes.DCM.dir()}
    assert {(str(code), meaning) for code, meaning in atna.MEANINGS.items()} <= standard


def test_a_study_s_messages_say_who_sent_it_to_whom_and_name_no_patient(site, collector, tps):
    site.take(scan := series(study=new_study("SECRET-ID", PatientName="Doe^Jane")))
    site.deliver()
    with site.archive.writing() as db:
        audit.record(db, audit.WITHDRAWN, audit.NODE, db.scalar(select(Series)), reason="Doe's")
    messages = messages_of(forwarder(site, collector))
    by_name = {each.findtext(".//EventOutcomeDescription"): each for each in messages}
    for event, titles in {"received": "SCANNER CONTOURD", "sent": "CONTOURD TPS"}.items():
        ends = (roles(by_name[event])[role]["AlternativeUserID"] for role in (110153, 110152))
        assert " ".join(ends).replace("AETITLES=", "") == titles
        assert objects(by_name[event], 3) == [scan[0].StudyInstanceUID]
        assert objects(by_name[event], 1) == [site.trail()[0]["patient"]]
    for message in messages:
        details = (b64decode(each.get("value")) for each in message.iter("ParticipantObjectDetail"))
        assert not re.search(b"SECRET|Doe", b" ".join([ElementTree.tostring(message), *details]))


def test_with_ids_the_repository_can_tell_who_was_erased(site, collector):
    def patient_in(message):
        patient = message.find(f"{OBJECT}[@ParticipantObjectTypeCodeRole='1']")
        return patient.get("ParticipantObjectID"), patient.findtext("ParticipantObjectName")

    site.receive(series(study=new_study("SECRET-ID"))[:1])
    forwarding, key = forwarder(site, collector, patient_ids=True), site.trail()[0]["patient"]
    assert [*map(patient_in, messages_of(forwarding))] == [("SECRET-ID", key)]
    erase(site.archive, "SECRET-ID", None, "user test")
    assert [*map(patient_in, messages_of(forwarding))] == [(key, key)] * 2


def test_a_batch_goes_once_though_its_bookmark_cannot_be_written(site, collector):
    note(site, 2)
    forwarding = forwarder(site, collector)
    with collector.serving():
        with refusing_rows(site.archive, Bookmark):
            for _ in range(2):
                with pytest.raises(DBAPIError):
                    forwarding.turn()
        forwarding.turn()
    assert len(collector.lines()) == 2
    assert owed(site) == 0


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters() | st.sampled_from('<&"\n\0\ud800'), min_size=1), st.integers(1, 300))
@example('"', 300)  # the longest, once it is escaped
def test_any_text_stays_text_and_fits(site, collector, typed, times):
    typed *= times
    details = dict.fromkeys(("user", "ae_title", "destination", "reason"), typed)
    fields = {"number": 1, "time": "2026-01-01T00:00:00.000+00:00", "event": "x", "type": None}
    fields |= {"action": "E", "outcome": 4, "patient": None, "study": typed, "series": typed}
    entry = audit.Entry(**fields, code=110112, actor="host ::1", details=details)
    [frame] = forwarder(site, collector).framed(entry, "0" * 64, [atna.Subject("0" * 32, typed)])
    size, _, rest = frame.partition(b" ")
    assert int(size) == len(rest) <= syslog.MOST_BYTES
    assert b"\n" not in rest
    assert len(objects(valid(rest.decode().partition("\N{BOM}")[2]), 1)) == 1


def test_rsyslog_gets_a_long_list_whole_and_hears_of_a_damaged_entry(site, collector):
    keys = [f"{number:032}" for number in range(200)]
    note(site)
    audit.note(site.archive, audit.LISTED, "console user zoë", page="jobs", patients=keys)
    with site.archive.writing() as db:
        db.execute(text("DROP TRIGGER audit_no_update"))
        db.execute(text("UPDATE audit SET body = 'torn' WHERE number = 1"))
    with collector.serving():
        forwarder(site, collector).turn()
    damaged, *listed = collector.messages()
    assert damaged.findtext(".//EventOutcomeDescription") == "audit entry unreadable"
    assert [key for message in listed for key in objects(message, 1)] == keys
    assert roles(listed[0])[110153]["UserID"] == "console user zoë"
    assert [line[:26] for line in collector.lines()[:2]] == [
        f"{priority} contourd DICOM+RFC3881 " for priority in (84, 85)
    ]


def test_a_port_in_the_host_is_named(site, collector):
    with pytest.raises(ConfigError, match="Give its port in `port`"):
        forwarder(site, collector, host="127.0.0.1:6514")


def test_nothing_counts_as_sent_unless_both_sides_trust_each_other(site, collector, monkeypatch):
    note(site)
    doubts = (
        {"authority": "other-authority.pem"},
        {"authority": None},
        {"host": "localhost"},
        {"certificate": None, "key": None},
        {"certificate": "else.pem", "key": "else.key"},
    )
    monkeypatch.setattr(syslog, "LINGER_SECONDS", 60)  # a refusal ends it, however late
    with collector.serving():
        for changes in doubts:
            assert forwarder(site, collector, **changes).turn() == syslog.RETRY_SECONDS, changes
            assert owed(site) == 1
        site.configure(collector.settings(host="localhost"))
        [(_, ok, said)] = hospital_checks(site.config)
        assert not ok
        assert "not valid for 'localhost'" in said
        site.configure(collector.settings())
        monkeypatch.setattr(syslog, "LINGER_SECONDS", 0.01)
        assert [ok for _, ok, _ in hospital_checks(site.config)] == [True]
    assert collector.lines() == []


@pytest.mark.parametrize("ending", ["dies", "is silent", "hangs up"])
def test_what_was_written_but_not_read_is_sent_again(site, collector, monkeypatch, ending):
    context, over = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), threading.Event()
    context.load_cert_chain(collector.folder / "server.pem", collector.folder / "server.key")
    closing, unwrap = threading.Event(), ssl.SSLSocket.unwrap

    def close(tls):
        closing.set()
        tls.settimeout(0.05 if ending == "is silent" else 60)
        return unwrap(tls)

    def serve(server):
        with context.wrap_socket(server.accept()[0], server_side=True) as tls:
            if ending == "hangs up":
                tls.shutdown(socket.SHUT_WR)
            (closing if ending == "dies" else over).wait(60)

    monkeypatch.setattr(ssl.SSLSocket, "unwrap", close)
    monkeypatch.setattr(syslog, "LINGER_SECONDS", 60 if ending == "hangs up" else 0.01)
    note(site, 3)
    with (
        socket.create_server(("127.0.0.1", collector.port)) as server,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(serve, server)
        pause = forwarder(site, collector).turn()
        over.set()
    assert pause == syslog.RETRY_SECONDS
    assert owed(site) == 3


def test_an_entry_that_commits_late_is_not_passed_over(pg_site, collector):
    forwarding = forwarder(pg_site, collector)
    waiting = text("SELECT count(*) FROM pg_locks WHERE NOT granted")
    with collector.serving(), Archive.of(pg_site.config) as other, ThreadPoolExecutor() as pool:
        with other.writing() as db:
            audit.record(db, audit.STARTED, "user slow")
            db.flush()
            quick = pool.submit(note, pg_site)
            wait_until(lambda: db.scalar(waiting))
            assert owed(pg_site) == 0
        quick.result()
        forwarding.turn()
    assert arrived(collector) == trail(pg_site.archive)
    assert len(collector.lines()) == 2
    assert owed(pg_site) == 0


def test_numbers_that_a_restored_trail_gives_again_are_sent_too(site, collector, tmp_path):
    with collector.serving(), Archive(tmp_path / "restored") as restored:
        note(site)
        forwarder(site, collector).turn()
        with site.archive.reading() as source, restored.writing() as target:
            copy_rows(source, target)
        note(site, 3)
        forwarder(site, collector).turn()
        audit.note(restored, audit.RESTORED, "user test")
        forwarder(site, collector, restored).turn()
        both = trail(site.archive) | trail(restored)
    assert arrived(collector) == both
    assert len(collector.lines()) == len(both) == 5


def test_a_running_node_loses_nothing_to_an_outage_and_a_kill(site, collector, contourd):
    site.configure(collector.settings())
    note(site, 3)
    with running(site) as node:
        wait_until(lambda: (answer := get(site, "/healthz")) and answer.is_success)
        assert metrics(site)["contourd_audit_unsent"] == len(site.trail())
        assert metrics(site)["contourd_audit_oldest_unsent_seconds"] > 0
        node.kill()
        node.wait()
    assert re.search(r"Audit entries to send +[4-9]", contourd("status")[1])
    with collector.serving(), running(site):
        expected = trail(site.archive)
        wait_until(lambda: owed(site) == 0)
    assert arrived(collector) >= expected
    assert len(expected) >= 5
    detail = collector.messages()[3].find(".//ParticipantObjectDetail[@type='details']")
    assert json.loads(b64decode(detail.get("value")))["version"] == agent.VERSION
