"""The console in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from agent.demo.scanner import transmit
from agent.dicom.synthetic import new_study
from tests.support import program, wait_until
from tests.support.console import PASSWORD, add_users
from tests.support.running import address, get, running
from tests.support.scans import series, toy_image

MARKUP = '<img src=x onerror="alert(1)"><b id=x>'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=f"http://127.0.0.1:{site.console_port}") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        yield page
    assert faults == []


def sign_in(page, name):
    page.goto("/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Needs attention")).to_be_visible()


def test_a_reviewer_releases_part_of_a_held_job_and_it_reaches_the_tps(site, tps, page):
    add_users(site)
    with running(site):
        transmit(series(toy_image(cut=True)), address(site))
        wait_until(lambda: site.states() == ["held"] and get(site, "/healthz"))
        sign_in(page, "rita")
        page.get_by_role("link", name="Job 1").first.click()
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


def test_the_scan_follows_the_wheel_and_the_keys(held, console, page):
    sign_in(page, "victor")
    page.goto("/jobs/1")
    title, gland = page.locator(".main .title"), page.locator(".main path[data-name=Parotid_L]")
    expect(title).to_have_text("Axial 5 of 12")
    page.locator(".main").hover()
    page.mouse.wheel(0, 100)
    expect(title).to_have_text("Axial 4 of 12")
    for key, shown in (("PageUp", "Axial 9"), ("c", "Coronal 11"), ("ArrowDown", "Coronal 10")):
        page.keyboard.press(key)
        expect(title).to_contain_text(shown)
    expect(page.locator(".main .right")).to_have_text("L")
    expect(gland).to_have_count(1)
    page.keyboard.press("1")
    expect(gland).to_have_count(0)
    page.keyboard.press("w")
    expect(page.get_by_label("Window")).to_have_value("bone")
    expect(page.get_by_role("button", name="Release")).to_have_count(0)


def test_a_stranger_gets_the_sign_in_page(held, console, page):
    page.goto("/jobs/1")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "SECRET" not in page.content()


def test_markup_in_a_patients_name_stays_text(site, console, page):
    study = new_study(MARKUP, PatientName=MARKUP, SeriesDescription=MARKUP)
    site.take(series(toy_image(cut=True), study))
    site.actions.reject(1, MARKUP)
    sign_in(page, "rita")
    patient = f"/patients/{site.jobs()[0]['patient_key']}"
    visit = f"{patient}/study?uid={study['StudyInstanceUID']}"
    for path in ("/", "/jobs", f"/series?q={MARKUP}", "/jobs/1", "/audit", patient, visit):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("#x, [onerror]")).to_have_count(0)
