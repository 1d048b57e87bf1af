import itertools
import json
from datetime import date

import highdicom
import pytest
from pydicom import uid

from agent.dicom.files import read
from agent.dicom.write.synthetic import new_study
from tests.support import validation_errors
from tests.support.patients.scans import (
    encoded,
    enhanced,
    item,
    layout_of,
    save,
    series,
    toy_image,
    under_new_uids,
    values,
)
from tests.support.patients.visits import baseline, drawn, t2


def baselines(contourd):
    return {each["id"]: each["state"] for each in json.loads(contourd("baselines", "--json")[1])}


def left_before(job):
    return job["structures"][0]["baseline_cm3"]


def smaller():
    mask = toy_image() == 700
    mask[:, :, :4] = 0
    return mask


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_order_of_arrival_does_not_matter(site, order):
    before, later = t2(), t2(3)
    batches = [before, [drawn(before)], later]
    for index in order:
        site.take(batches[index])
    (job,) = site.jobs()
    assert job["state"] == "released"
    assert job["series_uid"] == later[0].SeriesInstanceUID
    assert "belongs to the visit of baseline 1" in site.reasons(before[0])


def test_a_seg_is_a_baseline_too(site, tmp_path):
    before = t2()
    stack = layout_of(before, tmp_path / "t2").only_stack()
    seg = read(encoded({"Parotid_L": values(toy_image()) == 700}, stack, tmp_path)["SEG"])
    site.take([*before, under_new_uids(seg, Manufacturer="A viewer"), *t2(3)])
    assert [each["name"] for each in site.jobs()[0]["structures"]] == ["Parotid_L"]


def test_the_report_gives_the_change_under_tracking_uids_that_last(site, tps):
    site.take([*baseline(), *t2(3), *t2(6)])
    site.deliver()
    reports = [highdicom.sr.srread(path) for path in tps.folder.glob("SR*")]
    groups = [each.content.get_volumetric_roi_measurement_groups()[0] for each in reports]
    assert sorted([m.value for m in group.get_measurements()] for group in groups) == [
        [1.728, 2.592, -33.3, 4.2],
        [2.16, 2.592, -16.7, 4.2],
    ]
    assert groups[0].tracking_uid == groups[1].tracking_uid
    assert [error for path in tps.folder.iterdir() for error in validation_errors(path)] == []


def test_no_change_is_given_for_a_gland_that_the_scan_cuts(site):
    site.take([*baseline(), *t2(3, image=toy_image(cut=True))])
    (job,) = site.jobs()
    assert job["state"] == "held"
    assert left_before(job) is None


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (lambda: t2(3, "another"), "No baseline yet. Draw the glands"),
        (
            lambda: t2(3, IssuerOfPatientID="Elsewhere", PatientName="B"),
            "this scan has 'Elsewhere'",
        ),
        (lambda: t2(3, PatientID=""), "no PatientID"),
        (lambda: t2(3, StudyDate=""), "no StudyDate"),
        (lambda: t2(-1), "not later than baseline 1"),
        (lambda: t2(3, EchoTime=10, RepetitionTime=500), "weighting is T1"),
    ],
)
def test_a_scan_that_is_no_follow_up_says_why(site, later, reason):
    site.take(baseline())
    site.take(slices := later())
    assert site.jobs() == []
    assert reason in site.reasons(slices[0])


@pytest.mark.parametrize(
    ("tags", "state"),
    [
        ({"PatientName": "Other^Person"}, "held"),
        ({"PatientBirthDate": "19600102"}, "held"),
        ({"PatientName": "GENERATED^p^Middle^^", "PatientBirthDate": ""}, "released"),
    ],
)
def test_name_and_birth_date_are_cross_checked(site, tags, state):
    site.take([*baseline(), *t2(3, **tags)])
    assert site.jobs()[0]["state"] == state


@pytest.mark.parametrize(
    ("issuer", "states"), [("", ["sending"]), ("HERE", ["sending"]), ("B", [])]
)
def test_only_another_issuer_makes_a_follow_up_another_patients(site, issuer, states):
    site.take([*baseline(IssuerOfPatientID="Here"), *t2(3, IssuerOfPatientID=issuer)])
    assert site.states() == states


def test_a_set_without_the_issuer_of_its_scan_still_counts(site):
    before = t2(IssuerOfPatientID="Here")
    site.take([drawn(before, IssuerOfPatientID="")])
    site.take([*before, *t2(3, IssuerOfPatientID="Here")])
    assert site.states() == ["sending"]


@pytest.mark.parametrize(
    ("scan", "sent", "names", "status", "reason"),
    [
        (series, True, ("Parotid_L", "b"), "planning set", "only be proposed for a T2"),
        (series, False, ("Parotid_L", "b"), "planning set", "drawn on a CT"),
        (t2, False, ("Parotid_L", "b"), "waiting", "has not arrived. Send series 1.2"),
        (lambda: t2(EchoTime=9, RepetitionTime=500), True, ("Parotid_L", "b"), "no match", "is T1"),
        (t2, True, ("Parotid", "GTV"), "no match", "no parotid or submandibular gland with a side"),
        (t2, True, ("Parotid_L", "Left parotid"), "unusable", "Rename or delete one"),
        (t2, True, ("Parotid_R", "Parotid_L"), "unusable", "sides seem swapped"),
    ],
)
def test_contours_that_make_no_baseline_say_what_to_send(site, scan, sent, names, status, reason):
    site.configure(rule="enabled = false")
    slices = scan()
    site.take([*(slices if sent else []), rtstruct := drawn(slices, names=names)])
    assert site.verdict(rtstruct)["status"] == status
    assert reason in site.reasons(rtstruct)


