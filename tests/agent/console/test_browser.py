"""The console in headless Chromium. The tests share one console, and each has jobs of its own."""

import ssl
from contextlib import contextmanager, suppress
from datetime import date

import httpx
import pytest
import trustme
from playwright.sync_api import expect, sync_playwright

from agent.console.auth import access
from agent.demo.psma import pet_slices
from agent.demo.scanner import transmit
from agent.demo.tps import reviewed
from agent.dicom.write.synthetic import new_study
from tests.support import program, wait_until
from tests.support.console import CHEAP_HASHER, PASSWORD, add_users, serving_console
from tests.support.patients.plans import inheriting, replanned, toy_warp, tumour
from tests.support.patients.scans import series, toy_image
from tests.support.running import address, running
from tests.support.site import Site

MARKUP = '<img src=x onerror="alert(1)"><b id=x>'
LONGEST_NAME = "CTV_5400_elective_neck_bilateral_levels_II_to_IV_after_a_review"
LAPTOP = {"width": 1280, "height": 720}
# In one step, since a picture's paths are replaced whenever it is drawn.
BOX_OF = "(selector) => document.querySelector(selector).getBoundingClientRect().toJSON()"
POINTER_AT_FIRST = """(form) => {
    form.style.animationDuration = "1000s";
    form.after(form = form.cloneNode(true));
    return getComputedStyle(form.lastElementChild).pointerEvents;
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@contextmanager
def tab(browser, base_url, **options):
    """A refusal's status is no fault of the page's."""
    with browser.new_context(base_url=base_url, viewport=LAPTOP, **options) as context:
        context.set_default_timeout(60_000)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        yield page
    assert [each for each in faults if "status of 401" not in each] == []


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("clinic"))
    with site.archive, pytest.MonkeyPatch.context() as patch:
        patch.setattr("agent.archive.accounts.HASHER", CHEAP_HASHER)
        add_users(site)
        with serving_console(site):
            yield site


@pytest.fixture(scope="module")
def page(browser, clinic):
    with tab(browser, f"http://127.0.0.1:{clinic.console_port}") as page:
        page.goto("/")
        sign_in(page)
        yield page


def sign_in(page, password=PASSWORD):
    page.wait_for_load_state()
    page.get_by_label("Name").fill("rita")
    page.get_by_label("Password").fill(password)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def new_job(site, cut=True, study=None):
    number = len(site.jobs()) + 1
    site.take(series(toy_image(cut=cut), study or new_study(f"P{number}")))
    return number


def open_job(page, number):
    page.goto(f"/jobs/{number}")
    expect(page.locator(".side .title").last).to_contain_text("Sagittal")


def test_over_https_a_reviewer_releases_part_of_a_job_and_it_reaches_the_tps(site, tps, browser):
    authority, trust = trustme.CA(), ssl.create_default_context()
    pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pem.write_to_path(site.path.with_name("pem"))
    authority.configure_trust(trust)
    files = '[console]\ncertificate = "pem"\nkey = "pem"'
    site.path.write_text(site.path.read_text().replace("[console]", files))
    add_users(site)
    url = f"https://127.0.0.1:{site.console_port}"

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/healthz", verify=trust, trust_env=False, timeout=60)

    with running(site), tab(browser, url, ignore_https_errors=True) as page:
        transmit(series(toy_image(cut=True)), address(site))
        wait_until(lambda: site.states() == ["held"] and answers())
        with pytest.raises(httpx.TransportError):
            httpx.get(url.replace("https", "http"), trust_env=False)
        page.goto("/jobs/1")
        sign_in(page)
        (cookie,) = page.context.cookies()
        assert page.url == f"{url}/jobs/1"
        assert cookie["secure"]
        assert cookie["httpOnly"]
        expect(page.get_by_text("Parotid_L is cut off by the scan's end.")).to_be_visible()
        expect(page.locator(".main path[data-name=Parotid_L]")).to_be_visible()
        page.get_by_label("Release Parotid_L").uncheck()
        page.get_by_role("button", name="Release the ticked structures").click()
        expect(page.get_by_role("status")).to_have_text("Released to tps.")
        wait_until(lambda: len(tps.received) == 3)
        page.close()
    names = [roi.ROIName for roi in tps.received[0].StructureSetROISequence]
    assert names == ["Parotid_R", "Brainstem"]
    assert [e["actor"] for e in site.trail() if e["event"] == "released"] == ["console user rita"]


def test_the_scan_follows_the_wheel_the_pointer_and_the_keys_after_any_control(clinic, page):
    open_job(page, new_job(clinic))
    title, gland = page.locator(".main .title"), page.locator(".main path[data-name=Parotid_L]")
    expect(title).to_have_text("Axial 5 of 12")
    page.locator(".main").hover()
    page.mouse.wheel(0, 100)
    expect(title).to_have_text("Axial 4 of 12")
    page.get_by_role("slider").click(position={"x": 1, "y": 5})
    expect(title).to_have_text("Axial 1 of 12")
    for key, shown in (("PageUp", "Axial 6"), ("c", "Coronal 11"), ("ArrowDown", "Coronal 10")):
        page.keyboard.press(key)
        expect(title).to_contain_text(shown)
    expect(page.locator(".main .right")).to_have_text("L")
    expect(gland).to_have_count(1)
    page.get_by_label("Window").focus()
    page.keyboard.press("1")
    expect(gland).to_have_count(0)
    page.keyboard.press("w")
    expect(page.get_by_label("Window")).to_have_value("bone")

    box = page.evaluate(BOX_OF, ".main path[data-name=Parotid_R]")
    x, y = box["x"] + 0.4 * box["width"], box["y"] + 0.5 * box["height"]
    page.mouse.click(x, y)
    expect(page.locator(".side .title").last).to_have_text("Sagittal 6 of 32")
    cross = page.evaluate(BOX_OF, ".main .crosshair")
    middle = cross["x"] + cross["width"] / 2, cross["y"] + cross["height"] / 2
    assert middle == pytest.approx((x, y), abs=5)
    page.keyboard.press("x")
    expect(page.locator(".main .crosshair")).to_have_attribute("d", "")


def test_enter_decides_nothing_and_a_double_click_releases_once(clinic, page):
    open_job(page, number := new_job(clinic))
    page.evaluate(
        "() => { sent = []; onsubmit = (event) => sent.push(event.submitter.formMethod) }"
    )
    page.get_by_label("Reason").fill("a coarse scan")
    for field in ("Reason", "Release Parotid_L"):
        page.get_by_label(field).press("Enter")
    assert page.evaluate("sent") == ["dialog"] * 2
    assert clinic.states()[-1] == "held"

    def lose_the_answer(route):
        """As a second click does, once the first one's request has gone."""
        route.fetch(max_redirects=0)
        route.fulfill(status=204)

    page.route("**/release", lose_the_answer, times=1)
    with page.expect_response("**/release"):
        page.get_by_role("button", name="Release the").click()
    page.get_by_role("button", name="Release the").click()
    expect(page.get_by_role("status")).to_have_text("Released to tps.")
    released = [each["details"]["job"] for each in clinic.trail() if each["event"] == "released"]
    assert released.count(number) == 1
    page.wait_for_load_state()  # the status comes before the form and its style
    assert page.locator("#decision").evaluate(POINTER_AT_FIRST) == "none"


