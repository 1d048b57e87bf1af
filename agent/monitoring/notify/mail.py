"""Hand a message to the hospital's mail server.

By smtplib, since Apprise's e-mail takes no private authority, and does not say why it failed.
"""

from __future__ import annotations

import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from email import policy
from email.message import EmailMessage
from email.utils import formataddr, formatdate, make_msgid

from agent import NAME
from agent.common.escaping import printable
from agent.config.credentials import secret_in
from agent.config.notify import Email
from agent.config.tls import client_context
from agent.monitoring.notify.message import Message
from pipelines.contract import InputError

# A server may scan a message before it answers. To give up then would send the message twice.
GREETING_SECONDS, ANSWER_SECONDS = 20, 120
MOST_QUOTED = 200


@dataclass(frozen=True)
class Mailbox:
    """One recipient, so that a mailbox that is full or gone costs the others nothing."""

    table: str
    settings: Email
    recipient: str

    @property
    def name(self) -> str:
        return f"{self.table} to {self.recipient}"

    def check_settings(self) -> None:
        self.tls_context()
        self.password()

    def tls_context(self) -> ssl.SSLContext | None:
        if self.settings.encryption_in_use == "none":
            return None
        return client_context(self.settings, f"[{self.table}]")

    def password(self) -> str:
        if not self.settings.password_file:
            return ""
        password = secret_in(self.settings.password_file, "password_file")
        if not f"{self.settings.user}{password}".isascii():
            raise InputError("The mail server's `user` and password must be ASCII text.")
        return password

    def send(self, message: Message) -> None:
        settings, password = self.settings, self.password()
        try:
            with self.connection() as server:
                if settings.user:
                    self.log_in(server, settings.user, password)
                server.send_message(self.mail_of(message), settings.sender, [self.recipient])
        except (OSError, UnicodeError) as error:  # smtplib's own errors are among these
            raise InputError(f"{settings.address} {self.explain(error)}") from None

    @contextmanager
    def connection(self) -> Iterator[smtplib.SMTP]:
        settings, context = self.settings, self.tls_context()
        server: smtplib.SMTP
        if settings.encryption_in_use == "tls":
            server = smtplib.SMTP_SSL(
                settings.host, settings.port, timeout=GREETING_SECONDS, context=context
            )
        else:
            server = smtplib.SMTP(settings.host, settings.port, timeout=GREETING_SECONDS)
        with closing(server):
            if settings.encryption_in_use == "starttls":
                server.starttls(context=context)
            assert server.sock
            server.sock.settimeout(ANSWER_SECONDS)
            yield server
            with suppress(OSError):  # it has taken the message, whatever it says now
                server.quit()

    def log_in(self, server: smtplib.SMTP, user: str, password: str) -> None:
        """The server's words are not quoted, since they may repeat what it was sent."""
        address = self.settings.address
        try:
            server.login(user, password)
        except smtplib.SMTPResponseException as error:
            raise InputError(
                f"{address} refuses the login ({error.smtp_code}). Check `user` and "
                "`password_file`."
            ) from None
        except smtplib.SMTPServerDisconnected:
            raise
        except smtplib.SMTPException:
            raise InputError(
                f"{address} offers no login by password. Leave out `user` and `password_file`, or "
                "ask IT for another port."
            ) from None

    def mail_of(self, message: Message) -> EmailMessage:
        sender = self.settings.sender
        mail = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
        mail["From"] = formataddr((NAME, sender))
        mail["To"] = self.recipient
        mail["Subject"] = message.subject
        mail["Date"] = formatdate(localtime=True)
        mail["Message-ID"] = make_msgid(domain=sender.partition("@")[2])
        mail["Auto-Submitted"] = "auto-generated"  # so that nobody's absence note answers it
        mail.set_content(message.as_text())
        return mail

    def explain(self, error: OSError | UnicodeError) -> str:
        """The rest of a sentence that begins with the server."""
        match error:
            case ssl.SSLCertVerificationError():
                return (
                    f"shows a certificate that is not trusted ({error.verify_message}). Name its "
                    "authority's certificate in `authority`, and give `host` as the server's "
                    "certificate spells it."
                )
            case ssl.SSLError():
                return f"does not agree on TLS ({error.reason}). Check `port` and `encryption`."
            case smtplib.SMTPNotSupportedError():
                return (
                    "does not offer STARTTLS. For a relay that has no encryption, set "
                    'encryption = "none".'
                )
            case smtplib.SMTPRecipientsRefused():
                answer = quoted(*error.recipients[self.recipient])
                return (
                    f"takes no mail for {self.recipient} ({answer}). Check `to`, and that this "
                    "machine may send through it."
                )
            case smtplib.SMTPSenderRefused():
                answer = quoted(error.smtp_code, error.smtp_error)
                return (
                    f"takes no mail from {error.sender} ({answer}). Check `sender`, and whether "
                    "it asks for a login or for encryption."
                )
            case smtplib.SMTPResponseException():
                return f"refuses the message ({quoted(error.smtp_code, error.smtp_error)})."
            case smtplib.SMTPException() | TimeoutError():
                return "does not answer, or has hung up. Check `host`, `port` and `encryption`."
        cause = getattr(error, "strerror", None) or "it is not a valid host name"
        return f"cannot be reached ({cause}). Check `host` and `port`."


def quoted(code: int, words: bytes | str) -> str:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    return f"{code} {printable(' '.join(text.split()))[:MOST_QUOTED]}"
