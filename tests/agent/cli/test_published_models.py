import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from agent.demo import model_trial
from agent.demo.model_trial import Trial, try_model
from pipelines.contract import InputError
from pipelines.imported.published import MODELS
from pipelines.models import Model
from tests.support.networks.foreign import onnx_file
from tests.support.networks.nnunets import results_folder
from tests.support.peers.downloads import file_server

NAME = "totalseg-glands"


@pytest.fixture
def packed(tmp_path):
    """A tiny network, under the published name."""
    dataset = MODELS[NAME].file.removesuffix(".zip")
    results_folder(tmp_path / "results").parent.rename(tmp_path / "results" / dataset)
    return Path(shutil.make_archive(tmp_path / dataset, "zip", tmp_path / "results"))


@pytest.fixture
def publish(monkeypatch, tmp_path, packed):
    """Put it on a server on loopback. The trial has tests of its own."""
    (tmp_path / "contourd.toml").write_text("limits.least_free_gb = 0")
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(model_trial, "try_model", lambda *_: Trial(7, 1.5, "CPU", ["Eye_L"], []))
    with file_server(packed.read_bytes()) as server:

        def run(**changes):
            entry = {"address": f"{server.url}/moved", "pick": "3d_fullres", "megabytes": 1}
            entry["labels"] = {"eye_left": "Eye_L", "eye_right": "Eye_R"}
            monkeypatch.setitem(MODELS, NAME, MODELS[NAME].model_copy(update=entry | changes))
            return server

        yield run


def organ_models(contourd):
    listed = json.loads(contourd("models", "list", "--json")[1])
    return {each["name"]: each for each in listed if each["kind"] == "organs"}


def test_the_list_needs_no_settings_and_says_what_was_tried(contourd):
    listed = {each["name"]: each for each in json.loads(contourd("models", "get", "--json")[1])}
    assert [name for name in listed if listed[name]["tried"]] == ["raicontours"]
    assert len(listed["raicontours"]["structures"]) == 20
    assert "CC BY-NC-SA 4.0" in contourd("models", "get")[1]


def test_one_command_fetches_and_activates_a_model_on_probation(contourd, publish, tmp_path):
    server = publish()
    server.mishaps.append("cut")
    code, printed = contourd("models", "get", NAME, "--yes")
    assert code == 0, printed
    assert "Apache-2.0" in printed
    assert "has no SHA-256 to check" in printed
    assert organ_models(contourd)[NAME]["active"]
    assert organ_models(contourd)[NAME]["on_probation"]
    card = Model.open(tmp_path / "data/models" / NAME).card
    assert card.training["file_sha256"] == hashlib.sha256(server.content).hexdigest()
    assert card.preprocessing["axes"] == "SAR"
    assert not (tmp_path / "data/downloads" / NAME).exists()


def test_a_second_time_fetches_nothing_and_keeps_the_approval(contourd, publish):
    server = publish()
    contourd("models", "get", NAME, "--yes")
    contourd("models", "approve", NAME)
    assert contourd("models", "get", NAME, "--yes")[0] == 0
    assert server.starts == [0]
    assert not organ_models(contourd)[NAME]["on_probation"]


def test_nothing_is_fetched_without_consent(contourd, publish):
    server = publish()
    assert contourd("models", "get", NAME)[0] == 1
    assert server.paths == []


@pytest.mark.parametrize("changes", [{"sha256": "0" * 64}, {"labels": {"tongue": "Tongue"}}])
def test_another_file_than_the_published_one_is_dropped(contourd, publish, tmp_path, changes):
    publish(**changes)
    assert contourd("models", "get", NAME, "--yes")[0] == 1
    assert organ_models(contourd) == {}
    assert list(tmp_path.glob("data/downloads/*/*.zip")) == []


def test_without_a_network_it_says_how_and_takes_the_file(contourd, publish, packed):
    publish().mishaps.append(403)
    assert f"models get {NAME} --from {packed.name}" in contourd("models", "get", NAME, "--yes")[1]
    assert contourd("models", "get", NAME, "--yes", "--from", packed)[0] == 0
    assert organ_models(contourd)[NAME]["active"]
    assert packed.exists()


def test_a_model_that_was_imported_by_hand_is_not_run_twice(contourd, publish, packed):
    publish()
    contourd("models", "import", packed, "--name", "glands")
    assert contourd("models", "get", NAME, "--yes")[0] == 0
    assert list(organ_models(contourd)) == ["glands"]


def test_a_model_that_fails_its_trial_is_not_kept_but_its_file_is(contourd, publish, monkeypatch):
    def fail(*_):
        raise InputError("It failed.")

    server = publish()
    monkeypatch.setattr(model_trial, "try_model", fail)
    for _ in range(2):
        assert contourd("models", "get", NAME, "--yes")[0] == 1
    assert organ_models(contourd) == {}
    assert server.starts == [0]


@pytest.fixture
def toy(contourd, tmp_path):
    (tmp_path / "contourd.toml").touch()
    contourd("models", "import", onnx_file(tmp_path / "toy.onnx"))
    return Model.open(tmp_path / "data/models/toy")


@pytest.mark.slow
def test_the_trial_runs_the_model_on_the_demos_head(toy):
    trial = try_model(toy, "cpu")
    assert trial.found == ["Dense"]
    assert 0.2 < trial.peak_gb < 20


@pytest.mark.slow
def test_the_trial_names_a_fault(toy):
    damaged = Model(toy.folder, toy.card.model_copy(update={"sha256": "0"}))
    with pytest.raises(InputError, match="checksum"):
        model_trial.trial_of(damaged)
