import pytest


@pytest.fixture(autouse=True)
def quick_previews(monkeypatch):
    """These tests only store the picture, and drawing it is a third of a job's time."""
    monkeypatch.setattr("agent.jobs.preview.draw_preview", lambda *_: b"a picture")
