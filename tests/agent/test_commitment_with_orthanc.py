"""Storage commitment in both roles, through the running node."""

from contextlib import contextmanager

import httpx
import pytest
from sqlalchemy import update

from agent.archive.tables import Delivery
from agent.delivery.pauses import set_paused
from agent.dicom.write.synthetic import new_study
from tests.support import wait_until
from tests.support.patients.scans import as_bytes, series
from tests.support.peers.messages import Receiver
from tests.support.peers.ports import free_port
from tests.support.peers.servers import is_listening, serving_orthanc
from tests.support.running import get, metrics, running

# One system under two names, so that the node's reports to it can go astray alone.
PACS = """
[peers.pacs]
ae_title = "PACS"
host = "127.0.0.1"
port = {port}
send = ["RTSTRUCT", "SR"]
ask_commitment = true
commitment_minutes = {minutes}

[peers.pacs-sending]
ae_title = "PACS"
host = "127.0.0.1"
port = {report_port}
answer_commitment = true
"""


@pytest.mark.long
def test_both_roles_outlast_an_outage_and_a_kill(site, tmp_path):
    port, web = free_port(), free_port()

    @contextmanager
    def orthanc():
        more = {"HttpServerEnabled": True, "HttpPort": web, "RemoteAccessAllowed": False}
        with serving_orthanc(tmp_path / "orthanc", port, site.port, **more):
            wait_until(lambda: is_listening(web))
            with httpx.Client(
                base_url=f"http://127.0.0.1:{web}", trust_env=False, timeout=60
            ) as rest:
                yield rest

    def configure(**values):
        site.configure(PACS.format(port=port, **values), 'destinations = ["pacs"]')

    def words():
        return [each["commitment"] for each in site.jobs()[0]["deliveries"]]

    with Receiver() as hook:
        site.top = f'webhook = "{hook.url}"'
        configure(minutes=0.001, report_port=free_port())
        site.take(series())
        with orthanc() as rest:  # it takes the result, and loses the structure set
            site.deliver("pacs")
            (found,) = rest.post("/tools/lookup", content=site.result().SOPInstanceUID).json()
            rest.delete(found["Path"]).raise_for_status()

        with running(site) as node:
            assert wait_until(lambda: hook.posts)[0]["state"] == "unconfirmed"
            health = wait_until(lambda: get(site, "/healthz"))
            assert health.status_code == 200
            assert len(health.json()["warnings"]) == 1
            assert metrics(site)["contourd_overdue_results pacs"] == 1
            set_paused(site.archive, site.config, "pacs", True, "user test")

            with orthanc() as rest:
                scan = series(study=new_study("P2"), modality="MR")[:3]
                ids = [
                    rest.post("/instances", content=as_bytes(each)).json()["ID"] for each in scan
                ]
                rest.post("/modalities/node/store", json=ids[:2]).raise_for_status()
                asked = rest.post("/modalities/node/storage-commitment", json={"Resources": ids})
                wait_until(lambda: metrics(site)["contourd_reports_owed pacs-sending"])
                node.kill()
                node.wait()

                configure(minutes=10, report_port=port)
                set_paused(site.archive, site.config, "pacs", False, "user test")
                with running(site):
                    wait_until(lambda: any(words()[2:]))
                    with site.archive.writing() as db:  # in place of the respite
                        db.execute(update(Delivery).values(due_at=0))
                    wait_until(lambda: words() == ["failed", "confirmed", "confirmed"])
                    path = asked.json()["Path"]
                    wait_until(lambda: rest.get(path).json()["Status"] != "Pending")
                said = rest.get(path).json()
                assert rest.post("/tools/lookup", content=site.result().SOPInstanceUID).json()
    uids = [each.SOPInstanceUID for each in scan]
    assert sorted(each["SOPInstanceUID"] for each in said["Success"]) == sorted(uids[:2])
    assert [(e["SOPInstanceUID"], e["FailureReason"]) for e in said["Failures"]] == [
        (uids[2], 0x112)
    ]
