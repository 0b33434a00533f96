"""Every Python block of the manual runs, and fails where it says that it does.

A page's blocks share one namespace. A comment directly under a statement, such as
``# ValueError: Some words ... more words``, says what that statement raises or warns.
Any other error or warning fails the page.
"""

import ast
import builtins
import re
import shutil
import warnings
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import sklearn_acl

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *DOCS]

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PYTHON_FENCE = re.compile(r"(```|~~~) *py", re.IGNORECASE)
FAILURE = re.compile(r"# (\w+(?:Error|Warning)): (.*)")


def read(path):
    return path.read_text(encoding="utf-8")


def statements(text):
    """Yield each statement, numbered as in the page, and the comment under it."""
    lines = text.splitlines()
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))
        for node in ast.parse(padding + block[1]).body:
            below = takewhile(lambda s: s.startswith("# "), lines[node.end_lineno :])
            yield node, " ".join(below).replace(" # ", " ")


@contextmanager
def warns_only(category, pattern):
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", pattern, category)
        yield
    assert caught, f"No {category.__name__} matched {pattern!r}."


def expectation(comment):
    if not (failure := FAILURE.fullmatch(comment)):
        return nullcontext()
    kind = getattr(builtins, failure[1])
    pattern = "(?s)" + ".*".join(re.escape(s.strip()) for s in failure[2].split("..."))
    if issubclass(kind, Warning):
        return warns_only(kind, pattern)
    return pytest.raises(kind, match=pattern)


def run(text, filename="<page>"):
    assert len(BLOCK.findall(text)) == len(PYTHON_FENCE.findall(text)), (
        "A Python block would be skipped: open it with an unindented ```python."
    )
    namespace = {"__name__": "__main__"}
    for node, comment in statements(text):
        with expectation(comment):
            exec(compile(ast.Module([node], []), filename, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    try:
        run(read(page), str(page))
    finally:
        plt.close("all")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("int('1')\n# ValueError: invalid", pytest.fail.Exception),
        ("int('x')\n# ValueError: invalid ... float", AssertionError),
        ("int('1')\n# UserWarning: careful", AssertionError),
        ("import warnings\nwarnings.warn('no')\n# UserWarning: careful", UserWarning),
        ("import warnings\nwarnings.warn('careful')", UserWarning),
        ("pass\n```\n```py\npass", AssertionError),
    ],
)
def test_a_page_that_misleads_is_caught(code, error):
    with pytest.raises(error):
        run(f"```python\n{code}\n```\n")


def test_the_api_page_has_every_public_name():
    public = {
        f"{module.__name__}.{name}"
        for module in (sklearn_acl, sklearn_acl.theory)
        for name in module.__all__
    }
    listed = re.findall(r"^::: (\S+)", read(ROOT / "docs/api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(public)


def test_the_readme_and_the_index_lead_to_every_page():
    readme, index = read(ROOT / "README.md"), read(ROOT / "docs/index.md")
    for name in {page.name for page in DOCS} - {"index.md"}:
        assert f"](docs/{name})" in readme
        assert f"]({name})" in index


def test_the_manual_stays_short():
    assert len(DOCS) <= 15


def test_the_readmes_table_is_that_of_the_benchmarks():
    table = re.search(r"^\| Setting .*?\n\n", read(PAGES[0]), re.MULTILINE | re.DOTALL)
    assert table[0] in read(ROOT / "docs/benchmarks.md")


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_lead_somewhere(name):
    """`make docs` checks those of the other pages."""
    for path, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", read(ROOT / name)):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(ROOT / path), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in headings]