@pytest.mark.parametrize("order", [1, -1])
def test_a_corrected_set_replaces_the_one_drawn_before_it(site, contourd, order):
    before = t2()
    site.take([*before, *t2(3)])
    first = drawn(before, StructureSetDate="20240102")
    for rtstruct in [first, drawn(before, smaller(), StructureSetDate="20240105")][::order]:
        site.take([rtstruct])
    assert left_before(site.jobs()[-1]) == 1.728
    assert sorted(baselines(contourd).values()) == ["in use", "replaced"]


def test_the_nodes_own_contours_become_no_baseline_until_they_are_approved(site, tps, contourd):
    site.take([*baseline(), *t2(3)])
    site.deliver()
    anew = {"Manufacturer": "A TPS", "SeriesInstanceUID": uid.generate_uid()}
    site.take([echo := under_new_uids(tps.received[0], **anew)])
    assert baselines(contourd) == {1: "in use"}
    site.take([under_new_uids(echo, ApprovalStatus="APPROVED")])
    assert baselines(contourd) == {1: "in use", 2: "spare"}
    assert len(site.jobs()) == 1


def test_choosing_and_retiring_make_revisions(site, contourd):
    second = t2(1)
    site.take([*baseline(), *second, drawn(second, smaller()), *t2(6)])
    for verb, expected in (("choose", 1.728), ("retire", 2.592)):
        chosen = next(
            b["id"]
            for b in json.loads(contourd("baselines", "--json")[1])
            if b["study_date"] > "20240101"
        )
        assert contourd("baselines", verb, chosen)[0] == 0
        site.work()
        latest = [job for job in site.jobs() if job["study_date"] > "20240601"][-1]
        assert left_before(latest) == expected
    assert "retired" in contourd("baselines", "show", chosen)[1]


def test_a_baseline_can_be_added_from_files(site, contourd, tmp_path):
    site.take(t2(3))
    save([*baseline(), *series()], tmp_path / "in")
    code, printed = contourd("baselines", "add", "in")
    site.work()
    assert code == 0
    assert "It has Parotid_L, Parotid_R" in printed
    assert site.states() == ["sending"]


def dixon(part):
    return {"ImageType": ["DERIVED", "PRIMARY", "DIXON", part]}


@pytest.mark.parametrize(("before", "best"), [({}, "IN_PHASE"), ({"ScanOptions": "FS"}, "WATER")])
def test_of_dixon_series_the_one_most_like_the_baseline_is_taken(site, before, best):
    study = new_study("P", date(2024, 6, 1))
    parts = {p: t2(study=study, **dixon(p)) for p in ("FAT", "OPP_PHASE", "WATER", "IN_PHASE")}
    site.take([*baseline(**before), *itertools.chain(*parts.values())])
    assert [job["series_uid"] for job in site.jobs()] == [parts[best][0].SeriesInstanceUID]


def test_contours_go_on_the_part_of_a_series_that_the_pipeline_chose(site, tps):
    shared = {"study": new_study("P", date(2024, 6, 1)), "SeriesInstanceUID": uid.generate_uid()}
    fat, water = t2(image=toy_image(empty=True), **shared, **dixon("F")), t2(**shared, **dixon("W"))
    site.configure(more='structures.Parotid_L.name = "Left"')
    site.take([*baseline(), *fat, *water])
    site.deliver()
    contour = tps.received[0].ROIContourSequence[0].ContourSequence[0]
    assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID == water[2].SOPInstanceUID


def test_retiring_a_baseline_stops_what_has_not_gone_out(site, tps, contourd):
    site.take([*baseline(), *t2(3)])
    contourd("baselines", "retire", 1)
    site.work()
    site.deliver()
    assert site.states() == ["withdrawn"]
    assert tps.received == []
    assert "replaced or retired" in contourd("jobs", "retry", 1)[1]


def test_going_back_to_a_baseline_sends_its_result_again_after_a_wrong_one(site, tps, contourd):
    site.take([*(before := t2()), drawn(before, StructureSetDate="20240102"), *t2(3)])
    site.deliver()
    site.take([drawn(before, smaller())])
    site.deliver()
    contourd("baselines", "retire", 2)
    site.work()
    assert [(job["revision"], left_before(job)) for job in site.jobs()][1:] == [
        (2, 1.728),
        (3, 2.592),
    ]


def test_the_same_contours_exported_again_are_no_new_work(site):
    site.take([*(before := t2()), drawn(before), *t2(3)])
    site.take([drawn(before, ApprovalStatus="APPROVED")])
    assert len(site.jobs()) == 1


@pytest.mark.parametrize(
    ("names", "doubt"),
    [(("GTV", "Parotid_R"), "lacks Parotid_L"), (("Parotid_L", "L parotid"), "unusable")],
)
def test_a_later_set_that_drops_a_gland_or_is_unusable_holds_follow_ups(site, names, doubt):
    site.take([*(before := t2()), drawn(before, StructureSetDate="20240102")])
    site.take([drawn(before, names=names)])
    site.take(t2(3))
    assert site.states() == ["held"]
    assert doubt in site.jobs()[0]["findings"][0]["text"]


def test_a_set_that_is_also_a_search_box_still_waits_for_its_scan(site):
    site.take([drawn(before := t2(), names=("Parotid_L", "DCE_Search"))])
    site.take([*before, *t2(3)])
    assert site.states() == ["sending"]


def test_an_enhanced_flair_is_no_t2(site):
    flair = enhanced(t2(3, RepetitionTime=9000))
    flair.SharedFunctionalGroupsSequence[0].MRModifierSequence = [item(InversionTimes=2500)]
    site.take([*baseline(), flair])
    assert "weighting is FLAIR" in site.reasons(flair)
