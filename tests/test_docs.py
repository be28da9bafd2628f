"""The manual's `sh`, `python` and `cpp` blocks run, in order. `console` blocks need other machines or installs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, blocks, python, unavailable

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture(autouse=True)
def examples(tmp_path):
    """The blocks run in an empty directory, except that they find the examples as they would in a checkout."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")


@pages_with("sh")
def test_commands(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", blocks(page, "sh")], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout or len(list(tmp_path.iterdir())) > 1


@pages_with("python")
def test_python(page, tmp_path):
    assert python(blocks(page, "python") + "\nprint(poses.shape[1:])", cwd=tmp_path).strip() == "(16, 3)"


@pages_with("cpp")
def test_cpp(page):
    if not shutil.which("c++"):
        unavailable("needs a C++ compiler")
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT / 'cpp/include'}", "-xc++", "-"]
    assert subprocess.run(command, input=blocks(page, "cpp"), text=True).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
