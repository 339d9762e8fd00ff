"""Regenerate the figures of the review tutorial by following it. Chromium must be on PATH.

python docs/figures/render_review.py
"""

import re
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, sync_playwright

FIGURE_DIRECTORY = Path(__file__).resolve().parent
ROOT = FIGURE_DIRECTORY.parents[1]
COMMAND = [sys.executable, "-m", "oddbits"]
WIDTH, TIMEOUT_MILLISECONDS = 1000, 300_000


def save_screenshot(page: Page, file_name: str, height: int) -> None:
    page.evaluate("scrollTo(0, 0); document.activeElement.blur()")
    image = Image.open(BytesIO(page.screenshot())).convert("RGB").crop((0, 0, WIDTH, height))
    image.save(FIGURE_DIRECTORY / file_name, optimize=True)


def review_flags(page: Page) -> None:
    page.get_by_role("button", name="weight: high").first.click()
    page.keyboard.press("r")
    page.wait_for_selector("[data-mark=r]")
    save_screenshot(page, "review-flags.png", height=560)
    page.keyboard.press("Shift+R")
    page.get_by_role("button", name="country: unseen").first.click()
    page.keyboard.press("Shift+F")
    page.get_by_role("button", name="Refit").click()
    page.wait_for_selector("#refit .done")
    page.evaluate("scrollTo(0, 0)")
    box = page.locator("#refit").bounding_box()
    save_screenshot(page, "review-refit.png", height=round(box["y"] + box["height"] + 12))


def main() -> None:
    runpy.run_path(str(ROOT / "examples/sample_data.py"))["write_sample_data"](Path())
    tutorial = (ROOT / "docs/review-tutorial.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)), {})
    fit, review, *later = (
        line.split() for line in re.findall(r"(?m)^oddbits (\w+ \S+\.\w+.*)", tutorial)
    )
    subprocess.run([*COMMAND, *fit], check=True)
    with (
        subprocess.Popen(
            [*COMMAND, *review, "--port=0"], stderr=subprocess.PIPE, text=True
        ) as server,
        sync_playwright() as playwright,
    ):
        try:
            url = next(line.split()[-1] for line in server.stderr if "http://" in line)
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": WIDTH, "height": 800})
            page.set_default_timeout(TIMEOUT_MILLISECONDS)
            page.goto(url)
            review_flags(page)
        finally:
            server.terminate()
    for arguments in later:
        subprocess.run([*COMMAND, *arguments], check=True)


if __name__ == "__main__":
    with TemporaryDirectory() as directory, chdir(directory):
        main()
