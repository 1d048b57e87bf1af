import pytest

from agent.demo.phantoms import head_ct
from pipelines.contract import Scan
from pipelines.ct import run
from pipelines.imaging import body
from pipelines.models import BUNDLED, Model
from pipelines.quality import outcome_of


@pytest.mark.usefixtures("ct_networks")
def test_an_outline_that_leaves_out_the_organs_is_held(monkeypatch):
    whole = body.body_of
    monkeypatch.setattr(body, "body_of", lambda ct: whole(ct)[:, :, :10])
    findings = run(Scan(head_ct(pixel_mm=3)), Model.open(BUNDLED / "openkbp")).findings
    assert outcome_of(findings) == "held"
    assert "External leaves out 100% of an organ" in findings[-1].text
