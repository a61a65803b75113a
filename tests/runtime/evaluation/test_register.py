import numpy as np
import pytest
import shapely

from model_runtime.evaluation.register import (
    DISTORTIONS,
    SimulatedRegister,
    count_outcomes,
    score_outcomes,
    simulate_register,
)


@pytest.fixture(scope="module")
def mask():
    """A mask with 100 buildings of 100 m2 and 100 sheds, above as much open ground."""
    plot = np.zeros((40, 40), np.uint8)
    plot[2:22, 2:22] = plot[30:36, 30:36] = 1
    return np.pad(np.tile(plot, (10, 10)), ((0, 400), (0, 0)))


def test_simulation_omits_only_large_buildings_and_invents_on_open_ground(mask):
    register = simulate_register(mask, 0.5, DISTORTIONS["exact"], "seed")
    real = np.concatenate([register.outlines[~register.is_invented], register.omitted])
    assert len(real) == 200
    assert len(register.omitted) == pytest.approx(20, abs=8)
    assert set(shapely.area(register.omitted)) == {100}
    assert shapely.distance(register.outlines[register.is_invented, None], real).min() > 2


def test_distortion_keeps_the_faults_of_its_seed(mask):
    exact = simulate_register(mask, 0.5, DISTORTIONS["exact"], "seed")
    shifted = simulate_register(mask, 0.5, DISTORTIONS["shifted_walls"], "seed")
    assert list(shifted.omitted) == list(exact.omitted)
    assert shifted.outlines[0].centroid.distance(exact.outlines[0].centroid) == pytest.approx(2)
    assert shifted.outlines[0].area == pytest.approx(81)


def test_scores_count_a_finding_of_the_wrong_type_as_wrong():
    boxes = np.array([shapely.box(x, 0, x + 10, 10) for x in range(0, 100, 20)])
    register = SimulatedRegister(boxes[:2], np.array([True, False]), boxes[2:4], boxes[:0])
    findings = np.array(["missing", "missing", "unregistered", "extended", "unregistered"])
    outcomes = count_outcomes(register, findings, boxes, np.array([0, 1, -1, 1, -1]))
    scores = {key: result.value for key, result in score_outcomes([outcomes], ["a"]).items()}
    assert scores == {
        "omitted_found": 50,
        "omitted_flagged": 100,
        "invented_found": 100,
        "additions_found": None,
        "right": 40,
    }
