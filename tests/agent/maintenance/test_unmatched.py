"""Series that match no rule go first, unless something rests on them."""

import json

import numpy as np
import pytest

from agent.config.loading import load_config
from agent.config.node import Retention
from agent.demo.doses import rtdose, rtplan, study_of
from agent.demo.psma import pet_slices
from agent.dicom.write.synthetic import new_study
from agent.maintenance.retention import apply_retention, expired, still_due
from tests.agent.maintenance.test_retention import age
from tests.support.patients.course import gland, outcome_at, staging_pet_ct, whole_course
from tests.support.patients.doses import dose_on, field, settle, take
from tests.support.patients.plans import ct, inheriting, planned, registration
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2

SHORT_LIFE = Retention(unmatched_days=30)


def t1(study):
    return series(study=study, modality="MR", RepetitionTime=500, EchoTime=10)


def daily_image(planning_ct):
    """In the planning study, with the set and the REG that a linac adds."""
    kept = {key: planning_ct[0].get(key) for key in ("StudyInstanceUID", "StudyDate")}
    daily = ct(DistanceSourceToPatient=1000, **kept)
    return daily, planned(daily), registration(planning_ct[0], daily[0], np.eye(4))


def is_removed(site, dataset):
    return site.verdict(dataset)["status"] == "removed"


def size_gb(site):
    return sum(path.stat().st_size for path in site.config.data_dir.glob("images/*/*/*")) / 1e9


def test_for_space_they_go_before_an_older_planning_ct_and_no_more_than_needed(any_site):
    site = any_site
    site.configure(rule="destinations = []")
    scans = [ct(), t1(new_study("A")), t1(new_study("B"))]
    for days, scan in zip((9, 3, 2), scans, strict=True):
        site.take(scan)
        age(site, days, scan)
    apply_retention(site.archive, Retention(most_gb=0.9 * size_gb(site)))
    assert [is_removed(site, scan[0]) for scan in scans] == [False, True, False]


def test_none_goes_for_space_that_an_expired_study_makes(site):
    site.configure(rule="destinations = []")
    site.take([*(old := ct()), *(unmatched := t1(new_study("A")))])
    age(site, 40, old)
    age(site, 2, unmatched)
    apply_retention(site.archive, Retention(days=30, most_gb=0.9 * size_gb(site)))
    assert is_removed(site, old[0])
    assert not is_removed(site, unmatched[0])


def test_only_a_new_sites_settings_give_them_a_short_life(site, tmp_path, contourd):
    site.take(scan := t1(new_study("A")))
    age(site, 1000)
    apply_retention(site.archive, Retention(training_days=730))
    assert not is_removed(site, scan[0])
    contourd("init", tmp_path / "new")
    apply_retention(site.archive, load_config(tmp_path / "new" / "contourd.toml").retention)
    assert is_removed(site, scan[0])


def test_daily_images_leave_the_planning_study_each_at_its_own_age(site, contourd):
    inheriting(site, "[retention]\nunmatched_days = 30")
    first = ct()
    (old, old_set, old_reg), (recent, *others) = daily_image(first), daily_image(first)
    site.take([*first, planned(first), *old, old_set, old_reg, *recent, *others])
    age(site, 40)
    age(site, 5, recent, others[:1])
    (due,) = json.loads(contourd("retention", "--json")[1])
    assert due["study"] is None
    assert set(due["unmatched_series"]) == {old[0].SeriesInstanceUID, old_set.SeriesInstanceUID}
    apply_retention(site.archive, site.config.retention)
    assert [is_removed(site, scan[0]) for scan in (first, old, recent)] == [False, True, False]
    assert site.result().Modality == "RTSTRUCT"


def test_a_study_keeps_its_age_when_its_latest_series_has_gone(site):
    site.configure(rule="destinations = []")
    daily, _, _ = daily_image(first := ct())
    site.take([*first, *daily])
    age(site, 70, first)
    age(site, 40, daily)
    apply_retention(site.archive, SHORT_LIFE)
    apply_retention(site.archive, Retention(days=60))
    assert not is_removed(site, first[0])
    apply_retention(site.archive, Retention(days=35))
    assert is_removed(site, first[0])


def test_their_removal_changes_nothing_else_of_a_course(site):
    inheriting(site)
    course = whole_course()
    take(site, *(each for sent in course.values() for each in sent))
    before, states = outcome_at(site), site.states()
    age(site, 40)
    apply_retention(site.archive, SHORT_LIFE)
    gone = {name for name, sent in course.items() if is_removed(site, sent[0])}
    assert gone == {"staging CT", "PET", "daily image"}
    take(site, *course["plan"])
    assert site.states() == states
    assert outcome_at(site) == before


def test_a_pet_cts_ct_is_not_contoured_when_its_pet_has_gone(site):
    staging, pet = staging_pet_ct()
    site.take([*staging, *pet])
    age(site, 40, pet)
    apply_retention(site.archive, SHORT_LIFE)
    assert is_removed(site, pet[0])
    site.take(staging)
    assert site.states() == []


@pytest.mark.parametrize("user", ["a set", "a dose", "a job", "a waiting dose"])
def test_a_pet_cts_ct_stays_for_what_rests_on_it(site, user):
    site.configure('[rules.psma-labels]\nenabled = true\npipeline = "toy-labels"')
    staging = series(study=(study := new_study("P", StudyDescription="PET/CT")))
    others = {
        "a set": [planned(staging, {"Parotid_L": gland()})],
        "a dose": [dose_on(staging[0])],
        "a job": pet_slices(toy_image() / 1000, **study),
        "a waiting dose": [rtdose(field(), rtplan(**study_of(staging[0])), beam=1)],
    }
    take(site, *staging, *others[user])
    assert site.verdict(staging[0])["status"] == "no match"
    age(site, 40)
    apply_retention(site.archive, SHORT_LIFE)
    assert not is_removed(site, staging[0])


def test_what_a_rule_may_yet_want_stays(site):
    site.configure(rule="enabled = false")
    site.take([*baseline(), *t2(-1), *ct()])
    age(site, 40)
    with site.archive.reading() as db:
        assert expired(db, SHORT_LIFE) == []


def test_one_that_has_come_into_use_since_it_was_chosen_stays(site):
    site.take(staging := ct(StudyDescription="PET/CT"))
    age(site, 40)
    with site.archive.reading() as db:
        (chosen,) = expired(db, SHORT_LIFE)
    site.receive([planned(staging, {"Parotid_L": gland()})])
    for step in (lambda _: None, settle):
        step(site)
        with site.archive.reading() as db:
            assert still_due(db, chosen) == []
