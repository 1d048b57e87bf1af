"""STOW-RS as a way in."""

import socket
import ssl
import tracemalloc
from contextlib import contextmanager
from copy import deepcopy
from xml.etree import ElementTree

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from sqlalchemy import select

from agent.archive.tables import Instance, MissingPart
from agent.config.schema import ConfigError
from agent.demo.scanner import transmit
from agent.dicom.write.header import item
from agent.dicomweb.multipart import Unpacker, pack
from agent.dicomweb.outcomes import XML
from agent.dimse.scu import Caller, UnreachableError, contexts_for
from agent.intake.listener import Listener
from agent.intake.receiving import BROKEN_OFF
from agent.intake.stow.listener import WebListener
from agent.tools.checks.node import check_web_peer
from tests.support import wait_until
from tests.support.patients.scans import as_bytes, series
from tests.support.peers.ports import free_port
from tests.support.peers.web import BEARER, INBOUND, TOKEN, begin_post, client_of, configure, post
from tests.support.running import address


@contextmanager
def listening(site, more="", stow=""):
    configure(site, INBOUND.format(free_port(), stow) + more)
    with (
        Listener(site.archive, site.config) as listener,
        WebListener(listener.open_transfers, site.config),
        client_of(site.config.stow.url, headers=BEARER) as http,
    ):
        http.listener = listener
        yield http


@pytest.fixture
def http(site):
    with listening(site, "[limits]\nobject_mb = 1\nassociations = 1") as http:
        yield http


def column(site, column):
    with site.archive.reading() as db:
        return db.scalars(select(column)).all()


def reasons(reply):
    module = Dataset.from_json(reply.text)
    failed = [*module.get("FailedSOPSequence", ()), *module.get("OtherFailuresSequence", ())]
    return reply.status_code, [each.FailureReason for each in failed]


@given(st.lists(st.binary(max_size=40).map(b"\r\n--".__add__), max_size=4), st.integers(1, 90))
def test_parts_come_out_the_same_however_the_body_is_cut(files, size):
    kind, body = pack(*files)
    parts = [b""]
    unpacker = Unpacker(kind, lambda it: parts.append(parts.pop() + it), lambda: parts.append(b""))
    for start in range(0, len(body), size):
        unpacker.feed(body[start : start + size])
    assert parts[:-1] == files
    assert unpacker.is_whole


def test_what_is_answered_for_is_filed_and_audited_as_by_c_store(site, http):
    slices = series()
    stale = as_bytes(slices[0]).replace(slices[0].SOPInstanceUID[-9:].encode(), b"1" * 9, 1)
    reply = post(http, [b"MZ" + stale[2:], *slices[1:]])
    stored = Dataset.from_json(reply.text).ReferencedSOPSequence
    assert reasons(reply) == (200, [])
    assert [it.ReferencedSOPInstanceUID for it in stored] == [it.SOPInstanceUID for it in slices]
    (entry,) = site.trail()
    assert entry["actor"] == "peer router"
    assert entry["details"]["objects"] == {"new": 12}
    transmit(slices[:1], address(site))
    wait_until(lambda: not http.listener.series_being_fed())
    assert len(column(site, Instance.digest)) == 12  # the very same file
    site.work()
    assert site.states() == ["sending"]


def test_each_object_that_fails_is_named_and_its_series_waits_for_it(site, http):
    good, large, cut, video, *_ = series()
    large.add_new("ICCProfile", "OB", bytes(10**6))
    syntaxes = (
        each.encode() for each in (uid.ExplicitVRLittleEndian + "\0", "1.2.3.4.5.6.7.8.9.10")
    )
    bad = [large, as_bytes(cut)[:-10], as_bytes(video).replace(*syntaxes)]
    assert reasons(post(http, [good, *bad])) == (202, [0xC000, 0xC000, 0xC122])
    assert set(column(site, MissingPart.awaited)) == {
        it.SOPInstanceUID for it in (large, cut, video)
    }
    assert reasons(post(http, [good], "studies/1.2.3")) == (409, [0xC000])
    reply = post(http, [good], f"studies/{good.StudyInstanceUID}", Accept=XML)
    assert good.SOPInstanceUID in ElementTree.fromstring(reply.content).itertext()
    assert len(column(site, Instance.id)) == 1
    assert "not stored" in site.events()


def test_a_part_that_may_have_been_an_image_counts_against_the_series_around_it(site, http):
    slices = series()
    directory = item(SOPClassUID=uid.MediaStorageDirectoryStorage, SOPInstanceUID="1.2")
    directory.file_meta = deepcopy(slices[0].file_meta)
    assert reasons(post(http, [slices[0], directory, b"a note"])) == (202, [0x0122, 0xC000])
    assert column(site, MissingPart.cause) == []
    assert post(http, [*slices[:-1], b""]).status_code == 202
    assert column(site, MissingPart.series_uid) == [slices[0].SeriesInstanceUID]
    post(http, slices)
    assert column(site, MissingPart.cause) == []


def test_a_request_that_is_not_stow_is_refused_by_name(site, http, monkeypatch):
    image = series()[0]
    for headers in (
        {"Content-Type": "application/dicom"},
        {"Content-Type": "multipart/related"},
        {"Content-Type": 'multipart/related; type="application/dicom+json"; boundary=a'},
        {"Content-Encoding": "gzip"},
    ):
        assert post(http, [image], **headers).status_code == 415
    assert post(http, [image], **{"Content-Type": "multipart/related; boundary=a"}).is_client_error
    assert post(http, []).status_code == 400
    assert http.get("studies").status_code == 405
    assert site.events() == []
    monkeypatch.setattr("agent.intake.multipart.MOST_FRAMES", 1)
    assert post(http, [image, image]).status_code == 413


