import time

import pytest
from sqlalchemy import update

from agent.archive.tables import Delivery
from agent.monitoring.notify.channels import open_notifiers
from tests.support.clocks import Clocks
from tests.support.peers.hospital import issue_certificates
from tests.support.peers.messages import MailServer


class Telling:
    """A site's notifiers, stepped by hand."""

    def __init__(self, site, clocks):
        self.site, self.clocks = site, clocks
        self.has_complaints = False

    def start(self, settings="", **more):
        """As the node does when it starts."""
        self.site.configure(settings, **more)
        self.notifiers = open_notifiers(
            self.site.archive, self.site.config, lambda: self.has_complaints
        )
        self.turn()

    def try_to_deliver(self):
        """A column's default comes from the real clock, so the wait is made to begin now."""
        with self.site.archive.writing() as db:
            db.execute(update(Delivery).values(queued_at=time.time()))
        self.site.deliver()

    def turn(self, after_minutes=0):
        self.clocks.passed += 60 * after_minutes
        for notifier in self.notifiers:
            while notifier.turn() == 0:
                pass


@pytest.fixture
def telling(site, monkeypatch):
    monkeypatch.setattr(site.archive, "free_gb", lambda: 500)
    return Telling(site, Clocks(site, monkeypatch))


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    issue_certificates(folder)
    return folder


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
