"""Runs the Processing algorithm in headless QGIS, and saves a project and an image."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
    QgsReferencedRectangle,
)

from himec_qgis import classFactory, models
from himec_qgis.layers.results import add_to_project
from tools.demo_image import draw_demo_image

MAX_PRINTED_CAPTIONS = 12
SYNTHETIC_NOTE = "The pair is synthetic, and proves nothing about caption quality."


def run_demo(before_path: Path, after_path: Path, output_directory: Path, note: str) -> None:
    """Describe the pair, and write the result, a project and an image captioned with `note`."""
    project = QgsProject.instance()
    before, after = (QgsRasterLayer(str(path), path.stem) for path in (before_path, after_path))
    for layer in (before, after):
        if not layer.isValid():
            raise QgsProcessingException(f"{layer.source()} is missing, or is not a raster.")
        # NAIP tags its infrared band as alpha, which would make the image translucent.
        layer.renderer().setAlphaBand(-1)
        project.addMapLayer(layer, addToLegend=False)
        project.layerTreeRoot().insertLayer(0, layer)
    context = QgsProcessingContext()
    context.setProject(project)
    output_directory.mkdir(parents=True, exist_ok=True)
    output = output_directory / "changes.gpkg"
    parameters = {"BEFORE": before, "AFTER": after, "OVERWRITE": True, "OUTPUT": str(output)}
    algorithm = QgsApplication.processingRegistry().algorithmById("himec:describechanges")
    results, _ = algorithm.run(parameters, context, QgsProcessingFeedback(), {}, False)

    tiles = add_to_project(results["OUTPUT"], results["FOOTPRINTS"])
    project.setCrs(tiles.crs())
    project.viewSettings().setDefaultViewExtent(QgsReferencedRectangle(tiles.extent(), tiles.crs()))
    project.write(str(output_directory / "changes.qgz"))
    footprints = project.layerTreeRoot().layerOrder()[1]
    draw_demo_image(before, after, tiles, footprints, note).save(
        str(output_directory / "changes.png")
    )

    print(f"\n{results['CHANGED']} of {results['TILES']} tiles changed. {note}".rstrip())
    changed_first = sorted(tiles.getFeatures(), key=lambda tile: not tile["changed"])
    for tile in changed_first[:MAX_PRINTED_CAPTIONS]:
        print(f"  row {tile['row']}, col {tile['col']}: {tile['caption'] or tile['status']}")
    print(f"Model licence: {models.get_bundled_model(models.CHANGE).licence}")
    print(f"Wrote changes.gpkg, changes.qgz and changes.png in {output_directory}")


def main() -> int:
    """Run the demo in a temporary QGIS profile, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("before", "after", "output_directory"):
        parser.add_argument(name, type=lambda text: Path(text).expanduser().resolve())
    parser.add_argument("--synthetic", action="store_true")
    options = parser.parse_args()
    note = SYNTHETIC_NOTE if options.synthetic else ""
    with tempfile.TemporaryDirectory() as profile:
        application = QgsApplication([], True, profile)
        application.initQgis()
        plugin = classFactory(None)
        plugin.initProcessing()
        try:
            run_demo(options.before, options.after, options.output_directory, note)
        except QgsProcessingException as error:
            print(str(error).strip().splitlines()[-1], file=sys.stderr)
            return 1
        finally:
            plugin.unload()
            application.exitQgis()
    return 0


if __name__ == "__main__":
    sys.exit(main())