def test_only_a_peers_present_token_lets_in_and_none_is_written_down(site, http, capsys):
    for shown in ("", "Bearer", f"Basic {TOKEN}", f"Bearer {TOKEN}x", b"Bearer \xe4"):
        assert post(http, series()[:1], Authorization=shown).status_code == 401
    (site.path.parent / "token").write_text("")
    assert post(http, series()[:1]).status_code == 401
    assert post(http, series()[:1], Authorization="Bearer").status_code == 401
    assert site.events() == ["association rejected"]
    assert TOKEN not in f"{site.trail()}{capsys.readouterr()}"


@pytest.mark.parametrize("ending", ["hung up", "no last boundary", "silence"])
def test_a_request_that_breaks_off_interrupts_its_series(site, http, ending, monkeypatch):
    slices = series()
    if ending == "silence":
        monkeypatch.setattr("agent.intake.stow.listener.IDLE_SECONDS", 1)
    with begin_post(site, slices[:11], is_all=ending == "no last boundary") as connection:
        if ending == "hung up":
            assert wait_until(http.listener.series_being_fed) == {slices[0].SeriesInstanceUID}
        else:
            assert connection.recv(12) == b"HTTP/1.1 400"
    wait_until(lambda: not http.listener.series_being_fed())
    monkeypatch.undo()
    assert set(column(site, MissingPart.cause)) == {BROKEN_OFF}
    assert post(http, slices).status_code == 200
    site.work()
    assert site.states() == ["sending"]


def test_requests_and_associations_share_one_limit(site, http):
    slices = series()
    with Caller("SCANNER").connect(address(site), contexts_for([uid.CTImageStorage])):
        assert post(http, slices).status_code == 503
    wait_until(lambda: not (http.listener.series_being_fed() or http.listener.transfers))
    with begin_post(site, slices[:2]):
        wait_until(http.listener.series_being_fed)
        with pytest.raises(UnreachableError, match="rejected"):
            transmit(slices, address(site))


def test_silent_connections_keep_nobody_out(site, http, monkeypatch):
    monkeypatch.setattr("agent.intake.stow.idle_connections.MOST_SILENT_CONNECTIONS", 1)
    with socket.create_connection(("127.0.0.1", site.config.stow.port), 90) as silent:
        assert post(http, series()[:1]).status_code == 200
        assert silent.recv(1) == b""


def test_memory_does_not_grow_with_the_request(site, monkeypatch):
    monkeypatch.setattr("agent.intake.multipart.MOST_BYTES_IN_MEMORY", 2**18)
    image = series()[0]
    image.add_new("ICCProfile", "OB", bytes(32 * 10**6))
    kind, body = pack(as_bytes(image))
    chunks = (body[start : start + 2**16] for start in range(0, len(body), 2**16))
    with listening(site) as http:
        post(http, series()[:1])  # so that all is imported
        tracemalloc.start()
        reply = http.post("studies", content=chunks, headers={"Content-Type": kind})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert reply.status_code == 200
    assert peak < len(body) / 3


def test_over_tls_the_node_verifies_and_is_verified(site, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    with listening(site, stow='certificate = "node.pem"\nkey = "node.pem"'):
        url, trust = site.config.stow.url, ssl.create_default_context(cafile=tmp_path / "ca.pem")
        with client_of(url, headers=BEARER, verify=trust) as http:
            assert post(http, series()[:1]).status_code == 200
        for lines, said in {
            'token_file = "token"\nauthority = "ca.pem"': "answers STOW-RS",
            'token_file = "token"': "certificate verify failed",
            'authority = "ca.pem"': "does not let the node in",
            f'token_file = "{TOKEN}"': "`token_file` cannot be read",
        }.items():
            site.configure(f'[dicomweb.out]\nurl = "{url}"\nsend = ["SR"]\n{lines}')
            check = check_web_peer("out", site.config)
            assert said in check.detail
            assert TOKEN not in check.detail
            assert check.ok == (said == "answers STOW-RS")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (INBOUND.format(9, 'host = "0.0.0.0"'), "from other machines, it needs a `certificate`"),
        ("[stow]", "go together"),
        ('[dicomweb.a]\ninbound_token_file = "token"', "go together"),
        ('[dicomweb.a]\ntoken_file = "token"', "goes in `inbound_token_file`"),
        ('[dicomweb.a]\nurl = "https://pacs.example"', "goes with `send`"),
        ('[dicomweb.tps]\nurl = "https://pacs.example"\nretrieve = true', "name of a peer"),
        (f'[dicomweb.a]\nurl = "https://me:{TOKEN}@pacs.example"', "no password or query"),
        ('[dicomweb.a]\nurl = "http://pacs.example"\ntoken_file = "token"', "needs an https"),
        (INBOUND.format(9, "") + '[dicomweb.b]\ninbound_token_file = "token"', "the same inbound"),
        (INBOUND.format(9, "").replace('"token"', '"password"'), "one word of ASCII"),
    ],
)
def test_unsafe_or_idle_settings_are_refused(site, settings, said):
    def prepare():
        configure(site, settings)
        WebListener(None, site.config)

    with pytest.raises(ConfigError, match=said) as caught:
        prepare()
    assert TOKEN not in str(caught.value)
