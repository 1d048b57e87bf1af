import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from agent.archive.startup_checks import FOLDERS, INDEX
from agent.archive.tables import Instance
from agent.demo.scanner import transmit
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study
from agent.maintenance.backup_folder import copy_if_sound
from agent.tools.checks.node import check_archive
from pipelines.models import checksum
from tests.support import wait_until
from tests.support.damage import flip_a_bit, shelve
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2
from tests.support.running import address, running
from tests.support.site import Site


def restored(contourd, tmp_path, top=""):
    (tmp_path / "new").mkdir()
    site = Site(tmp_path / "new", top)
    site.archive.close()
    shutil.rmtree(site.config.data_dir)
    (site.config.data_dir / "lost+found").mkdir(parents=True)
    return site, contourd("restore", "backup", "--config", site.path)


def jobs_in(site):
    """A restore pauses the destinations, which each delivery then says."""
    return [
        job | {"deliveries": [each | {"waits": None} for each in job["deliveries"]]}
        for job in site.jobs()
    ]


@pytest.mark.long
def test_a_busy_node_is_backed_up_and_its_restored_copy_carries_on(site, contourd, tmp_path):
    scans = [series(study=new_study(f"Q{number}")) for number in range(3)]
    with running(site), ThreadPoolExecutor(1) as scanner:
        transmit([*baseline(), *series(toy_image(cut=True), new_study("HELD"))], address(site))
        wait_until(lambda: site.states() == ["held"] and "baseline stored" in site.events())
        sending = scanner.map(lambda scan: transmit(scan, address(site)), scans)
        wait_until(lambda: site.events().count("received") > 3)
        assert contourd("backup", "backup")[0] == 0
        list(sending)
    copy, (code, printed) = restored(contourd, tmp_path)
    assert code == 0
    assert "paused" in printed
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
    assert code == 0
    assert jobs_in(copy) == jobs_in(site)
    copy.take(t2(6))
    assert contourd("backup", "backup", "--config", copy.path)[0] == 0
    shutil.rmtree(site.config.data_dir)
    site.archive.close()
    assert contourd("restore", "backup")[0] == 0
    assert jobs_in(site) == jobs_in(copy)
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


def test_a_restore_overwrites_nothing(site, contourd):
    contourd("backup", "backup")
    assert "is not empty" in contourd("restore", "backup")[1]