def test_a_decision_is_as_it_was_typed_after_signing_in_again(clinic, page, monkeypatch):
    open_job(page, new_job(clinic))
    page.get_by_label("Release Brainstem").uncheck()
    page.get_by_label("Reason").fill(typed := f"Zoë\N{NO-BREAK SPACE}& {MARKUP}")
    with monkeypatch.context() as patch:
        patch.setattr(access, "IDLE_SECONDS", -1)
        page.locator(".main").press("ArrowUp")
        expect(page.get_by_role("link", name="Sign in in a new tab")).to_be_visible()
        page.get_by_role("button", name="Reject").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    sign_in(page, "a slip")
    expect(page.get_by_label("Name")).to_have_value("rita")
    sign_in(page)
    expect(page.get_by_label("Reason")).to_have_value(typed)
    expect(page.get_by_label("Release Brainstem")).not_to_be_checked()
    expect(page.get_by_label("Release Parotid_R")).to_be_checked()
    expect(page.locator("#decision")).to_be_in_viewport(ratio=0.99)
    assert clinic.states()[-1] == "held"
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_have_text("Rejected. Nothing is sent.")


def test_a_reviewed_job_opens_on_both_contours_where_they_differ_most(clinic, page):
    open_job(page, number := new_job(clinic, cut=False))
    expect(page.get_by_label("Clinician")).to_be_hidden()
    clinic.take([reviewed(clinic.result(number), {"Parotid_L": 1.2, "Parotid_R": 1.7})])
    page.keyboard.press("w")
    expect(page.get_by_label("Clinician")).to_be_visible()
    open_job(page, number)
    names, sagittal = page.locator(".scores a[href]"), page.locator(".side").last
    expect(names).to_have_text(["Parotid_R", "Parotid_L"])
    expect(page.locator(".scores tr").nth(1).locator("td").nth(1)).to_contain_text("0.5")
    expect(page.locator(".scores tr").last).to_contain_text("accepted as it was")
    expect(sagittal.locator("path.by-clinician[data-name=Parotid_R]")).to_have_count(1)
    expect(page.locator(".main path[data-name=Parotid_R]")).to_have_count(2)
    names.last.click()
    expect(sagittal.locator("path.by-clinician[data-name=Parotid_L]")).to_have_count(1)
    page.get_by_label("Clinician").uncheck()
    expect(page.locator(".pane path.by-clinician")).to_have_count(0)


