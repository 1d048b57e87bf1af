import io
import re
import ssl

import httpx
import pytest
import trustme

from agent.console.auth import access
from tests.support.console import PASSWORD, Person, hidden_in, serving_console

OPEN = {"/healthz", "/metrics", "/sign-in", "/sign-out"}
ELSEWHERE = {"sec-fetch-site": "cross-site"}


def test_no_route_shows_a_stranger_anything_or_obeys_them(site, held, console, stranger):
    names = {"job_id": 1, "key": site.jobs()[0]["patient_key"], "verb": "release"}
    names |= {"number": 1, "name": "cases.csv"}
    paths = console.server.config.app.openapi()["paths"]
    assert len(paths.keys() - OPEN) > 10
    for path, methods in paths.items():
        address = path.format(**names)
        fields = {"structure": "Parotid_L"}
        reply = stranger.get(address) if "get" in methods else stranger.submit(address, **fields)
        assert path in OPEN or "<h1>Sign in</h1>" in reply.text
        assert not re.search("SECRET|Doe", reply.text)
    assert stranger.slice().status_code == 401
    assert site.states() == ["held"]


def test_there_is_no_account_until_one_is_made(site, contourd, monkeypatch):
    with serving_console(site), Person(site) as person:
        assert "contourd users add" in person.get("/").text
        monkeypatch.setattr("sys.stdin", io.StringIO(f"short\n{PASSWORD}\r\n"))
        assert "12 characters" in contourd("users", "add", "Ada")[1]
        assert contourd("users", "add", "Ada")[0] == 0
        assert "ada · viewer" in person.sign_in(" ADA ").text
    stored = b"".join(path.read_bytes() for path in site.config.data_dir.glob("index.*"))
    assert PASSWORD.encode() not in stored


@pytest.mark.parametrize("verb", ["release", "reject", "retry", "resend", "cancel"])
def test_a_viewer_cannot_decide(site, held, console, verb):
    with Person(site, "victor") as viewer:
        assert "Release the" not in viewer.get("/jobs/1").text
        reply = viewer.submit(f"/jobs/1/{verb}", structure="Parotid_L", reason="no")
    assert reply.status_code == 403
    assert site.states() == ["held"]
    assert site.events()[-1] == "action forbidden"


def test_a_form_from_elsewhere_is_refused(site, held, reviewer, stranger):
    theirs = re.search('name="token" value="(.+?)"', stranger.get("/").text)[1]
    for token in ({}, {"token": theirs}, {"token": "é"}):
        reply = reviewer.post("/jobs/1/release", data={"structure": "Parotid_L", **token})
        assert reply.status_code == 403
    assert stranger.post("/sign-in", data={"name": "rita", "password": PASSWORD}).status_code == 403
    assert site.states() == ["held"]


def test_guessing_is_stopped_for_a_while(site, stranger, monkeypatch):
    assert [stranger.sign_in("rita", "guess").status_code for _ in range(6)] == [401] * 5 + [429]
    assert stranger.sign_in("rita").status_code == 429
    assert stranger.sign_in("victor").status_code == 200
    monkeypatch.setattr(access, "ATTEMPT_SECONDS", 0)
    assert stranger.sign_in("rita").status_code == 200


def test_a_password_typed_as_a_name_is_not_recorded(site, stranger):
    assert stranger.sign_in(PASSWORD).status_code == 401
    assert site.events()[-1] == "sign-in failed"
    assert PASSWORD not in str(site.trail())


@pytest.mark.parametrize("ending", ["sign-out", "password", "remove", "idle"])
def test_a_copied_cookie_ends_with_its_session(reviewer, stranger, contourd, monkeypatch, ending):
    stranger.cookies = dict(reviewer.cookies)
    assert stranger.get("/jobs").url.path == "/jobs"
    monkeypatch.setattr("sys.stdin", io.StringIO("another long password\n"))
    if ending == "sign-out":
        reviewer.submit("/sign-out")
    elif ending == "idle":
        monkeypatch.setattr(access, "IDLE_SECONDS", 0)
    else:
        contourd("users", ending, "rita")
    assert stranger.get("/jobs", follow_redirects=False).status_code == 303


