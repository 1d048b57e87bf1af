import errno
import os
import shutil
import time
from pathlib import Path

import pytest
from pydicom import uid
from sqlalchemy.exc import OperationalError

from agent.archive.instances.filing import index
from agent.dicom.write.synthetic import new_study
from agent.intake.folders.hot_folder import HotFolder
from agent.routing.settling import unrouted_series
from tests.support import wait_until
from tests.support.clocks import Clocks
from tests.support.patients.scans import save, series
from tests.support.running import running

SETTINGS = '[folders.inbox]\npath = "inbox"\nwatch = true\n'


@pytest.fixture
def inbox(site, tmp_path):
    site.configure(SETTINGS, quiet=0.01)
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def scan(site, times=2):
    """A new object each time, as after a restart."""
    with HotFolder(site.archive, site.config, "inbox") as folder:
        for _ in range(times):
            folder.rest_until = 0
            folder.scan()
            time.sleep(0.02)
    site.work()
    return folder


def test_a_running_node_takes_files_from_one_folder_and_puts_results_into_another(site, inbox):
    site.configure(
        SETTINGS + '[folders.out]\npath = "out"\nsend = ["RTSTRUCT"]', 'destinations = ["out"]'
    )
    (out := inbox.with_name("out")).mkdir()
    out.chmod(0o750)
    paths = save(series(study=new_study("../P 1")), inbox.with_name("deep") / "er")
    with running(site):
        inbox.with_name("deep").rename(inbox / "deep")  # at once, or a pause might end the series
        wait_until(lambda: site.states() == ["sent"])
    (result,) = out.glob("*/*")
    assert result.parent.name == "_._P_1"
    assert result.stat().st_mode & 0o777 == 0o640
    assert len(list(inbox.rglob("*.dcm"))) == len(paths)


def test_a_file_is_left_until_it_has_stood_still(site, inbox):
    save(series(), inbox)
    scan(site, times=1)
    assert site.events() == []


def test_a_half_copied_slice_stops_its_series_until_it_is_whole(site, inbox, contourd):
    last = save(slices := series(), inbox)[-1]
    whole = last.read_bytes()
    last.write_bytes(whole[:-500])
    scan(site)
    assert site.jobs() == []
    assert site.verdict(slices[0])["status"] == "unusable"
    assert f"{last.name} cannot be read: it is cut off" in contourd("status")[1]
    last.write_bytes(whole)
    scan(site)
    assert site.states() == ["sending"]
    assert "cut off" not in contourd("status")[1]


def test_a_share_that_goes_and_comes_back_is_no_new_work(site, inbox):
    paths = save(series(), inbox)
    scan(site)
    inbox.rename(away := inbox.with_name("away"))
    assert "No such file" in scan(site).problem
    away.rename(inbox)
    assert scan(site).problem == ""
    assert site.events().count("received again") == 0
    for path in paths:
        os.utime(path, (0, 0))
    scan(site)
    assert len(site.jobs()) == 1
    assert site.events().count("received again") == 1


def test_only_files_that_were_stored_whole_are_removed(site, inbox):
    site.configure(SETTINGS + "remove = true", quiet=0.01)
    cut = save(series(), inbox)[0]
    cut.write_bytes(cut.read_bytes()[:-500])
    (inbox / "notes.txt").write_text("not DICOM")
    scan(site)
    assert sorted(inbox.iterdir()) == [cut, inbox / "notes.txt"]


def test_links_and_files_on_their_way_are_passed_over(site, inbox, tmp_path):
    first, second, third = save(series()[:3], tmp_path / "elsewhere")
    (inbox / "link.dcm").symlink_to(first)
    shutil.copy(second, inbox / ".second.dcm.Xy12")
    shutil.copy(third, inbox / "third.dcm.filepart")
    os.mkfifo(inbox / "pipe")
    scan(site)
    assert site.events() == []


