import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_field_reference_follows_the_schema():
    assert (
        subprocess.check_output([sys.executable, DOCS / "fields.py"], text=True)
        == (DOCS / "fields.md").read_text()
    )
