import pytest

from agent.config.notify import Email
from agent.monitoring.notify.mail import Mailbox
from agent.monitoring.notify.message import Message, News, Paragraph
from pipelines.contract import InputError
from tests.support.peers.messages import ANNA, MailServer, server_context

MESSAGE = Message([News("job 7 is held", [Paragraph("Für tps_1.", "/jobs/7")])], "https://node")


def send(server, **changes):
    Mailbox("notify.email.physics", Email(**server.keys(**changes)), ANNA).send(MESSAGE)


def test_a_relay_needs_no_login(mail):
    send(mail)
    (sent,) = mail.mails
    assert sent["Subject"] == "contourd: job 7 is held"
    assert sent["From"] == "contourd <node@example.org>"
    assert sent["Auto-Submitted"] == "auto-generated"
    assert sent.get_content().splitlines() == ["Für tps_1.", "https://node/jobs/7"]


def test_starttls_under_a_private_authority_with_a_password_from_notepad(certificates, tmp_path):
    (tmp_path / "password").write_bytes("open sesame\r\n".encode("utf-8-sig"))
    login = {"user": "node", "password_file": tmp_path / "password"}
    tls = {"tls_context": server_context(certificates), "require_starttls": True}
    with MailServer("open sesame", **tls) as server:
        send(server, encryption=None, authority=certificates / "authority.pem", **login)
    assert len(server.mails) == 1


def test_tls_from_the_first_byte(certificates):
    with MailServer(ssl_context=server_context(certificates)) as server:
        send(server, encryption="tls", authority=certificates / "authority.pem")
    assert len(server.mails) == 1


@pytest.mark.parametrize(
    ("shown", "authority"),
    [("server", None), ("server", "other-authority.pem"), ("else", "authority.pem")],
)
def test_a_server_that_is_not_verified_gets_nothing(certificates, shown, authority):
    with (
        MailServer(tls_context=server_context(certificates, shown)) as server,
        pytest.raises(InputError, match=r"not trusted .* `authority`"),
    ):
        send(server, encryption=None, authority=authority and certificates / authority)
    assert server.mails == []


def test_it_does_not_fall_back_to_plain_text(mail):
    with pytest.raises(InputError, match='set encryption = "none"'):
        send(mail, encryption=None)
    assert mail.mails == []


@pytest.mark.parametrize(
    ("password", "cause"), [("SECRET", "refuses the login"), ("SECRETü", "ASCII")]
)
def test_a_bad_password_is_not_quoted_even_if_the_server_does(
    certificates, tmp_path, password, cause
):
    (tmp_path / "password").write_text(password)
    login = {"user": "node", "password_file": tmp_path / "password"}
    with (
        MailServer("another", tls_context=server_context(certificates)) as server,
        pytest.raises(InputError, match=cause) as refusal,
    ):
        send(server, encryption=None, authority=certificates / "authority.pem", **login)
    assert "SECRET" not in str(refusal.value)


def test_each_refusal_has_its_cause(mail, certificates, tmp_path):
    with pytest.raises(InputError, match=r"cannot be reached \(Connection refused\)"):
        send(MailServer())
    with pytest.raises(InputError, match="does not agree on TLS"):
        send(mail, encryption="tls")
    (tmp_path / "password").write_text("secret")
    with pytest.raises(InputError, match="offers no login"):
        send(mail, user="node", password_file=tmp_path / "password")
    mail.refusals[ANNA] = "554 Relay access denied"
    with pytest.raises(InputError, match=rf"no mail for {ANNA} \(554 Relay access denied\)"):
        send(mail)
    with (
        MailServer(tls_context=server_context(certificates), require_starttls=True) as strict,
        pytest.raises(InputError, match="STARTTLS command first"),
    ):
        send(strict)


def test_a_message_that_was_taken_counts_as_sent_whatever_follows(mail):
    mail.answer_to_quit = "421 Shutting down"
    send(mail)
    assert len(mail.mails) == 1
