"""Files that change on disk are never used or sent, and stop no other work."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from agent.archive.tables import Instance
from agent.delivery.outbox import Outbox
from agent.demo.tps import reviewed
from agent.dicom.write.synthetic import new_study
from agent.jobs.workflow import perform
from agent.routing.router import Router
from pipelines.contract import Code, InputError
from tests.support.patients.scans import series, toy_image


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def spoil_an_image(site):
    with site.archive.reading() as db:
        flip_a_bit(site.archive.path_of(db.scalars(select(Instance)).first()))


def test_an_image_that_changed_before_routing_stops_its_series_alone(site):
    site.receive(slices := series(study=(study := new_study("P1"))))
    spoil_an_image(site)
    site.take(series(study=study))
    assert Code.DAMAGED_ON_DISK in site.codes(slices[0])
    assert site.states() == ["sending"]


def test_an_image_that_changed_in_the_queue_fails_its_job_until_it_is_resent(site):
    site.receive(slices := series())
    site.route()
    spoil_an_image(site)
    site.work()
    assert site.jobs()[0]["reason_code"] == Code.DAMAGED_ON_DISK
    site.take(slices)
    site.actions.retry(1)
    site.work()
    assert site.states() == ["failed", "sending"]


@pytest.mark.parametrize("spoil", [flip_a_bit, lambda path: path.write_bytes(b""), Path.unlink])
def test_a_changed_result_is_not_sent_and_blocks_no_other(site, tps, spoil):
    site.take(series())
    site.take(series(study=new_study("P2")))
    path = site.archive.result_folder(1).path / "plain" / "RTSTRUCT.dcm"
    spoil(path)
    site.deliver()
    assert site.states() == ["refused", "sent"]
    assert [each.PatientID for each in tps.received if each.Modality == "RTSTRUCT"] == ["P2"]


def test_a_result_that_changes_while_its_destination_is_called_is_not_sent(site, tps):
    site.take(series())
    path = site.archive.result_folder(1).path / "plain" / "RTSTRUCT.dcm"
    Outbox(site.archive, site.config, "tps", lambda db, job: flip_a_bit(path)).send_next()
    assert sorted(each.Modality for each in tps.received) == ["SEG", "SR"]
    assert site.states() == ["refused"]


def test_an_image_that_changes_after_its_check_fails_its_job(site):
    def spoil_and_compute(task):
        flip_a_bit(path := task.inputs["scan"][0])
        shutil.copy(path, path.with_name("copy")).replace(path)
        return site.compute(task)

    site.receive(series())
    site.route()
    perform(site.archive, lambda: site.config, 1, spoil_and_compute)
    assert site.states() == ["failed"]
    assert site.jobs()[0]["reason_code"] == "damaged_on_disk"


def test_a_changed_result_cannot_be_released_in_another_edition(site):
    site.take(series(toy_image(cut=True)))
    flip_a_bit(site.archive.result_folder(1).path / "plain" / "RTSTRUCT.dcm")
    with pytest.raises(InputError, match="changed on disk"):
        site.actions.release(1, ["Parotid_R"])


def test_a_clinicians_set_is_compared_with_the_result_that_is_sound(site):
    site.take(series())
    flip_a_bit(site.archive.result_folder(1).path / "plain" / "RTSTRUCT.dcm")
    site.actions.retry(1)
    site.work()
    site.take([edited := reviewed(site.result(2), {"Parotid_L": 1.5})])
    assert "It reviews job 2" in site.reasons(edited)


@pytest.mark.parametrize("fault", [OperationalError("", None, OSError()), OSError(5, "I/O error")])
@pytest.mark.parametrize("step", ["read_series", "reconcile"])
def test_a_passing_fault_in_routing_is_no_verdict_for_good(site, monkeypatch, fault, step):
    def fail(*_):
        raise fault

    site.receive(slices := series())
    with monkeypatch.context() as patch, suppress(OperationalError):
        patch.setattr(f"agent.routing.router.{step}", fail)
        patch.setattr("agent.routing.reconcile.AGAIN_SECONDS", 0)
        patch.setattr("agent.routing.router.AGAIN_SECONDS", 0)
        Router(site.archive, site.config).route("P1", [slices[0].SeriesInstanceUID])
    site.work()
    assert site.states() == ["sending"]
