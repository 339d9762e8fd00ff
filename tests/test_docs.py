"""Run the examples in the README and the manual. CONTRIBUTING.md describes the convention."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from oddbits.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(
    r"(?:^<!-- skip: (?P<skip_reason>[^\n]+) -->\n)?"
    r"^(?P<indent> *)```(?P<language>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$",
    re.DOTALL | re.MULTILINE,
)
RUNNABLE_LANGUAGES = {"python", "console"}
EXTENSION_GUIDE = ROOT / "docs/guides/extending.md"
DEFAULT_STEP_COUNT = 30
"""The training steps of an example that sets none. Other tests check the accuracy of networks."""


@dataclass(frozen=True)
class CodeBlock:
    page: Path
    line_number: int
    language: str
    code: str
    skip_reason: str | None


def read_code_blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        CodeBlock(
            page,
            text.count("\n", 0, match.start("code")),
            *match.group("language", "code", "skip_reason"),
        )
        for match in CODE_BLOCK.finditer(text)
    ]


def read_examples(page):
    return [
        block
        for block in read_code_blocks(page)
        if block.language in RUNNABLE_LANGUAGES and not block.skip_reason
    ]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def run_command(command):
    """Run a shell command, and assert the exit code in its `# exit code N` comment, or 0."""
    comment = re.search(r"# exit code (\d+)", command)
    program, *arguments = shlex.split(command, comments=True)
    if program == "oddbits" and not {"|", "<", ">", "&&", "||"} & set(arguments):
        exit_code = run(arguments)  # In-process, to import the libraries only once.
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        shell = ["bash", "-o", "pipefail", "-c", command]
        exit_code = subprocess.run(shell, env=os.environ | {"PATH": path}).returncode
    assert exit_code == (int(comment[1]) if comment else 0), command


def run_page(page, directory):
    """Run the examples of `page` in order, in `directory`, with one shared namespace."""
    namespace = {"__name__": "__main__"}
    with chdir(directory):
        for block in read_examples(page):
            if block.language == "python":
                # The padding makes tracebacks show the line numbers of the page.
                exec(compile("\n" * block.line_number + block.code, page, "exec"), namespace)
            else:
                for command in filter(None, block.code.replace("\\\n", "").splitlines()):
                    run_command(command)


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample_data")
    runpy.run_path(str(ROOT / "examples/sample_data.py"))["write_sample_data"](directory)
    (directory / "examples").symlink_to(ROOT / "examples")
    return directory


@pytest.fixture
def working_directory(sample_directory, tmp_path):
    return shutil.copytree(sample_directory, tmp_path / "data", symlinks=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_examples(page) and page != EXTENSION_GUIDE],
    ids=get_page_id,
)
def test_examples_run(page, working_directory, monkeypatch):
    monkeypatch.setattr("oddbits.nn.network.Network.get_step_count", lambda *_: DEFAULT_STEP_COUNT)
    run_page(page, working_directory)


def test_extension_guide_runs_and_its_additions_are_listed(working_directory):
    # A subprocess keeps the registered models and methods out of the other tests.
    command = [sys.executable, __file__, working_directory]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "two-sided" in json.loads(output)["models"]["pixels"]["methods"]


@pytest.mark.parametrize(
    "block",
    [block for page in PAGES for block in read_code_blocks(page) if block.skip_reason],
    ids=lambda block: f"{get_page_id(block.page)}:{block.line_number}",
)
def test_marked_example_is_skipped(block):
    pytest.skip(block.skip_reason)


def test_no_example_is_hidden_by_another_language_name():
    languages = {block.language for page in PAGES for block in read_code_blocks(page)}
    assert languages <= RUNNABLE_LANGUAGES | {"text", "json", "yaml"}


def test_scripts_named_in_the_pages_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in [*PAGES, ROOT / "CONTRIBUTING.md"])
    paths = set(re.findall(r"\b(?:benchmarks|docs|examples|tests)/[\w/]+\.py", text))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_site_resolve(name):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "```python\nassert False\n```",
        "```console\noddbits score missing.oddbits missing.csv\n```",
        "```console\noddbits list  # exit code 1\n```",
        "```console\nfalse | cat\n```",
    ],
)
def test_failing_example_is_detected(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(block)
    with pytest.raises(AssertionError):
        run_page(page, tmp_path)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        run_page(EXTENSION_GUIDE, sys.argv[1])
    run_command("oddbits list --json")
