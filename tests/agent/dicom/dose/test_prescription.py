"""What a plan prescribes, however it writes that."""

from copy import deepcopy
from pathlib import Path

import pytest
from pydicom import DataElement, Dataset, config

from agent.demo.doses import rtdose, rtplan
from agent.dicom.dose.prescription import misfit_of
from agent.dicom.dose.rtplan import read_plan
from agent.dicom.dose.summation import assemble_files
from agent.dicom.files import Header
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError
from tests.support.patients.doses import field


def test_one_fractions_dose_does_not_fit_a_groups_prescription_for_one_fraction():
    dataset, reference = rtplan((1, 2), 35, **new_study("P1")), Dataset()
    reference.TargetPrescriptionDose = 2
    dataset.FractionGroupSequence[0].ReferencedDoseReferenceSequence = [reference]
    plan = read_plan(Header(Path(), dataset))
    assert misfit_of(plan, (), 2.1, 2.1)
    assert misfit_of(plan, (), 72, 72) is None


def test_a_number_of_fractions_that_no_index_holds_is_refused():
    dataset = rtplan((1, 2), 35, **new_study("P1"))
    count = DataElement("NumberOfFractionsPlanned", "IS", "9" * 12, validation_mode=config.IGNORE)
    dataset.FractionGroupSequence[0].add(count)
    with pytest.raises(InputError, match="NumberOfFractionsPlanned"):
        read_plan(Header(Path(), dataset))


def assembled(folder, plan, peaks_by_beam):
    datasets = [
        rtdose(field(lambda x, y, z, gy=gy: gy, size=3), plan, beam)
        for beam, gy in peaks_by_beam.items()
    ]
    headers = []
    for number, dataset in enumerate([plan, *datasets]):
        dataset.save_as(path := folder / f"{number}.dcm", enforce_file_format=True)
        headers.append(Header(path, dataset))
    return assemble_files(headers)


def test_a_beams_dose_for_one_fraction_shows_beside_its_meterset(tmp_path):
    plan = rtplan((1, 2, 3, 4), 35, **new_study("P1"))
    assembly, unused = assembled(tmp_path, plan, {1: 21, 2: 21, 3: 21, 4: 21 / 35})
    assert not assembly.doses
    assert "one fraction's dose" in str(unused[tmp_path / "4.dcm"])


def test_a_beam_with_a_small_meterset_may_have_a_small_dose(tmp_path):
    plan = rtplan((1, 2, 3, 4), 35, **new_study("P1"))
    plan.FractionGroupSequence[0].ReferencedBeamSequence[3].BeamMeterset = 6
    assembly, _ = assembled(tmp_path, plan, {1: 24, 2: 24, 3: 24, 4: 0.6})
    assert len(assembly.doses) == 1


@pytest.mark.parametrize(
    ("fractions", "prescribed", "beam_gy", "peak", "is_doubted"),
    [
        (5, 7, 7, 8, True),
        (5, 7, 7, 40, False),
        (5, 7, 1.4, 8, False),
        (1, 7, 7, 8, False),
        (35, 70, 70, 74, False),  # no course has 35 times that
        (None, 2, None, 2.1, True),
        (1, 2, None, 2.1, False),
    ],
)
def test_a_prescription_that_may_be_one_fractions_vouches_for_no_dose(
    tmp_path, fractions, prescribed, beam_gy, peak, is_doubted
):
    plan = rtplan((1,), 1, **new_study("P1"))
    plan.DoseReferenceSequence[0].TargetPrescriptionDose = prescribed
    plan.FractionGroupSequence[0].NumberOfFractionsPlanned = fractions
    plan.FractionGroupSequence[0].ReferencedBeamSequence[0].BeamDose = beam_gy
    (dose,) = assembled(tmp_path, plan, {None: peak})[0].doses
    assert dose.may_be_one_fraction is is_doubted
    assert bool(dose.notes) is is_doubted


@pytest.mark.parametrize(("meterset", "is_unequal"), [(200, False), (150, True)])
def test_fraction_groups_are_equal_if_their_beams_are(meterset, is_unequal):
    dataset = rtplan((1, 2), 25, **new_study("P1"))
    second = deepcopy(dataset.FractionGroupSequence[0])
    second.FractionGroupNumber, second.NumberOfFractionsPlanned = 2, 10
    second.ReferencedBeamSequence[0].BeamMeterset = meterset
    dataset.FractionGroupSequence.append(second)
    assert read_plan(Header(Path(), dataset)).has_unequal_groups is is_unequal
