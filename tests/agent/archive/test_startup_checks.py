"""The node starts on an index that fits its data folder, and on no other."""

import shutil

import pytest

from agent.archive.instances.filing import Filed
from agent.archive.startup_checks import FILES_LOST, INDEX
from agent.common.disk import write_file
from agent.dicom.write.synthetic import new_study
from agent.maintenance import erasure
from agent.tools.checks.node import check_archive
from tests.support.patients.scans import as_bytes, series


@pytest.fixture
def refusal(contourd, monkeypatch):
    """What `serve` says; nothing if it gets as far as its work."""

    def leave(_):
        raise SystemExit(0)

    monkeypatch.setattr("agent.node.Node.start_maintenance", leave)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def serve():
        code, printed = contourd("serve")
        assert bool(code) == bool(printed)
        return printed

    return serve


@pytest.mark.parametrize("kind", ["no bytes", "no tables", "no rows", "no file"])
def test_an_emptied_index_is_refused_by_every_command(site, refusal, contourd, kind):
    index = site.config.data_dir / INDEX
    site.archive.close()
    blank = index.read_bytes()
    site.receive(series()[:2])
    site.archive.close()
    index.write_bytes(blank if kind == "no rows" else b"")
    if kind == "no tables":
        site.archive.engine.connect().close()
    if kind == "no file":
        index.unlink()
    contourd("status")
    assert "restore" in refusal()
    assert "restore" in refusal()
    assert not check_archive(site.config).ok


def test_an_index_whose_schema_is_garbled_is_refused(site, refusal):
    site.archive.close()
    index = site.config.data_dir / INDEX
    index.write_bytes(index.read_bytes().replace(b"CREATE TABLE", b"CREATE T\xc1BLE"))
    assert "damaged" in refusal()


def test_an_empty_postgresql_database_is_refused_and_stays_empty(pg_site, postgresql, refusal):
    pg_site.receive(series()[:2])
    pg_site.top = f'database_url = "{postgresql()}"'
    pg_site.configure()
    assert ["The index is empty" in refusal() for _ in range(2)] == [True, True]


def test_an_index_that_would_use_job_numbers_again_is_refused(any_site, refusal):
    any_site.take(series())
    assert refusal() == ""
    shutil.copytree(any_site.archive.result_folder(1).path, any_site.archive.result_folder(2).path)
    assert "it ends at job 1, and results/ at job 2" in refusal()


def test_an_older_index_is_refused_even_if_no_result_shows_it(site, refusal):
    site.receive(series()[:2])
    site.archive.close()
    older = (index := site.config.data_dir / INDEX).read_bytes()
    site.receive(series(study=new_study("P2"))[:1])
    assert refusal() == ""
    site.archive.close()
    index.write_bytes(older)
    assert "The index is older" in refusal()
    (site.config.data_dir / "trail-head").unlink()
    assert refusal() == ""


def test_an_index_without_its_images_is_refused_until_they_are_given_up(site, refusal):
    site.receive(series()[:2])
    shutil.rmtree(site.config.data_dir / "images")
    assert "none of the images" in refusal()
    (site.config.data_dir / FILES_LOST).touch()
    assert refusal() == ""


def test_a_new_site_starts_even_after_a_crash_on_its_first_image(site, refusal):
    filed = Filed.of(first := series()[0], as_bytes(first))
    write_file(site.archive.folder / filed.path, filed.content)
    assert refusal() == ""
    site.archive.close()
    shutil.rmtree(data := site.config.data_dir)
    for mount in (data, data / "images", data / "results"):
        (mount / "lost+found").mkdir(parents=True)
    (data / INDEX).touch()
    assert refusal() == ""


def test_a_site_starts_when_its_last_patient_is_half_erased_or_gone(any_site, refusal, monkeypatch):
    any_site.take(series())
    with monkeypatch.context() as crash:
        crash.setattr("agent.archive.audit.record", None)
        with pytest.raises(TypeError):
            erasure.erase(any_site.archive, "P1", None, "user test")
    assert refusal() == ""
    assert len(any_site.jobs()) == 1
    erasure.erase(any_site.archive, "P1", None, "user test")
    assert refusal() == ""
    assert not (any_site.config.data_dir / FILES_LOST).exists()
