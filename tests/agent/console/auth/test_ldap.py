import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agent.archive.accounts import add_user, remove_user
from agent.config.schema import ConfigError
from agent.console.auth import ldap, passwords
from agent.console.auth.passwords import Attempt, Authenticator, UnavailableError
from agent.tools.checks.syslog_ldap import hospital_checks
from tests.support.console import PASSWORD, Person, add_users, serving_console
from tests.support.peers.hospital import SERVICE_PASSWORD, Slapd
from tests.support.peers.ports import free_port

THEIRS = "a directory's pa\N{SUPERSCRIPT TWO}word"  # which normalising would change
PEOPLE = {
    "ada": "userPrincipalName: Ada.Byron@example.org\naccountExpires: 9223372036854775807",
    "o'neil (x)*": "accountExpires: 0",
    "una": "",
    "posy": "",
    "rita": "userPrincipalName: rita@example.org",
    "porter": "",
    "leaver": "",
    "disabled": "userAccountControl: 514",
    "expired": "accountExpires: 132000000000000000",
    "twin": "",
    "alias": "uid: aaa",
    "other": "uid: aaa",
}


def dn(name):
    return f"cn=Staff\\2C {name},dc=example"


def entries(elsewhere):
    people = [*((name, name, more) for name, more in PEOPLE.items()), ("twin2", "twin", "")]
    members = {*PEOPLE, "twin2"} - {"una", "posy", "porter"}
    blocks = [
        "dn: dc=example\nobjectClass: domain\ndc: example",
        *(
            f"dn: {dn(cn)}\nobjectClass: person\nobjectClass: uidObject\nobjectClass: user\n"
            f"cn: Staff, {cn}\nsn: x\nuid: {name}\nsAMAccountName: {name.title()}\n"
            f"userPassword: {THEIRS}\n{more}".strip()
            for cn, name, more in people
        ),
        "dn: cn=physicists,dc=example\nobjectClass: groupOfNames\n"
        + "\n".join(f"member: {dn(name)}" for name in sorted(members)),
        "dn: cn=students,dc=example\nobjectClass: groupOfUniqueNames\n"
        f"uniqueMember: {dn('una')}\nuniqueMember: {dn('ada')}",
        "dn: cn=guests,dc=example\nobjectClass: posixGroup\ngidNumber: 1\nmemberUid: posy",
        "dn: ou=branch,dc=example\nobjectClass: referral\nobjectClass: extensibleObject\n"
        f"ref: ldap://127.0.0.1:{elsewhere}/ou=branch,dc=example",
    ]
    return "\n\n".join(blocks) + "\n"


