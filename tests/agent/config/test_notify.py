from datetime import time

import pytest

from agent.config.schema import ConfigError
from tests.agent.config.test_schema import load

EMAIL = '[notify.email.physics]\nhost = "mail"\nsender = "node@example.org"\nto = "a@example.org"\n'
CHAT = '[notify.chat.physics]\nurl_file = "url"\n'


@pytest.mark.parametrize(
    ("more", "encryption"),
    [
        ("", "starttls"),
        ("port = 465", "tls"),
        ('encryption = "none"', "none"),
        ('encryption = "TLS"', "tls"),
    ],
)
def test_mail_is_encrypted_unless_the_site_says_otherwise(tmp_path, more, encryption):
    assert load(tmp_path, EMAIL + more).notify.email["physics"].encryption_in_use == encryption


@pytest.mark.parametrize("typed", ['"06:30"', '"6:30"', '"6.30"', '"06:30:00"', "06:30:00"])
def test_the_summarys_time_is_read_as_people_type_it(tmp_path, typed):
    notify = load(tmp_path, f"[notify]\nsummary_at = {typed}\n{CHAT}").notify
    assert notify.summary_at == time(6, 30)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[notify]", "or nobody is told"),
        (f"[notify]\nsummary_at = 7\n{CHAT}", "24-hour clock"),
        (f'[notify]\nsummary_at = "7:00 pm"\n{CHAT}', "24-hour clock"),
        (f"[notify]\nsummary_at = false\n{CHAT}", "out of `topics`"),
        (f'[notify]\nconsole_url = "node:8443"\n{CHAT}', "like https://HOST"),
        (EMAIL.replace(".physics", ""), r"as in \[notify.email.physics\]"),
        (EMAIL.replace('"mail"', '"mail:25"'), "Give its port in `port`"),
        (EMAIL.replace("a@example.org", "a@example.org; b@example.org"), "go in a list"),
        (EMAIL.replace("a@example.org", r"a@example.org\nBcc: b@example.org"), "one plain address"),
        (EMAIL.replace('"a@example.org"', "[]"), "name an address"),
        (EMAIL + 'user = "node"', "go together"),
        (EMAIL + 'user = "node"\npassword_file = "p"\nencryption = "none"', "on another machine"),
        (EMAIL + 'authority = "ca.pem"\nencryption = "none"', "have no use"),
        (EMAIL + 'topics = ["held"]', "'jobs', 'destinations', 'disk' or 'summary'"),
        (EMAIL + "topics = []", "nothing would be sent"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        EMAIL + 'password = "SECRET"',
        EMAIL.replace('"mail"', '"smtp://node:SECRET@mail"'),
        CHAT + 'url = "slack://SECRET"',
        CHAT + 'proxy = "http://node:SECRET@proxy:3128"',
        '[notify]\nchat = "slack://SECRET"',
        '[notify.chat]\nphysics = "slack://SECRET"',
    ],
)
def test_a_secret_in_the_wrong_place_is_not_quoted(tmp_path, text):
    with pytest.raises(ConfigError) as refusal:
        load(tmp_path, text)
    assert "SECRET" not in str(refusal.value)
