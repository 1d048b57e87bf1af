import os
import shutil
import time

import pytest
from pydicom import uid

from agent.demo.scanner import new_study
from agent.intake.hotfolder import HotFolder
from tests.support import wait_until
from tests.support.running import running
from tests.support.scans import save, series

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
    with running(site):
        paths = save(series(study=new_study("../P 1")), inbox / "deep" / "er")
        wait_until(lambda: site.states() == ["sent"])
    (result,) = out.glob("*/*")
    assert (result.parent.name, result.stat().st_mode & 0o777) == ("_._P_1", 0o640)
    assert all(path.exists() for path in paths)


def test_a_file_is_left_until_it_has_stood_still(site, inbox):
    save(series(), inbox)
    scan(site, times=1)
    assert site.events() == []


def test_a_half_copied_slice_stops_its_series_until_it_is_whole(site, inbox, contourd):
    last = save(slices := series(), inbox)[-1]
    whole = last.read_bytes()
    last.write_bytes(whole[:-500])
    scan(site)
    assert (site.jobs(), site.verdict(slices[0])["status"]) == ([], "unusable")
    assert f"{last.name} cannot be read: it is cut off" in contourd("status")[1]
    last.write_bytes(whole)
    scan(site)
    assert (site.states(), "cut off" in contourd("status")[1]) == (["sending"], False)


def test_a_share_that_goes_and_comes_back_is_no_new_work(site, inbox):
    paths = save(series(), inbox)
    scan(site)
    inbox.rename(away := inbox.with_name("away"))
    assert "No such file" in scan(site).problem
    away.rename(inbox)
    assert (scan(site).problem, site.events().count("received again")) == ("", 0)
    for path in paths:
        os.utime(path, (0, 0))
    scan(site)
    assert (len(site.jobs()), site.events().count("received again")) == (1, 1)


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
    assert ("GB free" in scan(site).problem, site.events()) == (True, [])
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
