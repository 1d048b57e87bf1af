import pytest


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("agent.tools.commissioning.making.picture_of", lambda *_: "AAAA")
