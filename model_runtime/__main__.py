"""Runs the `himec` command as `python -m model_runtime`."""

import sys

from model_runtime.cli import main

sys.exit(main())
