import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent.demo.scanner import new_study, transmit
from agent.demo.tps import PlanningSystem
from tests.support import wait_until
from tests.support.running import address, running
from tests.support.scans import series, toy_image
from tests.support.site import Site
from tests.support.visits import baseline, t2


def restored(contourd, tmp_path, top=""):
    (tmp_path / "new").mkdir()
    site = Site(tmp_path / "new", top)
    site.archive.close()
    shutil.rmtree(site.config.data_dir)
    return site, contourd("restore", "backup", "--config", site.path)


def test_a_busy_node_is_backed_up_and_its_restored_copy_carries_on(site, contourd, tmp_path):
    scans = [series(study=new_study(f"Q{number}")) for number in range(6)]
    with running(site), ThreadPoolExecutor(1) as scanner:
        transmit([*baseline(), *series(toy_image(cut=True), new_study("HELD"))], address(site))
        wait_until(lambda: site.states() == ["held"] and "baseline stored" in site.events())
        sending = scanner.map(lambda scan: transmit(scan, address(site)), scans)
        wait_until(lambda: site.events().count("received") > 3)
        assert contourd("backup", "backup")[0] == 0
        list(sending)
    copy, (code, printed) = restored(contourd, tmp_path)
    assert (code, "paused" in printed) == (0, True)
    assert contourd("audit", "verify", "--config", copy.path)[0] == 0
    with PlanningSystem(tmp_path / "tps", copy.tps_port) as tps, running(copy):
        copy.actions.release(1)
        contourd("resume", "tps", "--config", copy.path)
        transmit([*t2(3), *(each for scan in scans for each in scan)], address(copy))
        expected = {"HELD", "P", *(scan[0].PatientID for scan in scans)}
        wait_until(lambda: {each.PatientID for each in tps.received} == expected)


def test_a_backup_moves_a_node_to_postgresql_and_back(site, postgresql, contourd, tmp_path):
    site.take([*baseline(), *t2(3)])
    contourd("backup", "backup")
    copy, (code, _) = restored(contourd, tmp_path, f'database_url = "{postgresql()}"')
    assert (code, copy.jobs()) == (0, site.jobs())
    copy.take(t2(6))
    assert contourd("backup", "backup", "--config", copy.path)[0] == 0
    shutil.rmtree(site.config.data_dir)
    site.archive.close()
    assert (contourd("restore", "backup")[0], site.jobs()) == (0, copy.jobs())
    copy.archive.close()


def test_an_updated_backup_drops_an_erased_patient(site, contourd, tmp_path):
    site.take([*series(), *series(study=new_study("P2"))])
    contourd("backup", "backup")
    contourd("erase", "P1", "--yes")
    contourd("backup", "backup")
    assert len(list(tmp_path.glob("backup/**/*.dcm"))) == 12 + 3


def test_an_empty_node_does_not_wipe_the_backup_of_a_full_one(site, contourd, tmp_path):
    site.take(series())
    contourd("backup", "backup")
    (tmp_path / "other").mkdir()
    printed = contourd("backup", "backup", "--config", Site(tmp_path / "other").path)[1]
    assert "backup of other data" in printed


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"x"), lambda path: path.unlink()]
)
def test_a_damaged_backup_is_not_restored(site, contourd, tmp_path, damage):
    site.take(series())
    contourd("backup", "backup")
    damage(next(tmp_path.glob("backup/images/**/*.dcm")))
    copy, (code, printed) = restored(contourd, tmp_path)
    assert (code, "missing or damaged" in printed, copy.config.data_dir.exists()) == (
        1,
        True,
        False,
    )


def test_a_restore_overwrites_nothing(site, contourd):
    contourd("backup", "backup")
    assert "is not empty" in contourd("restore", "backup")[1]
