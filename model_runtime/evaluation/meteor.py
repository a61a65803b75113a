"""METEOR, which pycocoevalcap computes in a Java process."""

import subprocess  # nosec B404
from collections.abc import Sequence
from shutil import which

from pycocoevalcap.meteor.meteor import Meteor

from model_runtime.core.errors import MissingDependencyError
from model_runtime.evaluation.base import References
from model_runtime.evaluation.metrics import DECIMALS, MetricResult
from model_runtime.text.normalization import normalize_caption


def compute_meteor(references: References, captions: Sequence[str]) -> MetricResult:
    """Return the corpus METEOR times 100, without an interval. Its value is None without Java.

    Raises:
        MissingDependencyError: Java is installed, but cannot run the scorer.
    """
    if not _has_java():
        return MetricResult("METEOR (needs Java)", None)
    scorer = Meteor()
    hypotheses = {row: [normalize_caption(caption)] for row, caption in enumerate(captions)}
    try:
        score, _ = scorer.compute_score(dict(enumerate(references)), hypotheses)
    except (OSError, ValueError) as error:
        # `Meteor.__del__` acquires this lock, and would deadlock.
        scorer.lock.release()
        raise MissingDependencyError(
            f"METEOR's Java process failed ({error}). It needs 2 GB of memory."
        ) from error
    return MetricResult("METEOR", round(100 * score, DECIMALS))


def _has_java() -> bool:
    # macOS has a `java` stub that only offers to install Java, so the program must be run.
    java = which("java")
    return bool(java and not subprocess.run([java, "-version"], capture_output=True).returncode)  # nosec B603
