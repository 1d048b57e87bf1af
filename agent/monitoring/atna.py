"""An entry of the audit trail as DICOM's XML audit message (PS3.15 A.5)."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element, SubElement, tostring

from agent.archive.audit import NODE, Entry
from agent.common.escaping import printable
from agent.config.schema import Config

# Each EventID's meaning, and the actions that A.5.3 allows it.
EVENTS = {
    110100: ("Application Activity", "E"),
    110101: ("Audit Log Used", "R"),
    110102: ("Begin Transferring DICOM Instances", "E"),
    110103: ("DICOM Instances Accessed", "CRUD"),
    110104: ("DICOM Instances Transferred", "CRU"),
    110105: ("DICOM Study Deleted", "D"),
    110106: ("Export", "R"),
    110107: ("Import", "C"),
    110110: ("Patient Record", "CRUD"),
    110112: ("Query", "E"),
    110113: ("Security Alert", "E"),
    110114: ("User Authentication", "E"),
}
BEGUN, TRANSFERRED, OF_A_STUDY = 110102, 110104, range(110102, 110106)
ACTIVITY, EXPORT, IMPORT, QUERY, ALERT = 110100, 110106, 110107, 110112, 110113
APPLICATION, LAUNCHER, DESTINATION, SOURCE, TO_MEDIA, FROM_MEDIA = range(110150, 110156)
# A participant object's types, its roles, and the types of its ID.
PERSON, SYSTEM_OBJECT = 1, 2
PATIENT_ROLE, REPORT_ROLE, SECURITY_ROLE = 1, 3, 13
PATIENT_NUMBER, SEARCH_CRITERIA, URI, STUDY_UID = 2, 10, 12, 110180
MEANINGS = {code: meaning for code, (meaning, _) in EVENTS.items()} | {
    110037: "URI",
    110120: "Application Start",
    110121: "Application Stop",
    110122: "Login",
    110123: "Logout",
    110126: "Node Authentication",
    110129: "Security Configuration",
    110131: "Software Configuration",
    110132: "Use of Restricted Function",
    110135: "Object Security Attributes Changed",
    110137: "User Security Attributes Changed",
    APPLICATION: "Application",
    LAUNCHER: "Application Launcher",
    DESTINATION: "Destination Role ID",
    SOURCE: "Source Role ID",
    TO_MEDIA: "Destination Media",
    FROM_MEDIA: "Source Media",
    STUDY_UID: "Study Instance UID",
}
RFC_3881 = {PATIENT_NUMBER: "Patient Number", SEARCH_CRITERIA: "Search Criteria", URI: "URI"}
UNKNOWN = "unknown"
MOST_CHARACTERS, MOST_DETAILS = 100, 1500


@dataclass(frozen=True)
class Participant:
    name: str
    host: str | None = None
    ae_title: str | None = None
    role: int | None = None
    is_requestor: bool = False


@dataclass(frozen=True)
class Subject:
    """The key goes with any ID, since after an erasure it is all that names the patient."""

    key: str
    patient_id: str = ""


def patients_in(entry: Entry) -> list[str]:
    """The keys of all whom it is about."""
    lists = (entry.details.get(name) for name in ("patients", "keys"))
    keys = [key for each in lists if isinstance(each, list) for key in each]
    return [entry.patient] if entry.patient else keys


def message(
    entry: Entry, digest: str, patients: Sequence[Subject], config: Config, host: str
) -> bytes:
    """`digest` is the entry's hash, and `host` this machine's name."""
    root = Element("AuditMessage")
    event = add(
        root,
        "EventIdentification",
        EventActionCode=entry.action,
        EventDateTime=entry.time,
        EventOutcomeIndicator=entry.outcome,
    )
    add_code(event, "EventID", entry.code)
    if entry.type:
        add_code(event, "EventTypeCode", entry.type)
    add(event, "EventOutcomeDescription").text = entry.event
    for participant in participants(entry, config, host):
        add_participant(root, participant)
    source = add(
        root, "AuditSourceIdentification", AuditSourceID=f"{config.listen.ae_title}@{host}"
    )
    SubElement(source, "AuditSourceTypeCode", {"csd-code": "4"})  # an application server
    add_objects(root, entry, digest, patients)
    return b'<?xml version="1.0" encoding="UTF-8"?>' + tostring(root, "unicode").encode()


def participants(entry: Entry, config: Config, host: str) -> list[Participant]:
    node = Participant(NODE, host, config.listen.ae_title)
    details = entry.details
    actor = replace(node if entry.actor == NODE else actor_of(entry, config), is_requestor=True)
    name = details.get("destination") or details.get("peer")
    other = party(str(name), config) if name else None

    def actor_and_node(actor_role: int | None, node_role: int | None) -> list[Participant]:
        if entry.actor == NODE:
            return [replace(actor, role=node_role)]
        return [replace(actor, role=actor_role), replace(node, role=node_role)]

    if entry.code == ACTIVITY:
        return actor_and_node(LAUNCHER, APPLICATION)
    if entry.code == EXPORT:
        return [*actor_and_node(SOURCE, SOURCE), Participant("file", role=TO_MEDIA)]
    if entry.code == IMPORT:
        return [*actor_and_node(DESTINATION, DESTINATION), Participant("file", role=FROM_MEDIA)]
    if entry.code not in (BEGUN, TRANSFERRED, QUERY):
        return actor_and_node(None, None)
    if other is None:
        return [replace(actor, role=SOURCE), replace(node, role=DESTINATION)]
    is_inward = entry.code == TRANSFERRED and entry.action != "R"
    node_role, other_role = (DESTINATION, SOURCE) if is_inward else (SOURCE, DESTINATION)
    return [*actor_and_node(None, node_role), replace(other, role=other_role)]


def actor_of(entry: Entry, config: Config) -> Participant:
    kind, _, name = entry.actor.partition(" ")
    details = entry.details
    if kind == "peer":
        return party(name, config)
    if kind == "host":  # an unknown caller, or someone who failed to sign in
        title = details.get("ae_title")
        return Participant(details.get("user") or title or UNKNOWN, name, title)
    return Participant(entry.actor, details.get("host"))


def party(name: str, config: Config) -> Participant:
    if peer := config.peers.get(name):
        return Participant(name, peer.host, peer.ae_title)
    web = config.dicomweb.get(name)
    return Participant(name, urlsplit(web.url).hostname if web and web.url else None)


def add_participant(root: Element, who: Participant) -> None:
    is_address = who.host and re.fullmatch(r"[\d.]+|.*:.*", who.host)
    element = add(
        root,
        "ActiveParticipant",
        UserID=who.name,
        AlternativeUserID=who.ae_title and f"AETITLES={who.ae_title}",
        UserIsRequestor=str(who.is_requestor).lower(),
        NetworkAccessPointID=who.host,
        NetworkAccessPointTypeCode=who.host and (2 if is_address else 1),
    )
    if who.role:
        add_code(element, "RoleIDCode", who.role)
    if who.role in (TO_MEDIA, FROM_MEDIA):
        add_code(add(element, "MediaIdentifier"), "MediaType", 110037)


def add_objects(root: Element, entry: Entry, digest: str, patients: Sequence[Subject]) -> None:
    # Patients have objects of their own. An earlier release let a job's reason quote its headers.
    left_out = ("patients", "keys", "reason") if patients else ()
    rest = {name: value for name, value in entry.details.items() if name not in left_out}
    details = json.dumps(rest)[:MOST_DETAILS]
    needs_study = entry.code in OF_A_STUDY
    if entry.study or needs_study:
        add_object(root, entry.study or UNKNOWN, SYSTEM_OBJECT, REPORT_ROLE, STUDY_UID)
    if needs_study and not patients:
        patients = [Subject(UNKNOWN)]
    for patient in patients:
        add_object(
            root,
            patient.patient_id or patient.key,
            PERSON,
            PATIENT_ROLE,
            PATIENT_NUMBER,
            name=patient.key,
        )
    if entry.code == QUERY:
        add_object(root, entry.event, SYSTEM_OBJECT, REPORT_ROLE, SEARCH_CRITERIA, query=details)
    # A restored trail gives its numbers again, so the hash is what identifies an entry.
    uri = f"urn:{NODE}:audit:{entry.number}:{digest}"
    trail = add_object(root, uri, SYSTEM_OBJECT, SECURITY_ROLE, URI, name="Security Audit Log")
    if entry.code == ALERT:
        add_detail(trail, "Alert Description", entry.event)
    if entry.series:
        add_detail(trail, "series", short(entry.series))
    if entry.code != QUERY:
        add_detail(trail, "details", details)


def add_detail(parent: Element, kind: str, value: str) -> None:
    SubElement(parent, "ParticipantObjectDetail", type=kind, value=base64(value))


def add_object(
    root: Element, uid: str, kind: int, role: int, id_type: int, name: str = "", query: str = ""
) -> Element:
    element = add(
        root,
        "ParticipantObjectIdentification",
        ParticipantObjectID=uid,
        ParticipantObjectTypeCode=kind,
        ParticipantObjectTypeCodeRole=role,
    )
    add_code(element, "ParticipantObjectIDTypeCode", id_type)
    if query:  # the schema demands one or the other
        add(element, "ParticipantObjectQuery").text = base64(query)
    else:
        add(element, "ParticipantObjectName").text = short(name or uid)
    return element


def add_code(parent: Element, tag: str, code: int) -> None:
    scheme, meanings = ("RFC-3881", RFC_3881) if code in RFC_3881 else ("DCM", MEANINGS)
    named = {"csd-code": str(code), "codeSystemName": scheme, "originalText": meanings[code]}
    SubElement(parent, tag, named)


def add(parent: Element, tag: str, **attributes: object) -> Element:
    given = {name: short(value) for name, value in attributes.items() if value not in (None, "")}
    return SubElement(parent, tag, given)


def short(value: object) -> str:
    """XML has no way to hold a control character."""
    return printable(str(value)[:MOST_CHARACTERS])


def base64(text: str) -> str:
    return b64encode(text.encode(errors="replace")).decode()
