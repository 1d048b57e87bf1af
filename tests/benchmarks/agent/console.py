"""From asking for a CT's job to its first picture in Chromium, each with a console of its own.

The CT has noise of 10 HU, so that it compresses as a real one does.
"""

import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from playwright.sync_api import sync_playwright
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import as_pixel_options, get_encoder

from agent.common.logs import configure_logging
from agent.dicom.write.synthetic import new_study, slices_of
from pipelines.imaging.geometry import on_grid
from tests.benchmarks import peak_gb
from tests.support import program
from tests.support.console import PASSWORD, add_users, serving_console
from tests.support.patients.scans import enhanced
from tests.support.site import Site

CASES = {
    "150 slices": (150, list),
    "150 slices, JPEG 2000": (150, lambda slices: compressed(slices, uid.JPEG2000Lossless)),
    "150 slices in one Enhanced file": (150, lambda slices: [enhanced(slices)]),
    "1,500 slices": (1500, list),
    "1,500 slices, JPEG-LS": (1500, lambda slices: compressed(slices, uid.JPEGLSLossless)),
}
RINGS = "".join(f'[derived.Ring_{n}]\nof = "Brainstem"\nmargin_mm = {n / 4}\n' for n in range(20))
# The page's own clock starts at the click, and does not count what it takes to drive a browser.
WATCH = """(function watch() {
    if (document.querySelector(".main path.by-node")) window.first = performance.now();
    else requestAnimationFrame(watch);
})()"""
ALL_READ = """() => window.first && [...document.querySelectorAll(".side .title")].every(
    ({ textContent }) => textContent && !textContent.includes("reading")) && performance.now()"""


def compressed(slices, syntax):
    layout = as_pixel_options(slices[0])
    stream_of = cache(lambda pixels: get_encoder(syntax).encode(pixels, **layout))
    for each in slices:
        each.PixelData = encapsulate([stream_of(each.PixelData)])
        each["PixelData"].is_undefined_length, each.file_meta.TransferSyntaxUID = True, syntax
    return slices


def prepare(folder, case):
    from tests.benchmarks._jobs import planning_ct

    site, (count, encoded) = Site(folder), CASES[case]
    site.configure(RINGS, pipeline="ct")
    add_users(site)
    ct = planning_ct(count)
    noise = np.random.default_rng(1).normal(0, 10, (512, 512)).astype(np.float32)
    ct = on_grid(sitk.GetArrayViewFromImage(ct) + noise, ct)
    slices = encoded(slices_of(ct, **new_study("B")))
    del ct
    site.take(slices)


def measure(folder, case):
    site = Site(folder)
    with serving_console(site), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{site.console_port}/jobs")
        before = peak_gb()  # which hashing a password raises for a moment
        page.get_by_label("Name").fill("rita")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        (link := page.get_by_role("link", name="Job 1")).hover()
        time.sleep(2)  # as a person takes to find it
        page.add_init_script(WATCH)
        link.click()
        whole = page.wait_for_function(ALL_READ, timeout=0, polling=100).json_value()
        print(
            f"{case}, {len(site.jobs()[0]['structures'])} structures: the first picture in "
            f"{page.evaluate('first') / 1000:.2f} s, all three planes in {whole / 1000:.1f} s, "
            f"{1000 * (peak_gb() - before):.0f} MB more"
        )


if __name__ == "__main__":
    configure_logging(50)
    if sys.argv[1:]:
        {"prepare": prepare, "measure": measure}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
    for case in () if sys.argv[1:] else CASES:
        with TemporaryDirectory() as folder:
            for step in ("prepare", "measure"):
                subprocess.run(
                    [sys.executable, "-m", __spec__.name, step, folder, case], check=True
                )
