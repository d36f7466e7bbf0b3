"""What can be checked of the manual by reading it: links, names, excerpts and commands."""

import re
import shlex

import pytest
from manual import BLOCKS, FENCE, FLAG, PAGES, PROGRAMS, ROOT, commands_of, flags_of, run

pytestmark = pytest.mark.compiler
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "x", prose(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    def is_broken(path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(page) if is_broken(*link)] == []


def test_the_readme_lists_every_page():
    index = prose(ROOT / "README.md").split("## Manual")[1]
    assert set(re.findall(r"\(docs/(\w+\.md)\)", index)) == {page.name for page in PAGES[1:]}


def test_the_calls_that_are_named_exist(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/gpudx").glob("*.*"))
    for page in [*PAGES, ROOT / "man/libgpudx.3"]:
        named = re.findall(r"\b(gpudx_[a-z_]+) ?\(\)|\bgpudx::(\w+)", page.read_text())
        names = {call or device_call for call, device_call in named}
        assert [name for name in names if not re.search(rf"\b{name}\b", headers)] == [], page


def test_no_code_goes_unchecked():
    tests = (ROOT / "tests/docs/test_examples.py").read_text()

    def is_checked(block):
        if "run" in block.marks:
            return f"def test_{block.marks['run']}(" in tests
        return "from" in block.marks or block.language in ("", "text", "ini", "sh")

    assert [str(block) for block in BLOCKS if not is_checked(block)] == []


@pytest.mark.parametrize("block", [block for block in BLOCKS if "from" in block.marks], ids=str)
def test_an_excerpt_matches_its_file(block):
    def unindented(text):
        return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())

    rest = unindented((ROOT / block.marks["from"]).read_text())
    for lines in unindented(block.text).split("\n...\n"):
        piece = "\n" + lines.strip("\n") + "\n"
        assert piece in rest
        rest = rest[rest.index(piece) + len(piece) - 1 :]


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.language == "sh"], ids=str)
def test_a_shell_block_names_what_exists(block):
    run("bash", "-n", input=block.text)
    for line in block.text.replace("\\\n", "").splitlines():
        words = [word for word in shlex.split(line, comments=True) if word != "sudo"]
        for word in words:
            assert not word.startswith(("scripts/", "tests/", "apps/")) or (ROOT / word).exists()
        if words and words[0] in PROGRAMS:
            program, *arguments = words[: words.index("|")] if "|" in words else words
            assert set(FLAG.findall(" ".join(arguments))) <= flags_of(program)
            assert not commands_of(program) or commands_of(program) & set(arguments)