@pytest.fixture(scope="module")
def elsewhere():
    """Where the directory refers to."""
    with socket.create_server(("127.0.0.1", free_port())) as server:
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def slapd(tmp_path_factory, elsewhere):
    folder = tmp_path_factory.mktemp("slapd")
    with Slapd(folder, entries(elsewhere.getsockname()[1])).serving() as slapd:
        yield slapd


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(passwords, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(ldap, "TIMEOUT_SECONDS", 60)
    return clock


def keeper_of(site, slapd, **changes):
    site.configure(slapd.settings(**changes))
    return Authenticator(site.archive, site.config.directory)


def role_of(keeper, name, password=THEIRS):
    account = keeper.attempt(name, password).account
    return account and account.role


def change(site, target, attribute, operation, value):
    with ldap.inquiring(site.config.directory, *site.config.directory.url) as inquiry:
        inquiry.connection.read_only = False
        assert inquiry.connection.modify(target, {attribute: [(f"MODIFY_{operation}", [value])]})


@pytest.mark.parametrize("scheme", ["LDAPS", "ldap"])
def test_openldap_s_kinds_of_group_give_roles(site, slapd, scheme):
    port = slapd.port if scheme == "LDAPS" else slapd.plain_port
    keeper = keeper_of(site, slapd, url=f"{scheme}://127.0.0.1:{port}")
    roles = {"ada": "reviewer", "o'neil (x)*": "reviewer", "una": "viewer", "posy": "viewer"}
    roles |= dict.fromkeys(("porter", "nobody", "twin", "alias"))
    assert {name: role_of(keeper, name) for name in roles} == roles


def test_active_directory_s_names_and_flags_are_heeded(site, slapd):
    keeper = keeper_of(site, slapd, layout="active-directory")
    for name in ("ada", "ada.byron@example.org"):
        assert keeper.attempt(name, THEIRS).account.actor == "directory user ada"
    assert [role_of(keeper, name) for name in ("disabled", "expired", "porter")] == [None] * 3


def test_no_empty_password_or_crafted_name_gets_in(site, slapd):
    keeper = keeper_of(site, slapd)
    assert [role_of(keeper, "ada", each) for each in ("", " ", "\0", "wrong")] == [None] * 4
    for name in (
        "",
        "*",
        "ad*",
        "ada)(uid=*",
        "ad\\61",
        "ada\0",
        "o'neil  (x)*",
        "{dn}",
        "a" * 999,
    ):
        assert keeper.attempt(name, THEIRS) == Attempt(), name
    with ldap.inquiring(site.config.directory, *site.config.directory.url) as inquiry:
        assert not inquiry.binds(dn("ada"), "")


def test_neither_kind_of_account_takes_over_the_other(site, slapd):
    add_users(site)
    keeper = keeper_of(site, slapd, layout="active-directory")
    assert [role_of(keeper, name) for name in ("rita", "rita@example.org")] == [None, None]
    rita, ada = keeper.attempt("rita", PASSWORD).account, keeper.attempt("ada", THEIRS).account
    assert keeper.renewed(rita) == rita
    assert keeper.renewed(ada) == ada
    remove_user(site.archive, "rita", "user test")
    add_user(site.archive, "ada", "reviewer", PASSWORD, "user test")
    assert keeper.renewed(rita) is None
    assert keeper.renewed(ada) is None


def test_a_session_follows_the_directory_within_a_minute(site, slapd, clock):
    keeper, member = keeper_of(site, slapd), dn("leaver")
    account = keeper.attempt("leaver", THEIRS).account

    def role_after(*modification):
        change(site, *modification)
        clock.now += 61
        return getattr(keeper.renewed(account), "role", None)

    assert role_after("cn=guests,dc=example", "memberUid", "ADD", "leaver") == "reviewer"
    assert role_after("cn=physicists,dc=example", "member", "DELETE", member) == "viewer"
    assert role_after("cn=guests,dc=example", "memberUid", "DELETE", "leaver") is None
    assert role_after("cn=physicists,dc=example", "member", "ADD", member) == "reviewer"
    assert role_after(member, "pwdLastSet", "ADD", "1") is None


def test_a_session_outlasts_an_outage_by_a_quarter_of_an_hour(site, slapd, clock):
    keeper = keeper_of(site, slapd)
    account = keeper.attempt("ada", THEIRS).account
    keeper.directory = keeper_of(site, slapd, url=f"ldaps://127.0.0.1:{free_port()}").directory
    clock.now = 14 * 60
    assert keeper.renewed(account) == account
    clock.now = 15 * 60
    assert keeper.renewed(account) is None


def test_another_server_stands_in_and_a_dead_one_is_tried_once(site, slapd, capsys):
    dead, live = (f"ldaps://127.0.0.1:{port}" for port in (free_port(), slapd.port))
    keeper = keeper_of(site, slapd, url=[dead, live])
    assert [role_of(keeper, "ada", each) for each in (THEIRS, "wrong")] == ["reviewer", None]
    assert capsys.readouterr().err.count("directory unavailable") == 1
    checks = [(ok, said.split()[0]) for _, ok, said in hospital_checks(site.config)]
    assert checks == [(False, dead), (True, live)]


def test_check_names_each_fault_and_no_referral_is_followed(site, slapd, elsewhere, capsys):
    (wrong := site.path.with_name("wrong")).write_text("not the secret")
    (empty := site.path.with_name("empty")).write_text("\n")
    faults = [
        ("certificate verify failed", {"authority": "other-authority.pem"}),
        ("certificate verify failed", {"authority": None}),
        ("not valid for 'localhost'", {"url": f"ldaps://localhost:{slapd.port}"}),
        ("not valid for 'localhost'", {"url": f"ldap://localhost:{slapd.plain_port}"}),
        ("refuses `bind_dn`", {"password_file": str(wrong)}),
        ("refuses `bind_dn`", {"password_file": str(empty)}),
        ("`password_file` cannot be read", {"password_file": "absent"}),
        ("insufficientAccessRights", {"bind_dn": None, "password_file": None}),
        ("answered with referral", {"base": "ou=branch,dc=example"}),
        ("shows no cn=typo", {"viewers": "cn=typo,dc=example"}),
        ("Nobody under", {"base": "cn=guests,dc=example"}),
    ]
    for words, changes in faults:
        keeper = keeper_of(site, slapd, **changes)
        [(_, ok, said)] = hospital_checks(site.config)
        assert not ok
        assert words in said
        if words.startswith(("certificate", "not valid", "answered")):
            with pytest.raises(UnavailableError):
                keeper.attempt("ada", THEIRS)
    site.configure(slapd.settings())
    assert [ok for _, ok, _ in hospital_checks(site.config)] == [True]
    logged = capsys.readouterr().err
    assert "directory unavailable" in logged
    assert not any(secret in logged for secret in (SERVICE_PASSWORD, "a directory's"))
    with pytest.raises(BlockingIOError):
        elsewhere.accept()


@pytest.mark.parametrize(
    ("words", "changes"),
    [
        ("must be ldaps://", {"url": "ldaps://node:secret@dc.example"}),
        ("or a list", {"url": "ldaps://a.example ldaps://b.example"}),
        ("name a server", {"url": []}),
        ("whole distinguished name", {"reviewers": "Physicists"}),
        ("go together", {"password_file": None}),
        ("nobody could sign in", {"reviewers": None, "viewers": None}),
    ],
)
def test_bad_settings_are_named(site, slapd, words, changes):
    with pytest.raises(ConfigError, match=words) as refusal:
        site.configure(slapd.settings(**changes))
    assert "secret" not in str(refusal.value)


def test_the_lack_of_ldap3_is_explained(site, slapd, monkeypatch):
    monkeypatch.setitem(sys.modules, "ldap3", None)
    monkeypatch.delitem(sys.modules, ldap.__name__)
    with pytest.raises(ConfigError, match=r"pip install '\.\[ldap\]'"):
        keeper_of(site, slapd)


def test_the_console_admits_audits_and_locks_out(site, slapd):
    site.configure(slapd.settings())
    with serving_console(site), Person(site) as person:
        assert 'name="password"' in person.get("/sign-in").text  # with no local account
        assert "ada · reviewer" in person.sign_in(" HOSPITAL\\ADA ", THEIRS).text
        person.submit("/sign-out")
        tries = [person.sign_in(f"{each[0]}\\ada", each).status_code for each in (*"abcde", THEIRS)]
    assert tries == [401] * 5 + [429]
    first, *_, last = site.trail()
    assert first["actor"] == "directory user ada"
    assert last["details"] == {"user": "ada"}


def test_local_accounts_work_while_the_directory_hangs_or_is_down(site, slapd):
    add_users(site)
    with socket.create_server(("127.0.0.1", port := free_port())) as silent:
        site.configure(slapd.settings(url=f"ldaps://127.0.0.1:{port}"))
        silent.settimeout(60)

        def sign_in(name):
            with Person(site) as person:
                return person.sign_in(name, THEIRS).status_code

        with serving_console(site), ThreadPoolExecutor(8) as pool:
            waiting = [pool.submit(sign_in, f"user{n}") for n in range(passwords.MOST_INQUIRIES)]
            calls = [silent.accept()[0] for _ in waiting]
            assert sign_in("ada") == 503
            with Person(site, "rita"):
                assert not any(each.done() for each in waiting)
            for each in (silent, *calls):
                each.close()
            assert {each.result() for each in waiting} == {503}
            assert [sign_in("ada") for _ in range(6)] == [503] * 6  # an outage locks nobody out
