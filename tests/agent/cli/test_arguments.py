"""No option on a command line is silently dropped."""

import json

import pytest
import typer
from typer.core import TyperGroup, TyperOption

from agent.cli.arguments import RepeatedOptionError, checked_arguments
from agent.cli.main import app
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import save, series, toy_image

PROGRAM = typer.main.get_command(app)


def options_with_values(command=PROGRAM, verbs=()):
    for option in command.params:
        if isinstance(option, TyperOption) and not option.is_flag:
            yield verbs, option
    if isinstance(command, TyperGroup):
        for verb, each in command.commands.items():
            yield from options_with_values(each, (*verbs, verb))


def is_refused(words):
    try:
        checked_arguments(PROGRAM, words)
    except RepeatedOptionError:
        return True
    return False


def test_each_option_of_each_command_keeps_a_second_value_or_refuses_it():
    options = list(options_with_values())
    assert len(options) > 100
    for verbs, option in options:
        name = option.opts[0]
        assert is_refused([*verbs, name, "a", f"{name}=b"]) != option.multiple, (verbs, name)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("jobs --state held retry --dry-run", "jobs retry --state held --dry-run"),
        ("jobs --rule retry retry 1", "jobs retry --rule retry 1"),
        ("baselines --patient P list", "baselines list --patient P"),
        ("jobs --search retry", "jobs --search retry"),
        ("series --limit 5 --json --limit 5 --json", "series --limit 5 --json --limit 5 --json"),
        ("erase -- --issuer --issuer", "erase -- --issuer --issuer"),
        ("--version jobs", "--version jobs"),
        ("jobs --unknown retry", "jobs --unknown retry"),
        ("unknown", "unknown"),
        ("", ""),
    ],
)
def test_an_option_before_a_verb_is_the_verbs(typed, meant):
    assert checked_arguments(PROGRAM, typed.split()) == meant.split()


def test_a_second_value_is_named_in_the_refusal(contourd):
    code, said = contourd("jobs", "--patient", "A", "retry", "--patient", "B")
    assert code == 2
    assert "--patient takes one value, but was given 2: 'A', 'B'" in said


def test_one_patients_trail_cannot_be_mistaken_for_the_whole_export(contourd):
    code, said = contourd("audit", "--patient", "P", "export")
    assert code == 2
    assert "--patient" in said


def test_evaluate_takes_the_scans_from_every_folder_of_images(contourd, tmp_path):
    whole = toy_image() == 700
    shorter = toy_image() == 700
    shorter[22:23, :, :] = 0
    for patient in "AB":
        save(scan := series(study=new_study(patient)), tmp_path / patient)
        save([draw_structures({"Parotid_L": whole}, scan)], tmp_path / "theirs")
        save([draw_structures({"Parotid_L": shorter}, scan)], tmp_path / "ours")

    def distances(*options):
        rows = json.loads(contourd("evaluate", "theirs", "ours", "--json", *options)[1])
        return {row["patient_id"]: row["mean_distance_mm"] for row in rows}

    with_one = distances("--images", "B")
    assert with_one["A"] != with_one["B"]
    assert distances("--images", "A", "--images", "B") == dict.fromkeys("AB", with_one["B"])
