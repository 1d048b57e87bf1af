"""Pull from a PACS that is a list of datasets, a turn at a time."""

from agent.archive.instances import cohort_lists
from agent.config.node import Limits
from agent.dicom.files import text
from agent.dimse.scu import UnreachableError
from agent.intake.cohorts.pulling import Puller
from agent.intake.pacs.base import Pacs
from agent.reports.listings.cohort_lists import list_entries
from tests.support.patients.scans import as_bytes

RESERVE_GB = 0.1  # so that no test needs a roomy disk
PACS = f"""
[limits]
pull_reserve_gb = {RESERVE_GB}

[peers.pacs]
ae_title = "PACS"
host = "127.0.0.1"
port = {{}}
retrieve = "{{}}"
"""


class Shelved(Pacs):
    """`mishap` is called before each object, and may raise."""

    def __init__(self, site, datasets, name="pacs"):
        super().__init__(site.archive, site.config, name)
        self.datasets, self.sent, self.is_down, self.mishap = datasets, [], False, lambda _: None

    def find(self, queries):
        if self.is_down:
            raise UnreachableError("It does not answer.")
        keys = "PatientID", "AccessionNumber", "StudyInstanceUID"
        return [
            [d for d in self.datasets if all(text(asked, k) in ("", text(d, k)) for k in keys)]
            for asked in queries
        ]

    def receive(self, entry, transfer):
        for dataset in (each for each in self.datasets if each.SeriesInstanceUID == entry.uid):
            self.mishap(dataset)
            self.sent.append(dataset.SOPInstanceUID)
            transfer.keep(as_bytes(dataset))


def puller_for(site, pacs):
    limits = Limits(pull_reserve_gb=RESERVE_GB)
    puller = Puller(site.archive, site.config.model_copy(update={"limits": limits}))
    puller.sources = {"pacs": pacs}
    return puller


def ask(site, *values, by="PatientID", send=False):
    with site.archive.writing() as db:
        cohort_lists.ask(db, by, values, None, send, "user test")


def entries(site):
    with site.archive.reading() as db:
        return list_entries(db)


def finish(site, puller):
    for _ in range(200):
        site.work()
        if all(each.state != "waiting" for each in entries(site)):
            return entries(site)
        puller.turn()
    raise AssertionError(entries(site))


def pull(site, datasets, *values, **terms):
    ask(site, *values or [datasets[0].PatientID], **terms)
    return finish(site, puller_for(site, Shelved(site, datasets)))
