"""`python -m tools.screenshot` takes the README's screenshot: the review of the sample."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from tools.desktop import run_in_desktop

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(
            run_in_desktop(Path(__file__).with_name("screenshot_script.py"), HIMEC_SCRATCH=scratch)
        )