def test_a_lowered_role_holds_at_once(held, reviewer, contourd):
    contourd("users", "role", "rita", "viewer")
    assert reviewer.submit("/jobs/1/reject", reason="no").status_code == 403


def test_each_tab_returns_to_its_own_page_even_after_a_wrong_password(site, held, stranger):
    study = f"/patients/{site.jobs()[0]['patient_key']}/study?uid={held[0].StudyInstanceUID}"
    first, second = stranger.get(study), stranger.get("/jobs/1")
    again = stranger.press(first, "/sign-in", name="Rita", password="a guess")
    assert 'value="Rita"' in again.text
    assert "a guess" not in again.text
    for form, wanted in ((again, study), (second, "/jobs/1")):
        reply = stranger.press(form, "/sign-in", name="Rita", password=PASSWORD)
        assert reply.status_code == 200
        assert reply.url.raw_path.decode() == wanted
    assert stranger.press(second, "/sign-in", name="victor", password=PASSWORD).status_code == 403
    assert site.events().count("signed in") == 1


def test_signing_in_leads_to_no_page_but_the_consoles(stranger):
    others = ("//a.invalid", "/\\a.invalid", "https://a.invalid", "/\t/a.invalid", "/jobs\r\nA: b")
    for page in (*others, "/sign-out", "/./sign-out", ""):
        typed = {"name": "rita", "password": PASSWORD, "page": page}
        fields = hidden_in(stranger.get("/sign-in")) | typed
        reply = stranger.post("/sign-in", data=fields, follow_redirects=False)
        assert reply.headers["location"] == "/"


def test_a_page_from_any_session_signs_out_but_another_sites_does_not(reviewer):
    page = reviewer.get("/")
    assert reviewer.post("/sign-out", headers=ELSEWHERE).status_code == 403
    reviewer.sign_in("rita")
    for _ in range(2):
        assert reviewer.press(page, "/sign-out").url.path == "/sign-in"
    assert reviewer.get("/jobs").url.path == "/sign-in"


def test_another_site_cannot_fill_in_a_decision(held, reviewer, stranger):
    for person in (reviewer, stranger):
        reply = person.post("/jobs/1/reject", data={"reason": "Planted"}, headers=ELSEWHERE)
        assert reply.is_client_error
        assert "Planted" not in reply.text


def test_looks_and_decisions_are_audited_under_the_users_name(site, held, reviewer):
    for index in range(5):
        reviewer.slice(index=index)
    reviewer.submit("/jobs/1/reject", reason="It is cut off")
    theirs = [entry for entry in site.trail() if entry["actor"] == "console user rita"]
    assert [e["event"] for e in theirs] == ["signed in", "patients listed", "viewed", "rejected"]
    assert theirs[1]["details"]["patients"] == [theirs[2]["patient"]]


def test_a_large_form_is_refused(stranger):
    assert stranger.submit("/sign-in", name="x" * 70_000).status_code == 413


def test_over_tls_the_cookie_is_kept_from_plain_http_and_from_scripts(site, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.configure_trust(context)
    files = '[console]\ncertificate = "pem"\nkey = "pem"'
    site.path.write_text(site.path.read_text().replace("[console]", files))
    with serving_console(site):
        address = f"https://127.0.0.1:{site.console_port}/sign-in"
        reply = httpx.get(address, verify=context, trust_env=False)
    assert {"secure", "httponly"} <= set(reply.headers["set-cookie"].split("; "))
    assert reply.headers["cache-control"] == "no-store"


def test_a_browser_may_keep_the_scripts_and_styles_and_nothing_else(held, reviewer):
    page = reviewer.get("/jobs/1")
    files = [reviewer.get(path) for path in set(re.findall('"(/static/.+?)"', page.text))]
    assert ["immutable" in each.headers["cache-control"] for each in files] == [True] * 5
    for reply in (page, reviewer.slice(), reviewer.get(f"{files[0].url}.gone")):
        assert reply.headers["cache-control"] == "no-store"
