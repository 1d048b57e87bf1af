import re
from importlib.resources import files

from agent.tools.checks.notify import notify_checks
from tests.agent.config.test_schema import load
from tests.support.peers.messages import ANNA, MailServer, Receiver


def test_each_mailbox_and_room_gets_a_test_and_no_secret_is_shown(tmp_path, capfd):
    with MailServer() as mail, Receiver() as room, Receiver() as hook:
        mail.refusals["gone@example.org"] = "550 No such user"
        (tmp_path / "url").write_text(f"json://{room.address}/SECRET")
        config = load(
            tmp_path,
            f'webhook = "{hook.url}"\n{mail.settings(to=["gone@example.org", ANNA])}'
            '[notify.chat.physics]\nurl_file = "url"\n'
            f'[notify.chat.mistyped]\nurl_file = "json://{room.address}/SECRET"',
        )
        checks = list(notify_checks(config))
    assert [(subject, ok) for subject, ok, _ in checks] == [
        ("notify.email.physics", False),
        ("notify.email.physics", True),
        ("notify.chat.physics", True),
        ("notify.chat.mistyped", False),
        ("notify", True),
    ]
    assert mail.subjects() == ["a test message"]
    assert "http://127.0.0.1:8080/" in room.posts[0]["message"]
    assert "only on this machine" in checks[-1][2]
    assert hook.posts == []
    assert "SECRET" not in f"{checks}{capfd.readouterr()}"


def test_the_example_that_init_writes_is_sound(tmp_path):
    template = (files("agent.config") / "template.toml").read_text()
    example = template[template.index("# [notify]") : template.index("# To use the planning")]
    notify = load(tmp_path, re.sub(r"(?m)^# (?=\[|\w+ = )", "", example)).notify
    assert (list(notify.email), list(notify.chat)) == (["physics"], ["physics"])