def contents(folder):
    paths = (path for name in FOLDERS for path in (folder / name).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def damage(folder):
    """One file of each kind. Returns their paths."""
    flipped, gone, *_ = sorted(folder.glob("images/??/*/*.dcm"))
    others = [folder / "results/1/plain/SEG.dcm", folder / "results/1/preview.png"]
    for path in (flipped, *others):
        flip_a_bit(path)
    gone.unlink()
    flip_a_bit(card := folder / "models/own/card.json", b"phantoms")
    (weights := folder / "models/other/weights.safetensors").unlink()
    return {str(path.relative_to(folder)) for path in (flipped, gone, *others, card, weights)}


@pytest.fixture
def whole(site, contourd, tmp_path):
    """The files of a site that has been backed up onto a disk of its own."""
    site.take(series())
    for name in ("other", "own"):
        shelve(site.config.data_dir, name)
    (tmp_path / "backup" / "lost+found").mkdir(parents=True)
    assert contourd("backup", "backup")[0] == 0
    return contents(site.config.data_dir)


def test_all_that_is_sound_is_restored_and_the_rest_is_named(whole, contourd, tmp_path):
    lost = damage(tmp_path / "backup")
    flip_a_bit(tmp_path / "backup" / INDEX, b"P1")
    copy, (code, printed) = restored(contourd, tmp_path)
    assert contents(copy.config.data_dir) == {p: whole[p] for p in whole if p not in lost}
    assert code == 1
    assert {path for path in whole if path in printed} == lost
    assert copy.jobs()[0]["patient_id"] == "P1"
    assert check_archive(copy.config).ok


def test_updating_mends_a_backup(whole, contourd, tmp_path):
    damage(backup := tmp_path / "backup")
    for part in (INDEX, "spare/*.sqlite", "spare/*.json"):
        flip_a_bit(next(backup.glob(part)))
        assert contourd("backup", "backup")[0] == 0
        assert contents(backup) == whole
    assert sorted(path.stem for path in backup.glob("spare/*")) == sorted(
        map(checksum, [backup / INDEX, *backup.glob("spare/*.json")])
    )


def test_a_good_copy_outlives_a_bad_or_missing_original(site, whole, contourd, tmp_path):
    lost = damage(site.config.data_dir)
    code, printed = contourd("backup", "backup")
    assert code == 1
    assert {path for path in whole if path in printed} == lost
    for name in FOLDERS:
        shutil.rmtree(site.config.data_dir / name)
    assert contourd("backup", "backup")[0] == 1
    copy, (code, _) = restored(contourd, tmp_path)
    assert code == 0
    assert contents(copy.config.data_dir) == whole


def test_a_damaged_index_does_not_replace_a_sound_one(site, whole, contourd, tmp_path):
    with site.archive.writing() as db:
        db.execute(update(Instance).filter_by(id=1).values(path="images/flipped"))
    code, printed = contourd("backup", "backup")
    assert code == 1
    assert "left as it is" in printed
    assert contents(tmp_path / "backup") == whole


def test_a_job_never_gets_the_result_that_had_its_number(site, contourd, tmp_path):
    contourd("backup", "backup")
    (tmp_path / "lost").mkdir()
    (lost := Site(tmp_path / "lost")).take(series(study=new_study("EARLIER")))
    shutil.copytree(lost.config.data_dir / "results", tmp_path / "backup" / "results")
    site.take(series())
    contourd("backup", "backup")
    assert contents(tmp_path / "backup") == contents(site.config.data_dir)


def test_a_restored_node_does_not_give_an_erased_jobs_number_again(site, contourd, tmp_path):
    site.take(series())
    contourd("erase", "P1", "--yes")
    contourd("backup", "backup")
    copy, _ = restored(contourd, tmp_path)
    copy.take(series())
    assert [job["id"] for job in copy.jobs()] == [2]


def test_a_backup_of_schema_0003_is_restored_and_updated(site, release_0003, contourd, tmp_path):
    release_0003.open(site)
    backup = shutil.copytree(release_0003.backup, tmp_path / "backup")
    copy, (code, _) = restored(contourd, tmp_path)
    whole = contents(site.config.data_dir)
    assert code == 0
    assert contents(copy.config.data_dir) == whole
    assert jobs_in(copy) == jobs_in(site)
    assert contourd("verify", "--config", copy.path)[0] == 0

    # That release could leave another patient's result under a job's number.
    shutil.copytree(backup / "results/1", backup / "results/2", dirs_exist_ok=True)
    copy.archive.close()
    shutil.rmtree(tmp_path / "new")
    copy, (code, printed) = restored(contourd, tmp_path)
    assert code == 1
    assert "job 2" in printed
    assert [*copy.config.data_dir.glob("results/2/**/*.*")] == []

    (backup / INDEX).write_bytes(b"")
    shutil.rmtree(tmp_path / "new")
    assert "No undamaged index" in restored(contourd, tmp_path)[1][1]
    assert contourd("backup", "backup")[0] == 0
    assert contents(backup) == whole


@pytest.mark.parametrize(
    ("kind", "step"), [("SQLite", "pause_if_work_is_outstanding"), ("PostgreSQL", "finish")]
)
def test_a_killed_restore_is_not_served_but_can_be_run_again(
    site, contourd, tmp_path, monkeypatch, request, kind, step
):
    site.receive(series())
    site.route()
    contourd("backup", "backup")
    url = kind == "PostgreSQL" and request.getfixturevalue("postgresql")()
    top = f'database_url = "{url}"' if url else ""
    with monkeypatch.context() as kill:
        kill.setattr(f"agent.maintenance.restore.{step}", lambda *_: sys.exit(137))
        copy, (code, _) = restored(contourd, tmp_path, top)
    assert code == 137
    assert "has not finished" in check_archive(copy.config).detail
    assert contourd("restore", "backup", "--config", copy.path)[0] == 0
    assert copy.jobs() == site.jobs()
    assert copy.events().count("restored") == 1
    assert contourd("verify", "--config", copy.path)[0] == 0
    copy.archive.close()


def test_a_large_file_is_copied_in_little_memory(tmp_path):
    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(32 * 2**20)
    digest = checksum(large)
    tracemalloc.start()
    try:
        assert copy_if_sound(large, tmp_path / "copy", digest)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
