# QGIS 4 keeps QAction where Qt 5 had it.
from PyQt6.QtGui import QAction as QAction
from PyQt6.QtWidgets import *
