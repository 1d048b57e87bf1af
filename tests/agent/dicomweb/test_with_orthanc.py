"""All three uses of DICOMweb through a running node, with a crash and an outage."""

import json

from agent.dicomweb.outcomes import key
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.patients.visits import baseline, t2
from tests.support.peers.ports import free_port
from tests.support.peers.servers import is_listening
from tests.support.peers.web import (
    BEARER,
    INBOUND,
    PASSWORD,
    TOKEN,
    begin_post,
    client_of,
    configure,
    orthanc_peer,
    post,
    serving_web_orthanc,
)
from tests.support.running import running


def results_for(orthanc, scan):
    found = orthanc.get(f"studies/{scan[0].StudyInstanceUID}/instances").json()
    kinds = (each[key("Modality")]["Value"][0] for each in found)
    return sorted(kind for kind in kinds if kind != scan[0].Modality)


def test_scans_come_in_priors_are_fetched_and_results_go_out(site, tmp_path, contourd):
    port, stow_port = free_port(), free_port()
    both_ways = 'send = ["RTSTRUCT", "SEG", "SR"]\nretrieve = true'
    configure(site, INBOUND.format(stow_port, "") + orthanc_peer(port) + both_ways)
    whole, cut, follow_up = series(), series(), t2(6)

    def messages():
        return json.dumps([job["deliveries"] for job in site.jobs()])

    with running(site) as node, client_of(site.config.stow.url, headers=BEARER) as http:
        wait_until(lambda: is_listening(stow_port))
        assert post(http, whole).status_code == 200
        wait_until(lambda: "cannot be reached" in messages())
        with begin_post(site, cut[:11]):
            wait_until(lambda: len(list(site.config.data_dir.rglob("images/*/*/*.dcm"))) == 23)
            node.kill()
            node.wait()

    with serving_web_orthanc(tmp_path / "orthanc", port, stow_port) as orthanc, running(site):
        wait_until(lambda: "The node stopped during its transfer" in site.reasons(cut[0]))
        post(orthanc, [*baseline(), *follow_up, *cut])
        for scan in (cut, follow_up):
            (study,) = orthanc.post("../tools/lookup", content=scan[0].StudyInstanceUID).json()
            assert orthanc.post("servers/node/stow", json={"Resources": [study["ID"]]}).is_success
        wait_until(lambda: site.events().count("sent") == 9)
        for scan in (whole, cut, follow_up):
            assert results_for(orthanc, scan) == ["RTSTRUCT", "SEG", "SR"]
        checks = {it["subject"]: it for it in json.loads(contourd("check", "--json")[1])}
    assert [checks[f"dicomweb {name}"]["ok"] for name in ("pacs", "router")] == [True, True]
    assert "PACS queried" in site.events()
    written = f"{(tmp_path / 'node.log').read_text()}{site.trail()}{messages()}{checks}"
    assert not any(secret in written for secret in (TOKEN, PASSWORD[-14:], "PatientID="))
