import json

import pytest

from agent.config.notify import Chat
from agent.monitoring.notify import chat
from agent.monitoring.notify.apprise_process import problem_with
from agent.monitoring.notify.message import Message, News, Paragraph
from pipelines.contract import InputError
from tests.support.peers.messages import Receiver, server_context
from tests.support.peers.ports import free_port

LINK = "https://node:8443/jobs?state=failed&no_pulled=1"
PARAGRAPHS = [Paragraph("Job 7 has failed.", "/jobs?state=failed&no_pulled=1"), Paragraph("End.")]
MESSAGE = Message([News("job 7 has failed", PARAGRAPHS)], "https://node:8443")
CONTENT = {"title": MESSAGE.subject, "text": MESSAGE.as_text()}


@pytest.fixture
def room(tmp_path):
    def with_url(url, **settings):
        (tmp_path / "url").write_text(f"{url}\n")
        return chat.Room("notify.chat.physics", Chat(url_file=tmp_path / "url", **settings))

    return with_url


def test_mattermost_gets_a_link_and_the_environment_has_no_say(room, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login node password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Receiver() as service, Receiver() as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "")
        room(f"mmost://{service.address}/TOKEN").send(MESSAGE)
    ((path, headers),), (post,) = service.requests, service.posts
    assert path == "/hooks/TOKEN"
    assert "Authorization" not in headers
    assert proxy.posts == []
    assert post["text"].splitlines() == [MESSAGE.subject, "Job 7 has failed.", LINK, "", "End."]
    assert "github" not in json.dumps(post)


def test_teams_under_a_private_authority_gets_a_link_and_no_picture(room, certificates):
    with Receiver(tls=server_context(certificates)) as service:
        url = f"workflow://{service.address}/flow/SIGNATURE"
        room(url, authority=certificates / "authority.pem").send(MESSAGE)
    title, body = service.posts[0]["attachments"][0]["content"]["body"]
    assert title["text"] == MESSAGE.subject
    assert f"]({LINK})" in body["text"]


def test_the_proxy_of_the_settings_is_used(room):
    with Receiver() as service, Receiver() as proxy:
        room(f"mmost://{service.address}/TOKEN", proxy=f"http://{proxy.address}").send(MESSAGE)
    assert [path for path, _ in proxy.requests] == [f"http://{service.address}/hooks/TOKEN"]


def test_a_server_that_is_not_verified_gets_nothing_whatever_the_url_says(
    room, certificates, capfd
):
    with (
        Receiver(tls=server_context(certificates)) as service,
        pytest.raises(InputError, match="not trusted") as refusal,
    ):
        room(f"mmosts://{service.address}/SECRET?verify=no").send(MESSAGE)
    assert service.posts == []
    assert "SECRET" not in f"{refusal.value}{capfd.readouterr()}"


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (307, "redirects (HTTP 307)"),
        (403, "refuses the message (HTTP 403)"),
        (429, "now (HTTP 429)"),
    ],
)
def test_a_refusal_is_named_and_no_redirect_is_followed(status, cause, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Receiver() as other, Receiver([status], location=other.url) as service:
        problem = problem_with({"url": f"mmost://{service.address}/TOKEN?redirect=yes", **CONTENT})
    assert cause in problem
    assert other.posts == []


def test_a_service_that_is_down_is_named(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    url = f"mmost://127.0.0.1:{free_port()}/TOKEN"
    assert "cannot be reached" in problem_with({"url": url, **CONTENT})


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://127.0.0.1/hooks/SECRET", "does not know the URL"),
        ("SECRET", "does not know the URL"),
        ("mailto://node:SECRET@127.0.0.1?from=a@example.org", "is for e-mail"),
        ("mmost://127.0.0.1/SECRET?channels=one,two", "several rooms"),
    ],
)
def test_a_url_that_cannot_be_used_is_explained_and_not_quoted(url, cause):
    problem = problem_with({"url": url})
    assert cause in problem
    assert "SECRET" not in problem


def test_a_file_of_several_urls_is_refused(room):
    with pytest.raises(InputError, match="one URL"):
        room("json://127.0.0.1/a\njson://127.0.0.1/b").check_settings()


def test_without_the_extra_it_says_what_to_install(room, monkeypatch):
    monkeypatch.setattr(chat, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '\.\[chat\]'"):
        room("json://127.0.0.1").check_settings()
