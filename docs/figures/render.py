"""Regenerate the figures of the README and the tutorial. Chromium must be on PATH.

    python docs/figures/render.py

`benchmarks/study.py` generates the `study-*.png` figures.
"""

import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

FIGURE_DIRECTORY = Path(__file__).resolve().parent
SCREENSHOT_WIDTH = 1000
BROWSER_COMMAND = [
    "chromium",
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    *["--no-sandbox"] * (os.geteuid() == 0),
]


def save_screenshot(page: Path, file_name: str, height: int) -> None:
    """Save the top `height` pixels of the HTML file `page` in the figure directory."""
    screenshot = page.with_suffix(".png")
    options = [
        # The viewport is shorter than the window, so request a taller window and crop.
        f"--window-size={SCREENSHOT_WIDTH},{2 * height}",
        f"--user-data-dir={page.parent / 'profile'}",
        f"--screenshot={screenshot}",
    ]
    subprocess.run([*BROWSER_COMMAND, *options, page.as_uri()], check=True)
    image = Image.open(screenshot).convert("RGB").crop((0, 0, SCREENSHOT_WIDTH, height))
    image.save(FIGURE_DIRECTORY / file_name, optimize=True)


def render_tutorial_figures() -> None:
    """Run the tutorial's Python examples in the current directory, and copy their figures."""
    tutorial = (FIGURE_DIRECTORY.parent / "tutorial.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)), {})
    for path in Path().glob("*.png"):
        Image.open(path).save(FIGURE_DIRECTORY / f"tutorial-{path.name}", optimize=True)
    save_screenshot(Path("patients.html").resolve(), "tutorial-report.png", height=900)


def main() -> None:
    with TemporaryDirectory() as directory, chdir(directory):
        render_tutorial_figures()
        page = Path("demo.html").resolve()
        subprocess.run([sys.executable, "-m", "oddbits", "demo", "--report", page], check=True)
        save_screenshot(page, "report.png", height=990)


if __name__ == "__main__":
    main()
