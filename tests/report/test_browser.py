"""Every report in a headless browser, at a mobile viewport width."""

import json
import os
import shutil
import subprocess

import pytest
from html_parsing import Document

from oddbits import report

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The reports have no scripts, so a host page measures them in frames.
MEASUREMENT_SCRIPT = """<script>onload = () => {
  const frames = [...document.querySelectorAll("iframe")];
  document.body.dataset.measurements = JSON.stringify(frames.map(frame => {
    const page = frame.contentDocument, headline = page.querySelector("h1");
    return {
      styled: frame.contentWindow.getComputedStyle(headline.parentNode).borderLeftWidth == "5px",
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      broken: [...page.images].filter(image => !image.naturalWidth).length,
      scripts: page.scripts.length,
      requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    };
  }));
}</script>"""


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
def test_reports_load_completely_and_fit_a_mobile_viewport(get_html, tmp_path):
    names = ["image", "table", "log", "dna", "diagnosis", "check", "drift", "audit", "comparison"]
    frames = (report.Page(get_html(name))._repr_html_() for name in names)
    body = "".join(frames).replace(" sandbox ", " ")
    host_page = tmp_path / "holder.html"
    host_page.write_text(
        f'<meta charset="utf-8">{MEASUREMENT_SCRIPT}<body style="width:340px">{body}', "utf-8"
    )
    flags = [*FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    process = subprocess.run([BROWSER, *flags, host_page.as_uri()], capture_output=True, check=True)
    measurements = json.loads(
        Document(process.stdout.decode()).find_elements("body")[0]["data-measurements"]
    )
    expected = {"styled": True, "overflow": 0, "broken": 0, "scripts": 0, "requests": 0}
    assert dict(zip(names, measurements, strict=True)) == dict.fromkeys(names, expected)
