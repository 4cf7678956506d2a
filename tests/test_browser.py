"""In headless Chromium, with the network cut off, our pages draw their 3-D figures and report no error."""

import io
import re
import shutil
from unittest.mock import patch

import numpy as np
import plotly.graph_objects as go
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from penet_pct.data.cloud import Cloud
from penet_pct.data.io import write_cloud
from penet_pct.data.synthetic.rooms import room
from penet_pct.plots.page import Html, write_page
from penet_pct.plots.scenes import animation, show, side_by_side

CHROMIUM = shutil.which("chromium")
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]  # WebGL without a graphics card
LOCAL_BUTTONS = ("Download", "Zoom", "Pan", "Orbital", "Turntable", "Reset", "Autoscale", "Box Select", "Lasso")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")


@pytest.fixture
def opened():
    """Opens a local page, and fails afterwards if it logged an error or asked for anything but itself."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_context(viewport={"width": 800, "height": 900}, offline=True).new_page()
        page.set_default_timeout(240_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: request.url.startswith(("http", "ws")) and faults.append(request.url))

        def open_page(path):
            page.goto(path.as_uri())
            return page

        yield open_page
        browser.close()
    assert not faults


def painted(page):
    """The coloured pixels of each 3-D panel, without the legend and buttons that lie over it."""
    page.wait_for_function("[...document.querySelectorAll('.plotly-graph-div')].every(d => d.querySelector('canvas'))")
    hidden = ".main-svg, .modebar-container { visibility: hidden }"
    shot = page.screenshot(full_page=True, style=hidden)
    pixels = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))
    boxes = page.eval_on_selector_all(
        ".gl-container canvas",
        "all => all.map(c => c.getBoundingClientRect()).map(b => [b.left, b.top + scrollY, b.right, b.bottom + scrollY])",
    )
    panels = [pixels[top:bottom, left:right].reshape(-1, 3) for left, top, right, bottom in np.array(boxes, int)]
    return [panel[np.ptp(panel, axis=1) > 20] for panel in panels]


def assert_no_upload(page):
    """Every figure's toolbar has only buttons that act on this machine."""
    page.wait_for_selector(".modebar-btn", state="attached")
    titles = set(page.eval_on_selector_all("button.modebar-btn", "all => all.map(button => button.dataset.title)"))
    assert "Zoom" in titles and [title for title in titles if not title.startswith(LOCAL_BUTTONS)] == []
    links = page.eval_on_selector_all(".plotly-graph-div a", "all => all.map(link => link.href)")
    assert set(links) <= {"https://plotly.com/"}  # the logo, a plain link that only a config can hide


def test_no_figure_offers_to_upload_however_it_is_shown(opened, tmp_path):
    """A notebook draws a figure's JSON with the config that `show` adds, or with plotly's defaults."""
    xyz, foreign = np.random.default_rng(0).random((9, 3)), go.Figure(go.Scatter(y=[1, 2]))
    with patch("IPython.display.display") as display:
        show(foreign)
    shown = display.call_args.args[0]["application/vnd.plotly.v1+json"]
    ours = [side_by_side({"a": (xyz, None)}), animation({"a": (xyz, None)})]
    live = [Html(figure.to_html(include_plotlyjs=False, full_html=False, auto_play=False)) for figure in ours]
    live.append(Html(foreign.to_html(shown["config"], include_plotlyjs=False, full_html=False)))
    page = opened(write_page(tmp_path / "figures.html", "Figures", [foreign, *live]))
    page.wait_for_function("document.querySelectorAll('.modebar').length === 4")
    assert_no_upload(page)


def test_a_run_report_and_a_sweep_report_draw_their_scenes(cli, opened, tmp_path):
    sweep = tmp_path / "scenes.yaml"
    sweep.write_text(
        "{experiment: scene_segmentation, figure: scenes, axes: {seed: [0], method: [pct_prompt]}}", encoding="utf-8"
    )
    for seed, split in enumerate(["train", "test"]):  # few points, since a processor draws them slowly
        write_cloud(tmp_path / "rooms" / split / "room.ply", room(seed, density=0.02))
    settings = ["-p", "preset", "smoke", "-p", "baseline", "false", "-p", "data", tmp_path / "rooms"]
    done = cli("sweep", sweep, "--out", tmp_path / "runs", *settings)
    assert done.code == 0, done.err
    [run_report] = (tmp_path / "runs").glob("*/report.html")
    for report in (run_report, tmp_path / "runs/report.html"):
        panels = painted(page := opened(report))
        assert_no_upload(page)
        assert len(panels) == 2 and all(len(panel) > 500 for panel in panels), report


def test_a_view_page_hides_classes_in_every_colouring_and_finds_places(cli, opened, tmp_path):
    xyz = np.random.default_rng(0).uniform(0, [40, 40, 0.1], (4000, 3)).round(2) + [651_000, 6_861_000, 90]
    fields = {"label": np.where(xyz[:, 0] < 651_030, 6, 5), "confidence": np.linspace(0, 1, len(xyz))}
    write_cloud(tmp_path / "tile.ply", Cloud(xyz, fields))
    (tmp_path / "classes.json").write_text('{"</script><img src=x>": [6], "tree": [5]}', encoding="utf-8")
    arguments = ["--classes", tmp_path / "classes.json", "--units", "ft", "--out", tmp_path / "tile.html"]
    assert cli("view", tmp_path / "tile.ply", *arguments).code == 0
    page = opened(tmp_path / "tile.html")
    canvas = page.locator(".pp canvas")

    def coloured():
        page.evaluate("new Promise(requestAnimationFrame)")
        pixels = np.asarray(Image.open(io.BytesIO(canvas.screenshot(style=".pp-key { opacity: 0 }"))).convert("RGB"))
        return pixels[np.ptp(pixels, axis=2) > 20]

    expect(page.locator(".pp-ruler")).to_have_text(re.compile(r"\d m"), timeout=240_000)
    expect(page.locator(".pp-needle")).to_contain_text("N")
    everything = coloured()
    page.get_by_label("</script><img src=x>").uncheck()
    trees = coloured()
    page.get_by_title("Colour by").select_option("confidence")
    by_confidence = coloured()
    assert len(everything) > 3 * len(trees) > 3000 and len(by_confidence) == pytest.approx(len(trees), rel=0.1)
    assert np.abs(trees.mean(axis=0) - by_confidence.mean(axis=0)).max() > 15

    x, y, z = xyz[xyz[:, 0].argmax()]
    page.get_by_title("Coordinates").fill(f"tile_12.laz: x {x:.2f}  y {y:.2f}  z {z:.2f}  (code 5, confidence 0.41)")
    page.keyboard.press("Enter")
    canvas.click()  # in its middle
    *place, name = page.locator(".pp-readout").inner_text().split()
    assert (
        np.abs(np.array(place[1::2], float) - [x, y, z]).max() < 0.5 and name == "tree"
    )  # it, or a dot that covers it
    assert "Trust HTML" not in page.inner_text("body")


@pytest.mark.slow
def test_an_animation_plays(opened, tmp_path):
    xyz = np.random.default_rng(0).random((200, 3))
    frames = {f"{count} points": (xyz[:count], np.zeros(count, int)) for count in (10, 200)}
    page = opened(write_page(tmp_path / "film.html", "Film", [animation(frames, ["car"], size=5, milliseconds=0)]))
    [first] = painted(page)
    page.locator(".updatemenu-button", has_text="Play").click()
    page.wait_for_function("document.querySelector('.plotly-graph-div').layout.sliders[0].active === 1")
    [last] = painted(page)
    assert len(last) > 5 * len(first) > 0
