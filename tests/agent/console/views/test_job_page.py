"""What a job's page says of its structures, its forerunners and its deliveries."""

import re

from agent.archive.tables.json_types import CARRIED, DERIVED, StructureSummary
from agent.console.views.structure_list import structure_list
from agent.demo.tps import PlanningSystem
from agent.reports.listings.jobs import JobListing
from pipelines.contract import Code, Finding
from pipelines.quality import hold
from tests.support.console import Person
from tests.support.patients.scans import series


def drawn(name, source=None, role="ORGAN", cut=False, cm3=5, **more):
    return StructureSummary(name=name, role=role, cut=cut, cm3=cm3, source=source, **more)


REPLAN = JobListing.model_construct(
    pipeline="ct 3",
    models=["neck 1a"],
    structures=[
        drawn("Brain", "neck 1a", cut=True),
        drawn("External", role="EXTERNAL"),
        drawn("Parotid_L", CARRIED, earlier_name="Lt Parotid"),
        drawn("Larynx", CARRIED),
        drawn("CTV_7000", CARRIED, "CTV"),
        drawn("GTVp", CARRIED, "GTV"),
        drawn("PTV_7000", DERIVED, "PTV", made_from=("CTV_7000",)),
        drawn("Lips", DERIVED, cm3=0, made_from=()),
    ],
    findings=[
        hold(Code.CARRIED, "Carried."),
        Finding("Good.", code=Code.GOOD_MATCH),
        Finding("The set is approved."),
        Finding("Esophagus was not found.", structures=("Esophagus",)),
        Finding("Brain is cut off.", code=Code.STRUCTURE_CUT, structures=("Brain",)),
        hold(Code.POOR_MATCH, "It folds within Larynx.", "Larynx"),
    ],
)


def test_every_row_is_in_its_group_and_says_where_it_came_from():
    groups = structure_list(REPLAN).groups
    assert [
        (title, row.structure.name, row.origin) for title in groups for row in groups[title]
    ] == [
        ("To check", "Larynx", "carried from the earlier CT"),
        ("Carried over: targets", "CTV_7000", "carried from the earlier CT"),
        ("Carried over: targets", "GTVp", "carried from the earlier CT"),
        (
            "Carried over: organs",
            "Parotid_L",
            "carried from the earlier CT, where it was Lt Parotid",
        ),
        ("Organs", "Brain", "model neck 1a"),
        ("Derived, and the outline", "External", "pipeline ct 3"),
        ("Derived, and the outline", "PTV_7000", "derived from CTV_7000"),
        ("Derived, and the outline", "Lips", "from the template"),
    ]


def test_each_finding_is_pinned_or_on_its_row_or_among_the_notes():
    listing = structure_list(REPLAN)
    rows = [row for group in listing.groups.values() for row in group]
    assert [(e.text, e.tone) for e in listing.pinned] == [("Carried.", "wait"), ("Good.", "good")]
    assert [e.text for e in listing.notes] == ["The set is approved.", "Esophagus was not found."]
    assert [(row.structure.name, e.text) for row in rows for e in row.remarks] == [
        ("Larynx", "It folds within Larynx."),
        ("Brain", "Brain is cut off."),
    ]
    assert listing.held_for == ["Larynx"]


def test_the_viewer_opens_on_a_tumour_or_else_on_a_doubt_or_else_on_a_whole_organ():
    def first_without(*names):
        kept = [each for each in REPLAN.structures if each.name not in names]
        return structure_list(REPLAN.model_copy(update={"structures": kept})).first

    assert first_without() == "GTVp"
    assert first_without("GTVp", "CTV_7000") == "Larynx"
    assert first_without("GTVp", "CTV_7000", "Larynx") == "Parotid_L"


def buttons_on(page):
    return re.findall(r'(?:formaction|class="button" href)="/jobs/\d+/(\w+)"', page.text)


def note_on(page, name):
    note = re.search(f'<p id="{name}".*?>(.*?)</p>', page.text, re.S)[1]
    return " ".join(re.sub("<.*?>", "", note).split())


def test_a_retry_names_who_asked_and_the_rejection_before_it_is_even_computed(site, held, reviewer):
    site.actions.reject(1, "The <b>left</b> gland is short.")
    page = reviewer.submit("/jobs/1/retry")
    assert re.fullmatch(
        r"This is a retry of job 1, which console user rita asked for at [-\d :]+\. "
        r"Job 1, an earlier result for this scan, was rejected by user test at [-\d :]+: "
        r"The &lt;b&gt;left&lt;/b&gt; gland is short\.",
        note_on(page, "forerunners"),
    )
    assert re.search("<td>console user rita</td><td>Opened .*as a retry of job 1", page.text)
    site.work()
    assert reviewer.get("/jobs/2").text.count("gland is short") == 1


def test_a_superseded_job_links_to_its_successor_and_offers_only_what_works(site, held, reviewer):
    assert buttons_on(reviewer.get("/jobs/1")) == ["release", "reject", "retry"]
    site.actions.retry(1)
    assert buttons_on(reviewer.get("/jobs/1")) == ["reject"]
    site.work()
    page = reviewer.get("/jobs/1")
    assert note_on(page, "superseded").startswith("This job is superseded. Job 2 takes its place.")
    assert buttons_on(page) == []
    assert reviewer.get("/jobs/1/retry").status_code == 409
    site.actions.reject(2, "No.")
    page = reviewer.get("/jobs/1")
    assert note_on(page, "superseded").endswith("The latest for this scan is job 2 (rejected).")
    assert buttons_on(page) == ["retry"]


def test_a_sent_job_that_is_superseded_cannot_be_sent_or_computed_again(site, tps, reviewer):
    site.take(series())
    site.deliver()
    assert buttons_on(reviewer.get("/jobs/1")) == ["resend", "retry"]
    site.actions.retry(1)
    assert buttons_on(reviewer.get("/jobs/1")) == []


def test_a_viewer_is_not_asked_about_a_retry(site, held, console):
    with Person(site, "victor") as viewer:
        assert viewer.get("/jobs/1/retry").status_code == 403


def test_a_full_destination_is_told_in_words_wherever_it_is_shown(site, reviewer, contourd):
    class Full(PlanningSystem):
        def on_store(self, event):
            return 0xA700 if self.received else super().on_store(event)

    site.take(series())
    with Full(site.path.parent / "tps", site.tps_port):
        site.deliver()
    pages = [reviewer.get(path).text for path in ("/jobs/1", "/jobs", "/")]
    printed = [contourd(*words)[1] for words in (["jobs", "show", 1], ["jobs"], ["status"])]
    for shown in (*pages, *printed):
        assert "it has no room" in shown
        assert "0xA700" not in shown
        assert "pending" not in shown
    assert "will be tried again" in pages[0]
    site.actions.cancel(1)
    assert ">partly sent<" in reviewer.get("/jobs/1").text
