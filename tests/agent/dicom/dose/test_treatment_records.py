"""A fraction counts once, however many records tell of it, and by what was delivered."""

from datetime import date
from pathlib import Path

import pytest

from agent.demo.doses import rtplan, treatment_records
from agent.dicom.dose.rtplan import read_plan
from agent.dicom.dose.treatment_records import fractions_given, read_record
from agent.dicom.files import Header
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError

PLAN = rtplan((1, 2), 30, **new_study("P1"))
STOPPED = {"TreatmentTerminationStatus": "MACHINE", "DeliveredPrimaryMeterset": 100}
RESUMED = {"SpecifiedPrimaryMeterset": 100, "DeliveredPrimaryMeterset": 100}


def record(fraction=1, beams=(1, 2), **changes):
    (dataset,) = treatment_records(PLAN, [fraction], date(2025, 1, 6))
    dataset.TreatmentSessionBeamSequence = [
        dataset.TreatmentSessionBeamSequence[number - 1] for number in beams
    ]
    for beam in dataset.TreatmentSessionBeamSequence:
        beam.update(changes)
    return dataset


def stopped_at(*metersets):
    """One record, with a run of the first beam for each."""
    first, *others = (
        record(beams=[1], **STOPPED | {"DeliveredPrimaryMeterset": each}) for each in metersets
    )
    for other in others:
        first.TreatmentSessionBeamSequence.extend(other.TreatmentSessionBeamSequence)
    return first


def of_ions(dataset):
    dataset.TreatmentSessionIonBeamSequence = dataset.TreatmentSessionBeamSequence
    del dataset.TreatmentSessionBeamSequence
    return dataset


def given(*datasets):
    records = [read_record(Header(Path(), each)) for each in datasets]
    return fractions_given(read_plan(Header(Path(), PLAN)), records)


CASES = {
    "two fractions": (2, lambda: [record(1), record(2)]),
    "a record for each beam": (1, lambda: [record(beams=[1]), record(beams=[2])]),
    "told twice": (1, lambda: [record(), record(), record(beams=[1])]),
    "one beam alone": (0.5, lambda: [record(beams=[1])]),
    "interrupted": (0.75, lambda: [record(beams=[1]), record(beams=[2], **STOPPED)]),
    "interrupted, and told twice": (0.5, lambda: [record(**STOPPED), record(**STOPPED)]),
    "interrupted, and told with two roundings": (
        0.251,
        lambda: [stopped_at(100.4), stopped_at(100), stopped_at(100.37)],
    ),
    "interrupted twice": (0.375, lambda: [stopped_at(100), stopped_at(50)]),
    "interrupted twice alike, and told twice": (0.25, lambda: [stopped_at(50, 50), stopped_at(50)]),
    "continued": (
        1,
        lambda: [record(**STOPPED), record(**RESUMED, TreatmentDeliveryType="CONTINUATION")],
    ),
    "resumed as a treatment": (1, lambda: [record(**STOPPED), record(**RESUMED)]),
    "imaging": (1, lambda: [record(1), record(2, TreatmentDeliveryType="SETUP")]),
    "with no numbers": (
        2,
        lambda: [record(1), *(record(n, CurrentFractionNumber=None) for n in (1, 2))],
    ),
    "with no metersets": (1, lambda: [record(DeliveredPrimaryMeterset=None)]),
    "ions": (1, lambda: [of_ions(record())]),
}


@pytest.mark.parametrize("case", CASES)
def test_fractions_are_counted_by_what_was_delivered(case):
    expected, records = CASES[case]
    assert given(*records()) == expected
    assert given(*records()[::-1]) == expected


def test_an_interruption_with_no_meterset_cannot_be_counted():
    with pytest.raises(InputError, match="meterset"):
        given(record(**STOPPED | {"DeliveredPrimaryMeterset": None}))


def at(time, dataset):
    dataset.TreatmentTime = time
    return dataset


UNCOUNTABLE = {
    "the same number": lambda: [record(n, CurrentFractionNumber=1) for n in (1, 2)],
    "sessions on one day": lambda: [
        at(time, record(CurrentFractionNumber=None)) for time in ("080000", "150000")
    ],
    "none of its beams": lambda: [record(ReferencedBeamNumber=7)],
}


@pytest.mark.parametrize("cause", UNCOUNTABLE)
def test_records_that_would_give_too_few_fractions_are_not_counted(cause):
    with pytest.raises(InputError, match=cause):
        given(*UNCOUNTABLE[cause]())


def test_a_fraction_that_is_finished_on_the_next_day_counts_once():
    assert given(record(1, **STOPPED), record(2, CurrentFractionNumber=1, **RESUMED)) == 1


def test_a_record_from_another_time_zone_counts_once():
    assert given(at("090000", record()), at("170000", record())) == 1
