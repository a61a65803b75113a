"""Finds the Python that runs the model, and the environment to start it in."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping

from qgis.core import QgsProcessingException, QgsSettings

from himec_qgis import bundle
from himec_qgis.i18n import tr
from himec_qgis.runtime.child_variables import build_child_variables
from himec_qgis.runtime.environment import installed

SETTING = "himec/python"
# `make install` leaves the path of the checkout's environment here.
CHECKOUT_PYTHON = bundle.PLUGIN / "python_path.txt"


def chosen_python() -> str:
    """Return the interpreter that the user named, or an empty string."""
    return os.environ.get("HIMEC_PYTHON") or QgsSettings().value(SETTING, "", str)


def uses_private_runtime() -> bool:
    return not chosen_python() and installed() is not None


def find_python() -> str:
    name, private = chosen_python(), installed()
    if not name and private:
        if not private.is_intact:
            raise _not_ready(tr("HIMEC's runtime has lost its Python, and needs a repair"))
        if not private.is_current:
            raise _not_ready(tr("This release of HIMEC needs other packages in its runtime"))
        return str(private.python)
    if not name and CHECKOUT_PYTHON.exists():
        name = CHECKOUT_PYTHON.read_text(encoding="utf-8")
    if not name:
        raise _not_ready(tr("HIMEC's runtime is not installed yet"))
    if not (path := shutil.which(name)):
        raise QgsProcessingException(tr("The runtime's Python {} does not exist.").format(name))
    return path


def _not_ready(cause: str) -> QgsProcessingException:
    remedy = tr("use the panel's Runtime tab, or the algorithm Set up runtime")
    return QgsProcessingException(f"{cause}; {remedy}.")


def child_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    # The plugin's own copy of the runtime always speaks the plugin's protocol.
    return build_child_variables(inherited, bundle.HOME)