@pytest.fixture(scope="module")
def replan(clinic):
    """34 structures, some with long names, and a warp that folds."""
    masks = {"Glnd_Submand_L": toy_image() == 800, LONGEST_NAME: tumour(6), "GTVp": tumour()}
    derived = (f'[derived.Brainstem_PRV{n:03}]\nof = "Brainstem"' for n in range(28))
    inheriting(clinic, "\n".join(derived))
    days = date(2024, 1, 1), date(2024, 2, 1)
    first, later = (series(study=new_study("REPLAN", day)) for day in days)
    warp = toy_warp(folds_from_column=25)
    with pytest.MonkeyPatch.context() as patch:
        number = replanned(clinic, patch, warp, first, later, masks)
    clinic.configure()
    return number


def test_34_structures_fit_a_laptop_with_the_holds_in_sight_and_each_tick_by_its_name(page, replan):
    open_job(page, replan)
    names, groups = page.locator(".structures a"), page.locator(".structures th[scope]")
    expect(names).to_have_count(34)
    expect(names.nth(5)).to_be_in_viewport()
    expect(page.get_by_text("their set is approved")).to_be_hidden()
    for name in ("Glnd_Submand_L", LONGEST_NAME):
        tick = page.get_by_label(f"Release {name}").bounding_box()
        assert tick["y"] == pytest.approx(names.get_by_text(name).bounding_box()["y"], abs=6)
    names.last.scroll_into_view_if_needed()
    for seen in (".panes", "#decision", "#viewer > .quiet", ".pinned .note >> nth=-1"):
        expect(page.locator(seen)).to_be_in_viewport(ratio=0.99)
    overflows = "(all) => all.some((each) => each.scrollWidth > each.clientWidth)"
    assert not page.locator("html, .facts").evaluate_all(overflows)
    expect(page.locator(".main path[data-name^=Brainstem_PRV]")).to_have_count(28)
    groups.last.locator("label").click()
    expect(page.locator(".main path[data-name^=Brainstem_PRV]")).to_have_count(0)


