from itertools import pairwise
from pathlib import Path

import pytest

from agent.config.rules import rank_by
from agent.dicom.files import Header
from agent.dicom.frames import Frame
from agent.dicom.images.stacks import Layout
from agent.dicom.write.header import item
from agent.inputs.facts import derive_facts


def facts(description="", **tags):
    dataset = item(Modality="CT", SeriesDescription=description, **tags)
    return derive_facts(Layout([Frame(Header(Path(), dataset))]))


@pytest.mark.parametrize(
    "label",
    [
        *("Gated, 50.0%, iDose (3)", "T=30%,PR=25% -> 34%", "Resp 2.0 B30f 75% Ex", "CT_90%"),
        *("4DCT Phase 20%", "Phase 0% ASiR-V 40%", "4D venous phase 50%", "10% phase"),
    ],
)
def test_a_breathing_phase_is_known_by_its_label(label):
    assert facts(label)["breathing_phase"]


@pytest.mark.parametrize(
    "label",
    [
        *("Venous phase ASiR-V 40%", "Arterial Phase 30% ASIR", "Phase 2 neck ASIR 50%"),
        *("late_phase AR50%", "Neck 40%", "Phase veineuse 40% ASiR"),
        *("CE phase 40% ASIR", "Spätphase 40% ASIR", "CT 40% ASIR", "Non-gated 40%"),
    ],
)
def test_a_contrast_phase_or_a_reconstructions_strength_is_none(label):
    assert not facts(label)["breathing_phase"]


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleType": "Z_EFF"},
        {"RescaleType": "100ug/cm3"},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]},
        *({"description": each} for each in ("Iodine(Water)", "Eff-Z", "Iodine Density [mg/ml]")),
    ],
)
def test_a_map_in_other_units_is_known(tags):
    assert not facts(**tags)["hounsfield"]


@pytest.mark.parametrize("label", ["COU vue axiale", "NECK W/O IODINE", "Neck Iodine 350"])
def test_an_ordinary_scan_is_no_map(label):
    assert not facts(label)["material_map"]


def test_the_conventional_reconstruction_is_preferred_and_then_the_one_near_70_kev(site):
    stated = [item(MonoenergeticEnergyEquivalent=68)]
    best_first = [
        facts("Neck with iodine contrast", RescaleType="US"),
        facts("Iodine 40 keV", MultienergyCTCharacteristicsSequence=stated),
        facts("MonoE 75keV[HU]"),
        facts("DE_Neck ME_50"),
        facts("DE_Neck A_80kV", ImageType=["ORIGINAL"]),
        facts("DE Neck VNC", ImageType=["ORIGINAL"]),
    ]
    rule = site.config.rules["planning-ct"]
    lookups = [lambda name, f=f: [f[name]] if name in f else [] for f in best_first]
    ranks = [rank_by(rule.preferences(lookup), {}) for lookup in lookups]
    assert all(each["hounsfield"] for each in best_first)
    assert all(one > other for one, other in pairwise(ranks))
