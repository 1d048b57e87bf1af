import os
import random
import zipfile

import httpx
import pytest

from agent.tools.published import download, fetching
from agent.tools.published.download import Download, DownloadError
from pipelines.contract import InputError
from pipelines.imported.published import MODELS
from tests.support.peers.downloads import file_server

CONTENT = random.Random(0).randbytes(40_000)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "PAUSES_SECONDS", (0, 0))
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with file_server(CONTENT) as running:
        yield running


@pytest.fixture
def fetched(server, tmp_path):
    def run(report=lambda *_: None, **options):
        Download(f"{server.url}/moved/model.zip", tmp_path / "model.zip", report, **options).run()
        return (tmp_path / "model.zip").read_bytes()

    return run


@pytest.mark.parametrize(
    ("mishaps", "starts"),
    [
        ([], [0]),
        (["cut", "cut", "cut"], [0, 10_000, 20_000, 30_000]),
        (["cut", 503], [0, 10_000]),
        (["cut", "no ranges"], [0, 10_000]),
        (["cut", "wrong range"], [0, 10_000, 0]),
        (["cut", 416], [0, 0]),
    ],
)
def test_it_follows_a_redirect_and_resumes(server, fetched, mishaps, starts):
    server.mishaps += mishaps
    assert fetched() == CONTENT
    assert server.starts == starts


def test_it_resumes_after_a_stall(server, fetched, monkeypatch):
    monkeypatch.setattr(download, "STALL_SECONDS", 1)
    server.mishaps.append("stall")
    assert fetched() == CONTENT
    assert server.starts[-1] == 10_000


def test_progress_counts_the_whole_file(server, fetched):
    server.mishaps.append("cut")
    reports = []
    fetched(lambda *report: reports.append(report))
    assert reports[-1] == (40_000, 40_000)


def test_the_next_command_goes_on_where_one_gave_up(server, fetched, tmp_path):
    server.mishaps += ["cut", 503, 503, 503]
    with pytest.raises(DownloadError, match="answered 503"):
        fetched()
    assert not (tmp_path / "model.zip").exists()
    assert fetched() == CONTENT
    assert server.starts == [0, 10_000]


def test_parts_of_two_versions_are_not_joined(server, fetched):
    server.mishaps += ["cut", 404]
    with pytest.raises(DownloadError, match="answered 404"):
        fetched()
    server.content = CONTENT[::-1]
    assert fetched() == CONTENT[::-1]


def test_it_does_not_fill_the_disk(fetched):
    with pytest.raises(InputError, match="GB free"):
        fetched(spare_bytes=1e18)


def test_it_does_not_leave_https(server, tmp_path):
    secure = Download(server.url.replace("http", "https"), tmp_path / "a", print)
    with pytest.raises(DownloadError, match="without encryption"):
        secure.refuse_plain_http(httpx.Request("GET", server.url))


def test_it_goes_through_the_sites_proxy(server, tmp_path, monkeypatch):
    with file_server(b"through the proxy") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        Download(f"{server.url}/files/model.zip", tmp_path / "a", lambda *_: None).run()
    assert (tmp_path / "a").read_bytes() == b"through the proxy"


@pytest.mark.slow
def test_a_wheel_comes_from_the_sites_index_and_must_have_its_hash(server, tmp_path, monkeypatch):
    published = MODELS["raicontours"]
    server.file, server.content = published.file, empty_wheel(tmp_path / "a.zip")
    for name in [each for each in os.environ if each.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    path = fetching.fetch(published, tmp_path, print, 0)
    assert path.read_bytes() == server.content
    with pytest.raises(InputError, match=published.sha256):
        fetching.checked_hash(published, path)


def empty_wheel(path):
    folder = "raicontours-0.3.0.dev1.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = "Metadata-Version: 2.1\nName: raicontours\nVersion: 0.3.0.dev1\n"
        wheel.writestr(f"{folder}/METADATA", metadata)
        wheel.writestr(f"{folder}/WHEEL", "Wheel-Version: 1.0\n")
    return path.read_bytes()
