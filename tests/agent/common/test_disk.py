import os

import pytest

from agent.common.disk import staged, write_file


def test_a_file_is_whole_though_the_disk_takes_a_little_at_a_time(tmp_path, monkeypatch):
    write, path = os.write, tmp_path / "new" / "folder" / "file"
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda handle, content: write(handle, content[:3]))
        write_file(path, b"0123456789")
    assert path.read_bytes() == b"0123456789"


def test_a_write_that_fails_leaves_no_file(tmp_path):
    def chunks():
        yield b"start"
        raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable"), staged(tmp_path / "incoming", chunks()):
        pass
    assert [*(tmp_path / "incoming").iterdir()] == []
