"""DICOM TLS in both directions, against DCMTK."""

import socket

import pytest
import trustme

from agent.intake.listener import Listener
from tests.support import call, program, wait_until
from tests.support.patients.scans import save, series
from tests.support.peers.ports import free_port
from tests.support.peers.servers import listening

TLS = 'tls = true\n[tls]\ncertificate = "node.pem"\nkey = "node.key"\nauthority = "ca.pem"'


@pytest.fixture
def credentials(site, tmp_path):
    """DCMTK's options for each holder of a certificate."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = {
        "node": authority.issue_cert("127.0.0.1"),
        "peer": authority.issue_cert("127.0.0.1"),
        "another host": authority.issue_cert("other.example"),
        "stranger": trustme.CA().issue_cert("127.0.0.1"),
    }
    for name, certificate in issued.items():
        certificate.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        certificate.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    site.configure(TLS, scanner="tls = true", listen=f"tls_port = {free_port()}")
    trust = ["+cf", tmp_path / "ca.pem"]
    options = {n: ["+tls", tmp_path / f"{n}.key", tmp_path / f"{n}.pem", *trust] for n in issued}
    return options | {"nobody": ["+tla", *trust], "plain": []}


def store(credentials, port, folder):
    to_node = ("-aet", "SCANNER", "-aec", "CONTOURD", "127.0.0.1", port)
    return call("storescu", *credentials, *to_node, *save(series(), folder)).returncode == 0


def test_only_a_caller_with_a_trusted_certificate_can_store(site, credentials, tmp_path):
    port, folder = site.config.listen.tls_port, tmp_path / "in"
    with Listener(site.archive, site.config), socket.create_connection(("127.0.0.1", port)):
        for caller in ("stranger", "nobody", "plain"):
            assert not store(credentials[caller], port, folder)
        assert site.events() == []
        assert store(credentials["peer"], port, folder)  # beside the silent caller above
        assert wait_until(site.events) == ["received"]


def test_a_tls_peer_cannot_use_the_plain_port(site, credentials, tmp_path):
    with Listener(site.archive, site.config):
        assert not store([], site.port, tmp_path / "in")
        assert "must call the TLS port" in wait_until(site.trail)[0]["details"]["reason"]


@pytest.mark.parametrize(
    ("holder", "said"),
    [
        ("peer", None),
        ("stranger", "certificate that is not trusted"),
        ("another host", "mismatch"),
        ("plain", "TLS handshake"),
    ],
)
def test_results_go_only_to_a_tps_that_proves_itself(site, credentials, tmp_path, holder, said):
    (tmp_path / "tps").mkdir()
    site.take(series())
    receiver = [program("storescp"), *credentials[holder], "-od", tmp_path / "tps", site.tps_port]
    with listening(receiver, site.tps_port):
        site.deliver()
    message = site.jobs()[0]["deliveries"][0]["message"]
    assert said in message if said else message is None, message
    assert len(list((tmp_path / "tps").iterdir())) == (0 if said else 3)


def test_check_names_a_key_that_does_not_match(site, credentials, contourd, tmp_path):
    (tmp_path / "stranger.key").replace(tmp_path / "node.key")
    code, printed = contourd("check")
    assert code == 1
    assert "The files under [tls] cannot be used" in printed
