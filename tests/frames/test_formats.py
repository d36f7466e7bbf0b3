"""The declared headers in the manual are the ones that test_formats.c tries."""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.compiler
def test_the_manuals_declarations_are_tested():
    manual = (HERE.parents[1] / "docs/formats.md").read_text()
    source = re.sub(r'"\s*\\\n\s*"', "", (HERE / "test_formats.c").read_text())
    shown = re.findall(r"^custom,.*", manual, re.MULTILINE)
    assert len(shown) == 3
    assert [text for text in shown if f'"{text}"' not in source] == []
