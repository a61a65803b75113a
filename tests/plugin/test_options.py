from dataclasses import replace

import pytest
from qgis.core import QgsApplication, QgsProcessingContext

from himec_qgis.processing.algorithm import AlgorithmCall
from himec_qgis.processing.describe_changes import DescribeChanges
from himec_qgis.schema import OPTIONS

COMMON_PARAMETERS = "OUTPUT RESOLUTION MAX_TILES DEVICE MODEL OVERWRITE RESUME DISCARD_REVIEW"
CHANGE_PARAMETERS = (
    "BEFORE AFTER BEFORE_BANDS AFTER_BANDS SENSITIVITY WITH_FOOTPRINTS WAS_NOW ALIGN"
)


@pytest.mark.parametrize(
    ("algorithm_name", "parameter_names"),
    [
        ("describechanges", f"{CHANGE_PARAMETERS} EXTENT MASK"),
        ("describefolders", f"{CHANGE_PARAMETERS} MATCH"),
        ("describescenes", "INPUT INPUT_BANDS EXTENT MASK"),
    ],
)
def test_algorithm_keeps_released_parameters(algorithm_name, parameter_names):
    algorithm = QgsApplication.processingRegistry().algorithmById(f"himec:{algorithm_name}")
    names = {parameter.name() for parameter in algorithm.parameterDefinitions()}
    assert names >= set(f"{COMMON_PARAMETERS} {parameter_names}".split())


def test_new_schema_option_becomes_parameter_and_keyword(monkeypatch):
    option = replace(OPTIONS["sensitivity"], name="min_area", parameter="MIN_AREA", maximum=99)
    monkeypatch.setitem(OPTIONS, option.name, option)
    algorithm = DescribeChanges()
    algorithm.initAlgorithm()
    call = AlgorithmCall({"MIN_AREA": 2.5}, QgsProcessingContext(), None)
    assert algorithm.parameterDefinition("MIN_AREA").maximum() == 99
    assert call.read_options(*algorithm.option_groups)["min_area"] == 2.5


def test_read_options_returns_schema_defaults_for_unset_parameters():
    call = AlgorithmCall({}, QgsProcessingContext(), None)
    values = call.read_options(*(option.group for option in OPTIONS.values()))
    assert values == {name: option.default for name, option in OPTIONS.items()}


def test_worker_log_records_reach_message_log(processing):
    messages = []

    def append_message(message, tag, level):
        messages.append(message)

    QgsApplication.messageLog().messageReceived.connect(append_message)
    try:
        processing.run("himec:doctor", {})
    finally:
        QgsApplication.messageLog().messageReceived.disconnect(append_message)
    assert "INFO model_runtime.worker.tasks: Running DoctorJob" in messages
