"""From QGIS layers to job inputs, and from results to styled layers."""
