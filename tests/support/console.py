"""A site's console on a real port, and a person who uses it."""

import html
import re
from contextlib import contextmanager

import httpx
from argon2 import PasswordHasher, profiles

from agent.archive.accounts import add_user
from agent.common.loops import Loops
from agent.config.live import LiveConfig
from agent.console.server import Console
from agent.monitoring.health import Health

PASSWORD = "correct horse battery"
CHEAP_HASHER = PasswordHasher.from_parameters(profiles.CHEAPEST)


def add_users(site):
    for name, role in (("rita", "reviewer"), ("victor", "viewer")):
        add_user(site.archive, name, role, PASSWORD, "user test")


@contextmanager
def serving_console(site):
    with Console(Health(site.archive, LiveConfig(site.path), Loops())) as console:
        console.tend()
        yield console


def hidden_in(page):
    fields = re.findall('type="hidden" name="(.+?)" value="(.*?)"', page.text)
    return {name: html.unescape(value) for name, value in fields}


class Person(httpx.Client):
    def __init__(self, site, name=None):
        address, accept = f"http://127.0.0.1:{site.console_port}", {"accept": "text/html"}
        super().__init__(
            base_url=address,
            headers=accept,
            follow_redirects=True,
            trust_env=False,
            timeout=60,
            verify=False,  # the address is plain HTTP, and the certificates are slow to load
        )
        self.name = name

    def __enter__(self):
        super().__enter__()
        assert not self.name or "Sign out" in self.sign_in(self.name).text
        return self

    def submit(self, path, **fields):
        token = hidden_in(self.get("/sign-in"))["token"]
        return self.post(path, data={"token": token, **fields})

    def press(self, page, path, **fields):
        """Send the form of a page that was opened earlier."""
        return self.post(path, data=hidden_in(page) | fields)

    def sign_in(self, name, password=PASSWORD):
        return self.submit("/sign-in", name=name, password=password)

    def slice(self, job=1, axis=2, index=4, window="soft tissue", **more):
        asked = {"axis": axis, "index": index, "window": window, **more}
        return self.get(f"/jobs/{job}/slice", params=asked, headers={"accept": "application/json"})
