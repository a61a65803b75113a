"""`python -m model_runtime.datasets.synthetic DIRECTORY` writes the synthetic pair."""

import sys
from pathlib import Path

from model_runtime.datasets.synthetic.scene import write_pair

write_pair(Path(sys.argv[1]))
