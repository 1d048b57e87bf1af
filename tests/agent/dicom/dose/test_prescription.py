"""What a plan prescribes, however it writes that."""

from pathlib import Path

import pytest
from pydicom import DataElement, Dataset, config

from agent.demo.doses import rtplan
from agent.dicom.dose.prescription import misfit_of
from agent.dicom.dose.rtplan import read_plan
from agent.dicom.files import Header
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError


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
