"""Creates Processing parameters from the option schema, and reads their values."""

from __future__ import annotations

import re
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
    QgsProcessingParameters,
    QgsProcessingParameterString,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.schema import OPTIONS, OptionSchema


def list_options(*groups: str) -> list[OptionSchema]:
    """Return the options of `groups`, in declaration order."""
    return [option for option in OPTIONS.values() if option.group in groups]


def create_directory_parameter(name: str, label: str) -> QgsProcessingParameterFile:
    """Create an optional parameter for an existing directory."""
    behavior = QgsProcessingParameterFile.Behavior.Folder
    return QgsProcessingParameterFile(name, label, behavior, optional=True)


def create_option_parameter(option: OptionSchema) -> QgsProcessingParameterDefinition:
    """Create the parameter of `option`, with translated texts."""
    parameter = _create_typed_parameter(option, option.parameter, tr(option.label))
    parameter.setHelp(tr(option.help))
    return parameter


def _create_typed_parameter(option: OptionSchema, name: str, label: str) -> Any:
    is_optional = option.default is None
    if option.choices:
        labels = list(map(tr, option.choice_labels))
        default_index = option.choices.index(option.default)
        return QgsProcessingParameterEnum(name, label, labels, defaultValue=default_index)
    if option.value_type == "bool":
        return QgsProcessingParameterBoolean(name, label, option.default)
    if option.value_type == "directory":
        return create_directory_parameter(name, label)
    if option.value_type not in ("int", "float"):
        return QgsProcessingParameterString(name, label, option.default, optional=is_optional)
    types = QgsProcessingParameterNumber.Type
    number_type = types.Integer if option.value_type == "int" else types.Double
    parameter = QgsProcessingParameterNumber(name, label, number_type, option.default, is_optional)
    if option.minimum is not None:
        parameter.setMinimum(option.minimum)
    if option.maximum is not None:
        parameter.setMaximum(option.maximum)
    return parameter


def read_option(option: OptionSchema, parameters: Json, context: QgsProcessingContext) -> Any:
    """Return the runtime's value of `option`. An optional number that is 0 counts as unset.

    Raises:
        QgsProcessingException: A list of bands is malformed.
    """
    arguments = create_option_parameter(option), parameters, context
    if option.choices:
        return option.choices[QgsProcessingParameters.parameterAsEnum(*arguments)]
    read_value = {
        "bool": QgsProcessingParameters.parameterAsBoolean,
        "int": QgsProcessingParameters.parameterAsInt,
        "float": QgsProcessingParameters.parameterAsDouble,
        "directory": QgsProcessingParameters.parameterAsFile,
    }.get(option.value_type, QgsProcessingParameters.parameterAsString)
    value = read_value(*arguments)
    if option.value_type == "bands":
        value = _parse_bands(value.strip(), option.parameter)
    if option.default is None and not value:
        return None
    return value


def _parse_bands(text: str, parameter_name: str) -> list[int]:
    if text and not re.fullmatch(r"\d+([,; ]+\d+)*", text):
        message = tr("{} is '{}'; give the bands as numbers, such as 3,2,1.")
        raise QgsProcessingException(message.format(parameter_name, text))
    return list(map(int, re.findall(r"\d+", text)))
