import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support import save

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
NAME = "<img src=x onerror=alert(1)>$x"


@pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="no Chromium on the PATH")
def test_the_page_reads_measures_and_orbits_offline(cli, brightness):
    picture = np.full((48, 64, 3), 255, np.uint8)
    picture[:, 32:] = 85
    cli(
        "predict",
        save(f"{NAME}.png", picture),
        "--model",
        brightness,
        "--out",
        "o",
        "--format",
        "html",
        "--intrinsics",
        "51.9,51.9,32,24",
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1000, "height": 1300})
        surprises = []
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: surprises.append(dialog))
        page.on("request", lambda request: request.url.startswith("http") and surprises.append(request.url))
        page.goto(Path(f"o/{NAME}.html").absolute().as_uri())
        expect(page.locator("h1")).to_have_text(NAME)

        def at(image, u, v):
            box = page.locator(image).bounding_box()
            return box["x"] + (u + 0.5) / 64 * box["width"], box["y"] + (v + 0.5) / 48 * box["height"]

        page.mouse.move(*at("#preview", 50, 10))
        expect(page.locator("#value")).to_have_text("(50, 10): 3.000 m")
        page.mouse.click(*at("#picture", 6, 24))
        page.mouse.click(*at("#preview", 58, 24))
        expect(page.locator("#distance")).to_have_text(f"Distance: {np.hypot(4 * 26 / 51.9, 2):.3f} m")

        page.wait_for_function("cloud.getContext('2d').getImageData(0, 0, 960, 640).data.some((v) => v > 0)")
        before, box = page.evaluate("cloud.toDataURL()"), page.locator("#cloud").bounding_box()
        page.mouse.move(box["x"] + 300, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 130, steps=3)
        page.wait_for_function("(before) => cloud.toDataURL() !== before", arg=before)
        assert not surprises
