import json
import tomllib

import pytest

from agent.config.node import Retention
from agent.demo.psma import pet_slices
from agent.demo.tps import reviewed
from agent.dicom.write.synthetic import new_study
from agent.maintenance.retention import apply_retention
from agent.training.archive_cases import released_labels, reviewed_scans
from pipelines.contract import InputError
from tests.agent.maintenance.test_retention import age, files
from tests.support.patients.scans import series, toy_image


def test_a_reviewed_ct_goes_by_its_own_limit_alone_and_whole(site, contourd):
    site.configure("[retention]\ndays = 30", "destinations = []")
    site.take(scan := series())
    review = reviewed(site.result(), {"Parotid_L": 1.6})
    review.StudyInstanceUID = "1.2.3"
    site.take([review])
    age(site, 1000)
    apply_retention(site.archive, Retention(days=30, most_gb=1e-9))  # as after an upgrade
    assert (
        "until retention.training_days is set. Studies that hold one: 2" in contourd("retention")[1]
    )
    age(site, 300, [review])
    apply_retention(site.archive, Retention(days=30, training_days=365))
    assert files(site) == 13
    assert len(reviewed_scans(site.archive, [])) == 1

    site.configure("[retention]\ntraining_days = 200")
    due = json.loads(contourd("retention", "--json")[1])
    assert [(each["study"], each["training_case"]) for each in due] == [
        (scan[0].StudyInstanceUID, True),
        ("1.2.3", True),
    ]
    apply_retention(site.archive, site.config.retention)
    assert files(site) == 0
    assert bool(json.loads(contourd("agreement", "--json")[1]))
    with pytest.raises(InputError, match="No clinician's contours"):
        reviewed_scans(site.archive, [])


def test_labels_have_that_limit_too_and_other_studies_do_not(site):
    study = new_study("P")
    site.configure(
        '[rules.psma-labels]\nenabled = true\npipeline = "toy-labels"', "enabled = false"
    )
    site.take([*series(study=study), *pet_slices(toy_image() / 1000, **study), *series()])
    site.actions.release(1)
    age(site, 1000)
    apply_retention(site.archive, Retention(training_days=730))
    assert files(site) == 12
    with pytest.raises(InputError, match="No labels"):
        released_labels(site.archive)


def test_init_writes_the_limit(contourd, tmp_path):
    contourd("init", "new")
    written = tomllib.loads((tmp_path / "new" / "contourd.toml").read_text())
    assert written["retention"] == {"training_days": 730, "unmatched_days": 30}