def test_a_replan_opens_on_its_tumour_and_n_names_and_highlights_the_next(page, replan):
    open_job(page, replan)
    for key, name in (("x", "GTVp"), ("Shift+N", LONGEST_NAME), ("Shift+N", "Brainstem_PRV027")):
        page.keyboard.press(key)
        expect(page.locator(".main .named")).to_have_text(name)
        expect(page.locator(".main path.current")).to_have_attribute("data-name", name)
        expect(page.locator("tr[aria-current] a")).to_have_text(name)
        expect(page.locator("tr[aria-current]")).to_be_in_viewport()
    page.keyboard.press("n")
    expect(page.locator(".main .named")).to_have_text(LONGEST_NAME)


def test_a_replan_shows_the_earlier_ct_beside_it_and_fused_and_leads_to_its_fold(page, replan):
    open_job(page, replan)
    expect(page.locator(".earlier .caption")).to_contain_text("Earlier CT of 2024-01-01")
    expect(page.locator(".earlier path[data-name=GTVp]")).to_be_visible()
    warped = page.locator(".fused .warped")
    expect(warped).to_be_visible()
    expect(warped).to_have_attribute("mask", "url(#checkerboard)")
    page.get_by_label("Fusion").select_option("blend")
    page.get_by_label("Share of the earlier scan").fill("80")
    expect(warped).to_have_attribute("opacity", "0.8")
    page.get_by_role("button", name="Go to the fold").click()
    for pane in (".main", ".fused", ".side >> nth=0", ".side >> nth=1"):
        expect(page.locator(pane).locator(".fold")).to_be_visible()
    page.keyboard.press("e")
    expect(page.locator(".earlier")).to_be_hidden()
    expect(page.locator(".main .warped")).to_be_visible()
    page.keyboard.press("e")
    expect(page.locator(".main .warped")).to_be_hidden()


def test_a_picture_says_that_its_pet_is_still_loading_or_has_failed(clinic, page):
    clinic.configure(
        '[rules.psma-labels]\nenabled = true\npipeline = "toy-labels"', "enabled = false"
    )
    study = new_study("PET")
    clinic.take([*series(study=study), *pet_slices(toy_image() / 350, **study)])
    clinic.configure()
    lacking = page.locator(".pane .lacking")
    page.route("**/overlays", lambda route: route.fulfill(status=200, body="cut off"), times=1)
    open_job(page, len(clinic.jobs()))
    expect(lacking).to_have_text(["Shown without the PET"] * 3)
    waiting = []
    page.route("**/overlays", lambda route: waiting.append(route), times=1)
    open_job(page, len(clinic.jobs()))
    expect(lacking).to_have_text(["Still loading the PET"] * 3)
    waiting[0].continue_()
    expect(lacking).to_have_text([""] * 3)
    expect(page.locator(".main .pet")).to_be_visible()


def test_compute_again_says_what_will_happen_and_asks(clinic, page):
    open_job(page, number := new_job(clinic, cut=False))
    page.get_by_role("link", name="Compute again").click()
    expect(
        page.get_by_text(f"What job {number} has not yet sent to tps is cancelled")
    ).to_be_visible()
    page.get_by_role("link", name="Leave it as it is").click()
    assert len(clinic.jobs()) == number
    page.get_by_role("link", name="Compute again").click()
    page.get_by_role("button", name="Compute again").click()
    expect(page.locator("#forerunners")).to_contain_text("which console user rita asked for")
    clinic.work()


def test_markup_in_a_patients_name_stays_text(clinic, page):
    study = new_study(MARKUP, PatientName=MARKUP, SeriesDescription=MARKUP)
    clinic.actions.reject(number := new_job(clinic, study=study), MARKUP)
    patient = f"/patients/{clinic.jobs()[-1]['patient_key']}"
    visit = f"{patient}/study?uid={study['StudyInstanceUID']}"
    for path in ("/", "/jobs", f"/series?q={MARKUP}", f"/jobs/{number}", "/audit", patient, visit):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("#x, [onerror]")).to_have_count(0)
