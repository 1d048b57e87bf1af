import zipfile

import pytest

from agent.config.node import Limits
from agent.intake.folders.survey import Survey
from agent.intake.folders.zip_and_dicomdir import files_given
from tests.agent.intake.folders.test_hot_folder import SETTINGS, scan
from tests.support import call
from tests.support.patients.scans import as_bytes, series


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return path


def a_study():
    return {f"study\\CT\\IM{n}": as_bytes(each) for n, each in enumerate(series())}


def test_a_zip_is_read_within_its_scratch_folder_whatever_its_names(tmp_path):
    names = "../../out.dcm", f"{tmp_path}/root.dcm", "a/ü.dcm", "a/ö.dcm", "..", "b/" + "x" * 300
    members = dict(zip(names, map(as_bytes, series()), strict=False))
    path = zipped(tmp_path / "STUDY.ZIP", members | {"__MACOSX/._a.dcm": b"", "read me": b"hi"})
    (scratch := tmp_path / "deep" / "scratch").mkdir(parents=True)
    survey = Survey(scratch=scratch)
    assert len({each.dataset.SOPInstanceUID for each in survey.headers([path])}) == len(names)
    outside = [p for p in tmp_path.rglob("*") if p.is_file() and not p.is_relative_to(scratch)]
    assert outside == [path]
    assert survey.unreadable == []


@pytest.mark.parametrize(
    ("limit", "method", "cause"),
    [
        ("MOST_ZIP_FILES", zipfile.ZIP_STORED, "it holds 12 files; the limit is 11"),
        ("MOST_ZIP_BYTES", zipfile.ZIP_DEFLATED, "GB; the limit is"),
        (None, zipfile.ZIP_BZIP2, "another method than Deflate"),
    ],
)
def test_a_zip_past_a_limit_is_not_unpacked(tmp_path, monkeypatch, limit, method, cause):
    if limit:
        monkeypatch.setattr(f"agent.intake.folders.zip_and_dicomdir.{limit}", 11)
    survey = Survey(Limits(), tmp_path)
    assert not list(survey.headers([path := zipped(tmp_path / "a.zip", a_study(), method)]))
    assert cause in survey.unreadable[0]
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]


@pytest.mark.parametrize(
    ("more", "cut", "states", "stays"),
    [
        ({"study\\CT\\0001\\": b""}, None, ["sending"], False),
        ({"study/CT/IM12": b""}, None, [], True),
        ({}, -30, [], True),
    ],
    ids=["whole", "with an empty image", "cut off"],
)
def test_a_hot_folder_takes_a_zip(site, tmp_path, more, cut, states, stays):
    site.configure(SETTINGS + "remove = true", quiet=0.01)
    (tmp_path / "inbox").mkdir()
    path = zipped(tmp_path / "inbox" / "study.zip", a_study() | more)
    path.write_bytes(path.read_bytes()[:cut])
    scan(site, times=3)
    assert site.states() == states
    assert path.exists() == stays
    assert ("not stored" in site.events()) == stays
    assert not list((site.archive.folder / "images" / "incoming").iterdir())


def test_a_dicomdir_stands_for_the_files_that_it_lists(tmp_path):
    (tmp_path / "DICOM").mkdir()
    for number, each in enumerate(series(StudyID="1")):
        (tmp_path / "DICOM" / f"IM{number}").write_bytes(as_bytes(each))
    call("dcmmkdir", "+r", "+I", "-Nxc", "DICOM", cwd=tmp_path, check=True)
    (folder := tmp_path / "DICOM").rename(folder := tmp_path / "dicom")  # as Linux shows a CD
    (folder / "IM0").rename(folder / "im0.;1")
    (folder / "IM11").rename(folder / "unlisted")
    survey = Survey()
    assert len(list(survey.headers(files_given([tmp_path / "DICOMDIR"])))) == 11
    assert "IM11" in survey.unreadable[0]
    assert len(list(survey.lacks())) == 1
