"""Turns the measurements of buildings into findings and confidences."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from model_runtime.core.records import Finding
from model_runtime.core.resources import RESOURCES
from model_runtime.pipeline.register.residual import CANDIDATE_FEATURES, Candidate
from model_runtime.pipeline.register.support import SUPPORT_FEATURES, Support

RULE_PATH = RESOURCES / "register" / "decision_rule.json"

MIN_VISIBLE_FRACTION = 0.5
"""A building of which less is visible is not judged."""
MIN_MISSING_VISIBLE_FRACTION = 0.9
MIN_MISSING_AREA_M2 = 35
"""The model overlooks too many smaller buildings for their absence to be evidence. Such a building
stays confirmed, with a low confidence."""


@dataclass(frozen=True)
class LogisticModel:
    """A logistic regression, with a weight for each feature by its name."""

    bias: float
    weights: dict[str, float]

    def predict(self, features: NDArray[np.float64], names: tuple[str, ...]) -> NDArray[np.float64]:
        """Return the probability (...) of `features` (..., F), whose columns are `names`."""
        return np.asarray(expit(features @ [self.weights[name] for name in names] + self.bias))


@dataclass(frozen=True)
class DecisionRule:
    """A finding is reported where its confidence is at least `min_confidence`.

    Attributes:
        missing: The confidence that a registered building is gone.
        added: The confidence that a `Candidate` is a building or an extension.
    """

    missing: LogisticModel
    added: LogisticModel
    min_confidence: float = 0.5

    @classmethod
    def load(cls) -> Self:
        """Return the bundled rule, which `python -m benchmarks.register --fit` writes."""
        return msgspec.json.decode(RULE_PATH.read_bytes(), type=cls)

    def judge_registered(self, support: Support) -> tuple[NDArray[np.str_], NDArray[np.float64]]:
        """Return each building's `Finding` (N,), and its confidence (N,): NaN if not visible."""
        p_missing = self.missing.predict(support.features, SUPPORT_FEATURES)
        is_absent = p_missing >= self.min_confidence
        visible_fractions = support.visible_fractions
        is_hidden = visible_fractions < np.where(
            is_absent, MIN_MISSING_VISIBLE_FRACTION, MIN_VISIBLE_FRACTION
        )
        conditions = [is_hidden, is_absent & can_be_missing(support)]
        findings = np.select(conditions, [Finding.NOT_VISIBLE, Finding.MISSING], Finding.CONFIRMED)
        return findings, np.select(conditions, [np.nan, p_missing], 1 - p_missing)

    def score_candidate(self, candidate: Candidate) -> float:
        """Return the confidence that `candidate` is a building or an extension."""
        return float(self.added.predict(candidate.features, CANDIDATE_FEATURES))


def can_be_missing(support: Support) -> NDArray[np.bool_]:
    """Return whether each building (N,) is visible and large enough to be reported as missing."""
    is_visible = support.visible_fractions >= MIN_MISSING_VISIBLE_FRACTION
    return is_visible & (support.areas_m2 >= MIN_MISSING_AREA_M2)
