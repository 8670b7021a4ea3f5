import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import depthcli
from depthcli.inference.formats import Style
from depthcli.inference.viewer import write_viewer
from depthcli.io.shapes import Mesh, triangles
from depthcli.viewer.scenes import write_scene_page

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
NAME = "<img src=x onerror=alert(1)>$x"
CAMERA = depthcli.Camera(50, 50, 32, 24, 64, 48)
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="no Chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """No page may raise an error, open a dialog or use the network."""
    surprises, pages = [], []

    def opened(path, **device):
        pages.append(page := browser.new_page(**(device or {"viewport": {"width": 1000, "height": 900}})))
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: surprises.append(dialog))
        page.on("request", lambda request: request.url.startswith("http") and surprises.append(request.url))
        page.goto(Path(path).absolute().as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert not surprises


def step_page(kind="depth", **more):
    """The left half is 1, and the right half 3."""
    values = np.repeat(np.array([[1, 3]], np.float32), 32, axis=1).repeat(48, axis=0)
    image = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    write_viewer(
        Path("p.html"),
        depthcli.Prediction(values, depthcli.Kind(kind), image, CAMERA, "fov", NAME, **more),
        NAME,
        Style(),
    )
    return "p.html"


def at(page, image, u, v):
    box = page.locator(image).bounding_box()
    return box["x"] + (u + 0.5) / 64 * box["width"], box["y"] + (v + 0.5) / 48 * box["height"]


def middle(page):
    page.wait_for_function("cloud.width != 300")
    page.locator("#cloud").scroll_into_view_if_needed()
    box = page.locator("#cloud").bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def marks_in_cloud(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return np.array(
        page.eval_on_selector_all("#shape circle", "all => all.map(c => [c.cx, c.cy].map(v => v.baseVal.value))")
    )


def touch(page, start, end):
    session = page.context.new_cdp_session(page)
    for kind, share in (("touchStart", 0), *(("touchMove", step / 5) for step in range(1, 6))):
        places = np.add(start, share * np.subtract(end, start)).tolist()
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in places]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_the_mouse_reads_measures_turns_pans_and_scrolls(visit):
    page = visit(step_page())
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#scale span")).to_have_text(["1.00 m", "1.73 m", "3.00 m"])
    page.mouse.move(*at(page, "#preview", 50, 10))
    expect(page.locator("#value")).to_have_text("(50, 10): 3.00 m")
    page.mouse.click(*at(page, "#picture", 7, 24))
    page.mouse.click(*at(page, "#preview", 32, 24))
    expect(page.locator("#distance")).to_have_text("Distance: 2.06 m. A is 1.00 m away; B is 3.00 m away, at an edge.")

    centre, moves = middle(page), []
    for button in ("left", "right"):
        before = marks_in_cloud(page)
        page.mouse.move(*centre)
        page.mouse.down(button=button)
        page.mouse.move(*np.add(centre, (0, 40)), steps=4)
        page.mouse.up(button=button)
        moves.append((marks_in_cloud(page) - before)[1])
    assert moves[0] == pytest.approx((0, 0), abs=1) and moves[1] == pytest.approx((0, 40), abs=1), "B is the pivot"
    before, scrolled = marks_in_cloud(page), page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    page.wait_for_function("(was) => scrollY < was", arg=scrolled)
    assert np.array_equal(marks_in_cloud(page), before)
    page.keyboard.press("Escape")
    expect(page.locator("circle")).to_have_count(0)


def test_fingers_read_pinch_and_pan(visit):
    page = visit(step_page(), **PHONE)
    assert page.locator("#picture").bounding_box()["width"] > 350
    for column, reading in ((40, "3.00 m"), (50, "3.00 m"), (9, "1.00 m"), (20, "1.00 m")):
        page.touchscreen.tap(*at(page, "#picture", column, 24))
        expect(page.locator("#value")).to_have_text(f"({column}, 24): {reading}")
    centre, apart = middle(page), np.array([(-40, 0), (40, 0)])
    before = marks_in_cloud(page)
    touch(page, centre + apart, centre + apart + (0, 50))
    panned = marks_in_cloud(page)
    assert (panned - before)[:, 1].min() > 40
    touch(page, centre + apart, centre + 1.2 * apart)
    assert np.ptp(marks_in_cloud(page)[:, 0]) > 1.15 * np.ptp(panned[:, 0])
    page.locator("#clear").tap()
    expect(page.locator("circle")).to_have_count(0)


def test_one_known_length_gives_a_relative_image_metres_by_keyboard(visit):
    page = visit(step_page("relative"))
    expect(page.locator("#why")).to_contain_text("no metres")
    page.locator(".pair .view").first.focus()
    for key in ("Enter", "Shift+ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#distance")).to_contain_text("Distance: 1.20 units")
    page.fill("#length", "0,6")
    expect(page.locator("#value")).to_have_text("(52, 24): 1.50 m")


def test_a_calibrated_pair_is_called_depth(visit):
    expect(visit(step_page("disparity", baseline=0.1)).locator("#caption")).to_contain_text("depth, in metres")


def test_a_scene_shows_its_path_and_measures(visit):
    depth = np.full((48, 64), 2, np.float32)
    mesh = Mesh(
        CAMERA.back_project(depth).reshape(-1, 3), np.full((48 * 64, 3), 200, np.uint8), triangles(depth, CAMERA)
    )
    poses = np.tile(np.eye(4), (2, 1, 1))
    poses[:, 2, 3] = 1.5, 1.8
    write_scene_page(Path("s.html"), mesh, poses, np.eye(3), depthcli.Kind.DEPTH, NAME)
    page = visit("s.html")
    centre, height = middle(page), page.locator("#cloud").bounding_box()["height"]
    metre = height / (1.6 * page.evaluate("scene.radius"))
    for side in (-0.5, 0.5):
        page.mouse.click(*np.add(centre, (side * metre, 0)))
    assert float(page.locator("#distance").inner_text().split()[1]) == pytest.approx(1, abs=0.08)
    assert "L" in page.locator("#path").get_attribute("d")


def test_a_report_explains_its_scores_and_fits_a_phone(visit, tiny_run):
    page = visit(tiny_run / "report.html", **PHONE)
    expect(page.locator("tr", has_text="AbsRel ↓")).to_contain_text("share of the true depth")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert 340 < page.locator("figure img").first.bounding_box()["width"] < 390
