"""Hostile text stays text, and broken input ends in a message."""

import csv
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent.config.loading import load_config
from agent.config.rules import FACTS
from agent.config.schema import ConfigError
from agent.dicom.structures.structure_set import StructureSet
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError
from tests.support.patients.scans import (
    as_bytes,
    clinicians,
    encoded,
    layout_of,
    save,
    series,
    toy_image,
    values,
)

HOSTILE = [
    "../../../escape",
    "'; DROP TABLE series; --",
    '=cmd|"/c calc"!A1',
    'x\n{"event": "forged"}\x1b[2J',
    "a\0b %s {0} [bold]",
]
FUZZ = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


def scan_full_of(text):
    keywords = ("PatientID", "PatientName", "SeriesDescription", "IssuerOfPatientID")
    return series(study=new_study("", **dict.fromkeys(keywords, text)))


def test_hostile_text_passes_through_the_node_as_text(any_site, contourd, tmp_path, capsys):
    site = any_site
    site.configure('[folders.out]\npath = "out"\nsend = ["SR"]', 'destinations = ["out"]')
    (tmp_path / "out").mkdir()
    for text in HOSTILE:
        site.take(scan_full_of(text))
        site.take(series(study=new_study("U"), SeriesInstanceUID=text, StudyInstanceUID=text)[:1])
    site.deliver("out")
    events = {json.loads(line)["event"] for line in capsys.readouterr().err.splitlines()}
    assert "forged" not in events
    assert site.states() == ["sent"] * len(HOSTILE)
    assert len(list(tmp_path.glob("out/*/*.dcm"))) == len(HOSTILE)
    assert not list(tmp_path.parent.glob("**/escape"))
    printed = "".join(contourd(listing)[1] for listing in ("jobs", "series", "audit"))
    assert "\x1b" not in printed
    assert "\0" not in printed
    assert "[bold]" in printed
    assert len(json.loads(contourd("jobs", "--patient", HOSTILE[1], "--json")[1])) == 1


def test_no_cell_of_a_summary_is_a_formula(site, contourd, tmp_path):
    save([each for text in HOSTILE for each in scan_full_of(text)], tmp_path / "in")
    contourd("run", "in", "--out", "out", "--config", site.path)
    with (tmp_path / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    assert len(rows) == 1 + len(HOSTILE) == 1 + len(list(tmp_path.glob("out/released/*")))
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    stack, masks = (
        layout_of(series(), folder).only_stack(),
        {"Parotid_L": values(toy_image()) == 700},
    )
    files = [as_bytes(clinicians(masks, stack)), encoded(masks, stack, folder)["SEG"].read_bytes()]
    return files, stack.grid()


@FUZZ
@given(st.integers(0, 1), st.randoms(use_true_random=True), st.integers(0, 10**9))
def test_a_garbled_structure_set_is_read_or_refused_by_name(sound, tmp_path, which, rng, seed):
    rng.seed(seed)
    content, grid = bytearray(sound[0][which]), sound[1]
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(132, len(content))
        junk = rng.choice([rng.randbytes(2), b"\xff" * 4, b"\0" * 4, b"e99", b"nan", b"\\", b"-"])
        content[at : at + len(junk)] = junk
    (path := tmp_path / "garbled.dcm").write_bytes(content)
    with suppress(InputError):
        for roi in StructureSet.open(path).rois:
            assert roi.is_empty or roi.rasterise(grid).mask.GetSize() == grid.GetSize()


KEYS = ["when", "prefer", "pipeline", "store", "enabled", "destinations", "release", "Modality"]
KEYS += ["one_of", "none_of", "at_least", "at_most", "present", "PatientName", *FACTS[:3]]
SCALARS = st.sampled_from(
    ["1", "-0.5", "inf", "nan", "true", "1979-05-27", "9" * 400, '"ct"', '"["']
)
VALUES = st.recursive(
    SCALARS | st.text(max_size=5).map(json.dumps) | st.sampled_from(KEYS).map(json.dumps),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3).map(
            lambda table: "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}"
        )
    ),
)


@FUZZ
@given(
    st.sampled_from(["", ".new", ".dce", ".dce.when", ".dce.when.slices", ".dce.prefer"]), VALUES
)
def test_any_rule_is_applied_or_refused_by_name(tmp_path, place, value):
    (path := tmp_path / "contourd.toml").write_text(f"rules{place} = {value}")
    with suppress(ConfigError):
        for rule in load_config(path).rules.values():
            assert all(rule.objections(lambda _: ["CT", 1.5, "nan"]))
            assert len(rule.preferences(lambda _: ["x"])) == len(rule.prefer)
