import base64
import hashlib
import html.parser
import json
import os
import shutil
import subprocess

import pytest
from PIL import Image

from debias_vae.demo import run
from debias_vae.jobs.scoring import score_to_file
from debias_vae.report import collector
from tests.support.images import write_pngs

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")
MARKUP_NAME = "<img src=x onerror=alert(1)>{{7*7}}&\"'"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(text)

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def render_page(detector, images, directory, **options):
    score_to_file(detector, images, directory / "out.csv", directory / "report.html", **options)
    return (directory / "report.html").read_text()


# Runs in the page: sorts, filters, enlarges and switches the overlay off, and records the results.
DRIVER = """
const rows = () => [...document.querySelectorAll("tbody tr")].filter((row) => !row.hidden);
const observed = {}, first = () => rows()[0].cells[0].textContent;
const heading = document.querySelector("th");
heading.click(); observed.up = first(); heading.click(); observed.down = first();
const filter = document.getElementById("filter");
filter.value = "EMPTY"; filter.dispatchEvent(new Event("input")); observed.filtered = rows().length;
const photo = document.querySelector(".gallery .photo");
photo.click();
observed.zoom = document.querySelector("dialog .photo").clientWidth / photo.clientWidth;
const getOverlayDisplay = () => getComputedStyle(document.querySelector("dialog .overlay")).display;
observed.overlay = [getOverlayDisplay()];
document.querySelector("dialog input").click(); observed.overlay.push(getOverlayDisplay());
document.body.dataset.observed = JSON.stringify(observed);
"""


def inject_driver(page):
    digest = base64.b64encode(hashlib.sha256(DRIVER.encode()).digest()).decode()
    allowed = page.replace("script-src", f"script-src 'sha256-{digest}'", 1)
    return allowed.replace("</body>", f"<script>{DRIVER}</script></body>")


def test_report_is_interactive_in_a_browser(detector, images, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    paths = write_pngs(tmp_path / "images", [*images["fashion_test"][:40], 0 * images["mnist"][0]])
    paths[-1].rename(paths[-1].with_name(f"a{MARKUP_NAME}.png"))
    paths[0].with_name(f"z{MARKUP_NAME}.png").write_bytes(b"")
    (tmp_path / "driven.html").write_text(
        inject_driver(render_page(detector, tmp_path / "images", tmp_path))
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=1200,1600"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [f"--{flag}" for flag in flags.split()]
    arguments += [f"--user-data-dir={tmp_path}/profile", "--host-resolver-rules=MAP * ~NOTFOUND"]
    arguments.append((tmp_path / "driven.html").as_uri())
    process = subprocess.run([browser, *arguments], capture_output=True, text=True, timeout=120)
    page = Page(process.stdout)
    assert "Flagged: much darker than usual" in page.text
    assert all(
        attributes["src"].startswith("data:image/") for tag, attributes in page.tags if tag == "img"
    )
    observed = json.loads(dict(page.tags)["body"]["data-observed"])
    assert observed["down"] == f"z{MARKUP_NAME}.png" != observed["up"]
    assert (observed["filtered"], observed["overlay"]) == (1, ["block", "none"])
    assert observed["zoom"] > 2


def test_report_states_its_truncation(detector, images, tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "MAX_TABLE_ROWS", 150)
    few, many = (
        render_page(detector, 255 - images["fashion_train"][:n], tmp_path) for n in (160, 1000)
    )
    assert len(many) < 1.2 * len(few) < 1_500_000
    assert "The 100 most anomalous of 1,000 are shown" in many
    assert "The other 850 are in the output file" in many


def test_nothing_flagged_and_nothing_readable(detector, images, tmp_path):
    best = images["fashion_test"][detector.score(images["fashion_test"][:64]).score.argmax()]
    assert "Nothing is flagged" in render_page(detector, best, tmp_path, fdr=0.1)
    assert "does not exist" in render_page(detector, ["gone.png"], tmp_path)


def test_demo_writes_its_outputs(tmp_path):
    lines = run.run_demo(tmp_path, steps=100).splitlines()
    before, after = (float(line.split()[-1]) for line in lines[1:3])
    assert before < 60 and after > 80
    assert Image.open(tmp_path / "histograms.png").width > 1000
    assert " digits" in (tmp_path / "report.html").read_text()
