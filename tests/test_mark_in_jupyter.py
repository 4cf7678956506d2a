"""`penet-pct mark`, as a user meets it: real JupyterLab, in headless Chromium, on this machine alone."""

import io
import json
import os
import re
import subprocess
import sys
import time
from urllib.parse import urlparse

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_browser import CHROMIUM, FLAGS

from penet_pct import read_cloud, write_cloud
from penet_pct.data.cloud import Cloud

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
CORNER, PATIENCE = np.array([651_000, 6_861_000, 90]), 120_000


def garden():
    """A lawn 30 m wide, with a roof in the east and a tree in the west."""
    rng = np.random.default_rng(0)
    xyz, codes = rng.uniform([-15, -15, 0], [15, 15, 0.03], (8000, 3)), np.full(8000, 2)
    roof, tree = np.abs(xyz[:, :2] - [8, 0]).max(1) < 4, np.linalg.norm(xyz[:, :2] - [-8, 0], axis=1) < 4
    xyz[roof, 2] += 5
    xyz[tree, 2] += rng.uniform(4, 9, tree.sum())
    codes[roof], codes[tree] = 6, 64
    return Cloud(xyz + CORNER), codes


@pytest.fixture
def jupyter(tmp_path):
    """Runs `penet-pct mark` with a Jupyter configuration of its own, and opens the notebook that it names."""
    home, servers, outside = tmp_path / "jupyter", [], []
    home.mkdir()
    server = {"ip": "127.0.0.1", "port": 0, "allow_root": True, "open_browser": False}
    config = {"ServerApp": server, "LabApp": {"open_browser": False}, "LanguageServerManager": {"autodetect": False}}
    (home / "jupyter_server_config.json").write_text(json.dumps(config), encoding="utf-8")
    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 950})
        page.set_default_timeout(PATIENCE)
        page.route(lambda url: urlparse(url).hostname != "127.0.0.1", lambda route: outside.append(route.request.url))

        def launch(*arguments):
            command = [sys.executable, "-c", "from penet_pct.cli import main; main()", "mark", *map(str, arguments)]
            servers.append(subprocess.Popen(command, env=os.environ | dict.fromkeys(folders, str(home))))
            while not (
                found := re.search(r'href="([^"]+)"', "".join(p.read_text() for p in home.glob("jpserver-file-*")))
            ):
                assert servers[0].poll() is None
                time.sleep(0.1)
            page.goto(found[1])
            return page

        try:
            yield launch
        finally:
            browser.close()
            for each in servers:
                each.terminate()
                each.wait()
    assert not outside


def run_first_cell(page):
    page.get_by_text(re.compile(r"\| Idle")).wait_for()
    page.locator(".jp-CodeCell .cm-content").first.click()
    page.keyboard.press("Control+Enter")


def settled(page):
    expect(page.locator(".pp [role=status]")).to_contain_text("changed class", timeout=PATIENCE)


def test_a_scan_is_marked_reopened_and_saved(jupyter, tmp_path):
    (cloud, truth), stored = garden(), tmp_path / "garden.marks.json"
    write_cloud(tmp_path / "garden.laz", cloud)
    page = jupyter(tmp_path / "garden.laz", "--start", "none")
    run_first_cell(page)
    canvas, names = page.locator(".pp canvas"), {"ground": 2, "building": 6, "<img src=x> & co": 64}
    page.get_by_role("button", name="Top", exact=True).click()
    expect(page.locator(".pp-needle")).to_contain_text("N")
    expect(page.locator(".pp-ruler")).to_contain_text(" m")

    def click(east, north):
        """The scale bar says how many pixels a metre is."""
        page.wait_for_function("document.querySelector('.pp-needle').style.rotate === '0rad'")
        ruler, box = page.locator(".pp-ruler"), canvas.bounding_box()
        metre = ruler.bounding_box()["width"] / float(ruler.inner_text().removesuffix(" m"))
        canvas.click(position={"x": box["width"] / 2 + east * metre, "y": box["height"] / 2 - north * metre})
        settled(page)

    for name, place in zip(names, [(0, -8), (8, 0), (-8, 0)]):
        page.get_by_placeholder("New class").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator(".pp-class[aria-current=true]")).to_contain_text(name, timeout=PATIENCE)
        click(*place)
    click(0, 8)  # a slip: the lawn as the third class
    assert len(json.loads(stored.read_bytes())["marks"]) == 4
    page.keyboard.press("Control+z")
    expect(page.locator(".pp-pin")).to_have_count(3, timeout=PATIENCE)
    kept = json.loads(stored.read_bytes())
    rows = [np.abs(cloud.xyz - mark["xyz"]).sum(1).argmin() for mark in kept["marks"]]
    assert kept["classes"] == names and truth[rows].tolist() == [mark["code"] for mark in kept["marks"]] == [2, 6, 64]
    assert page.locator(".pp img").count() == 0

    canvas.evaluate("canvas => canvas.id = 'old'")
    run_first_cell(page)
    expect(page.locator(".pp:not(:has(#old)) .pp-pin")).to_have_count(3, timeout=PATIENCE)
    page.get_by_role("button", name="Save scan and model").click()
    expect(page.locator(".pp [role=status]")).to_contain_text("Saved garden_labelled.laz", timeout=PATIENCE)
    saved = read_cloud(tmp_path / "garden_labelled.laz").labels
    assert (saved == truth).mean() > 0.95 and (tmp_path / "garden_model/model.json").exists()
    expect(page.locator(".pp-class", has_text="building")).to_contain_text(f"{(saved == 6).mean():.1%}")
    red, _, blue = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"), int).T
    assert (red > blue + 100).sum() > 1000  # the roof, in the colour of buildings
