"""Ask a study-root query by QIDO-RS (PS3.18 10.6)."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote

from pydicom import Dataset

from agent.dicom.files import text
from agent.dicomweb.client import Client, body_of, http_status
from agent.dicomweb.outcomes import JSON, key
from pipelines.contract import InputError

PLAIN = "/:@"  # which a query may hold as they are, beside letters, digits and -._~
NOT_ASKED = ("QueryRetrieveLevel", "SpecificCharacterSet")


def search(client: Client, asked: Dataset, most: int) -> list[Dataset]:
    """All matches, or enough to show that there are over `most`. Some may match only loosely."""
    keys = {each.keyword: text(asked, each.keyword) for each in asked}
    keys = {keyword: value for keyword, value in keys.items() if keyword not in NOT_ASKED}
    if asked.QueryRetrieveLevel == "SERIES":
        path = f"studies/{keys.pop('StudyInstanceUID')}/series"
        return pages(client, path, keys, most)
    given = {keyword: value for keyword, value in keys.items() if value}
    escaped = {keyword: quote(value, PLAIN) for keyword, value in given.items()}
    found = pages(client, "studies", keys | escaped, most)
    is_found = any(all(text(each, k) == value for k, value in given.items()) for each in found)
    patterns = {keyword: pattern_for(value) for keyword, value in given.items()}
    is_narrow = all(2 * sum(map(is_plain, value)) > len(value) for value in given.values())
    if not is_found and escaped != given and is_narrow:
        with suppress(InputError):  # not every server takes wildcards
            return pages(client, "studies", keys | patterns, most)
    return found


def is_plain(character: str) -> bool:
    return quote(character, PLAIN) == character


def pattern_for(value: str) -> str:
    """Orthanc 1.10 decodes no escapes, but takes a comma for a list even when it is escaped."""
    pattern = ""
    for character in value:
        if is_plain(character):
            pattern += character
        elif character.isascii():
            pattern += "?"
        elif not pattern.endswith("*"):
            pattern += "*"
    return pattern


def pages(client: Client, path: str, keys: Mapping[str, str], most: int) -> list[Dataset]:
    """Not every server warns that it has capped an answer, so only an empty page ends them."""
    terms = [
        f"{name}={value}" if value else f"includefield={key(name)}" for name, value in keys.items()
    ]
    found: dict[tuple[str, ...], Dataset] = {}
    offset = 0
    while len(found) <= most:
        query = "&".join(terms)
        if offset:
            query += f"&offset={offset}"
        with client.call("GET", f"{path}?{query}", {"Accept": JSON}) as reply:
            if path == "studies":
                client.require_service(reply, "QIDO-RS")
            if reply.status_code not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
                raise InputError(f"It answered a query with {http_status(reply)}.")
            page = matches_in(body_of(reply), set(map(key, keys)))
        before = len(found)
        found |= {tuple(text(match, name) for name in keys): match for match in page}
        if len(found) == before:
            if page and reply.headers.get("warning", "").startswith("299"):
                raise InputError("It has more matches, but ignores the offset of a further page.")
            break
        offset += len(page)
    return list(found.values())


def matches_in(body: bytes, tags: set[str]) -> list[Dataset]:
    """Only what was asked for is read, so a flaw in another attribute does no harm."""
    try:
        matches = json.loads(body.strip() or b"[]")
        if isinstance(matches, list):
            return [Dataset.from_json({t: m[t] for t in tags & m.keys()}) for m in matches]
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(f"Its answer to a query is not {JSON}.")