def test_with_too_little_disk_the_files_wait(site, inbox):
    site.configure(SETTINGS + "[limits]\nleast_free_gb = 1e9", quiet=0.01)
    save(series(), inbox)
    assert "GB free" in scan(site).problem
    assert site.events() == []
    site.configure(SETTINGS, quiet=0.01)
    scan(site)
    assert site.states() == ["sending"]


def test_a_small_file_that_inflates_past_the_limit_is_refused(site, inbox, contourd):
    site.configure(SETTINGS + "[limits]\nobject_mb = 1", quiet=0.01)
    bomb = series()[0]
    bomb.PixelData = bytes(5_000_000)
    bomb.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert save([bomb], inbox)[0].stat().st_size < 10_000
    scan(site)
    assert "larger than the limit of 1 MB" in contourd("status", "--json")[1]


@pytest.fixture
def clocks(site, inbox, monkeypatch):
    site.configure(SETTINGS + "remove = true", quiet=10)
    return Clocks(site, monkeypatch)


@pytest.fixture
def look(site, clocks):
    """One scan after some seconds. Returns the series that have then settled."""

    def look(seconds=11):
        clocks.passed += seconds
        folder.rest_until = 0
        folder.scan()
        return unrouted_series(site.archive, 0, folder.series_being_fed())[0]

    with HotFolder(site.archive, site.config, "inbox") as folder:
        yield look


def test_a_series_does_not_settle_between_the_passes_that_read_it(site, inbox, look):
    slices = series()
    save(slices[:10], inbox)
    look()
    save(slices[10:11], inbox)
    assert look() == []
    assert look(5) == []
    assert look(6) == []
    save(slices[11:], inbox)  # while the last pass was reading
    assert look(1) == []
    assert look() == []
    assert look() == [slices[0].SeriesInstanceUID]
    site.work()
    assert site.states() == ["sending"]
    assert list(inbox.iterdir()) == []


@pytest.mark.parametrize("kept", [0, 200])
def test_an_unreadable_file_holds_the_series_beside_it_until_it_is_mended(
    site, inbox, look, clocks, kept
):
    last = save(series(), inbox / "one")[-1]
    save(series(study=new_study("P2")), inbox / "two")
    whole = last.read_bytes()
    last.write_bytes(whole[:kept])
    assert len(look() + look() + look()) == 2
    site.work()
    clocks.wait(601)
    assert site.states() == ["sending", "held"]
    assert "cannot be read" in str(site.jobs()[1])
    last.write_bytes(whole)
    assert len(look() + look() + look()) == 1
    site.work()
    assert site.states() == ["sending", "withdrawn", "sending"]


@pytest.mark.parametrize("mishap", ["vanishes", "stalls"])
def test_a_series_waits_for_a_file_that_was_seen_but_never_read(site, inbox, look, mishap):
    last = save(slices := series(), inbox)[-1]
    if mishap == "stalls":
        last.rename(f"{last}.part")
    look()
    last.unlink(missing_ok=True)
    assert look() + look() == [slices[0].SeriesInstanceUID]
    site.work()
    assert site.verdict(slices[0])["status"] == "waiting"


def test_a_read_only_folder_is_read_once_though_nothing_can_be_removed(
    site, inbox, look, monkeypatch
):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if path.parent == inbox:
            raise OSError(errno.EROFS, "Read-only file system")
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    save(series(), inbox)
    assert len(look() + look() + look()) == 1
    assert [entry["details"] for entry in site.trail()] == [{"objects": {"new": 12}}]


def test_an_outage_of_the_index_within_a_pass_loses_nothing(site, inbox, look, monkeypatch):
    turns = iter(range(99))

    def flaky(*arguments):
        if next(turns) == 10:
            raise OperationalError("", None, OSError())
        return index(*arguments)

    monkeypatch.setattr("agent.archive.instances.filing.index", flaky)
    save(series(), inbox)
    look()
    with pytest.raises(OperationalError):
        look()
    assert look() == []
    assert len(look()) == 1
    assert [entry["details"] for entry in site.trail()] == [{"objects": {"new": 12}}]
