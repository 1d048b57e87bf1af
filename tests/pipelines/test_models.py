import json

from pipelines.models import BUNDLED, Model, training_record_of

NAMES = ["Doe_Jane", "M\udcfcller"]


def card_with(training):
    return Model.open(BUNDLED / "openkbp").card.model_copy(update={"training": training})


def test_a_card_knows_its_cases_without_naming_them():
    card = card_with(training_record_of(NAMES))
    assert card.seen_among([*NAMES, "Roe"]) == set(NAMES)
    assert "Doe" not in card.model_dump_json()
    assert not card.learnt_from & card_with(training_record_of(NAMES[:1])).learnt_from


def test_the_names_in_an_older_card_are_used_but_neither_shown_nor_passed_on():
    older = card_with({"cases": 1, "learnt_from": ["Doe_Jane"]})
    assert older.seen_among(["Doe_Jane", "Roe"]) == {"Doe_Jane"}
    later = card_with(training_record_of(["Roe"], older))
    assert later.seen_among(["Doe_Jane", "Roe", "Poe"]) == {"Doe_Jane", "Roe"}
    assert "Doe" not in json.dumps([older.shown(), older.training_summary, later.model_dump()])
