"""The page that starts a run and shows its progress."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProject, QgsRasterLayer, QgsVectorLayer
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QProgressBar, QPushButton, QWidget

from himec_qgis import bundle
from himec_qgis.gui.describe_form import (
    NEW_DATE_MODE,
    PAIR_MODE,
    SCENE_MODE,
    SERIES_MODE,
    DescribeForm,
)
from himec_qgis.gui.last_region import load_last_region, save_last_region
from himec_qgis.gui.preview import Preview
from himec_qgis.gui.progress_estimator import ProgressEstimator
from himec_qgis.gui.region_picker import OVERLAP
from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import (
    confirm_action,
    create_column,
    create_label,
    create_row,
    zoom_to_extent,
)
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers import results
from himec_qgis.layers.live import LiveTiles
from himec_qgis.layers.result_metadata import is_reviewable, read_run_metadata
from himec_qgis.layers.sources import get_source_path
from himec_qgis.processing.add_date import AddDate
from himec_qgis.processing.describe_changes import DescribeChanges
from himec_qgis.processing.describe_scenes import DescribeScenes
from himec_qgis.processing.describe_series import DescribeSeries
from himec_qgis.processing.runtime_setup import GenerateSample
from himec_qgis.runtime.messages import Event

# The errors that DISCARD_REVIEW overrides.
DISCARDABLE_ERROR_CODES = ("reviewed_output", "added_fields")
ALGORITHMS = {
    PAIR_MODE: DescribeChanges,
    SCENE_MODE: DescribeScenes,
    SERIES_MODE: DescribeSeries,
    NEW_DATE_MODE: AddDate,
}


class DescribePage(QWidget):
    """Runs the describe algorithms with the form's parameters, and adds their results."""

    result_added = pyqtSignal(QgsVectorLayer)
    review_requested = pyqtSignal()
    revisions_requested = pyqtSignal()
    """Follows `review_requested` after a date was added."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self._canvas = canvas
        self.form = DescribeForm(canvas)
        self.preview = Preview(self.form, canvas)
        self.sample_button = QPushButton(tr("Load sample"))
        self.sample_button.setToolTip(tr("Open a small drawn pair to try HIMEC on."))
        self.run_button = QPushButton(bundle.load_icon(), "")
        self.cancel_button = QPushButton(tr("Cancel"))
        self.resume_button = QPushButton(tr("Resume"))
        self.review_button = QPushButton(tr("Review the result"))
        self.progress, self.status = QProgressBar(), create_label()
        self.licence = create_label(is_small=True)
        create_column(
            self,
            *(self.form, self.preview),
            create_row(self.sample_button, None, self.cancel_button, self.run_button),
            *(self.progress, self.status, create_row(self.resume_button, self.review_button, None)),
            *(None, self.licence),
        )
        self._runner, self._sample_runner = TaskRunner(self), TaskRunner(self, hidden=True)
        self._parameters: Json = {}
        self._live: LiveTiles | None = None
        self._error_code: str | None = None
        self._has_tiles = False
        self._show_running(False)
        self._update_model_labels()
        self._connect_signals()

    def _connect_signals(self) -> None:
        self.form.model.changed.connect(self._update_model_labels)
        self.form.mode.currentIndexChanged.connect(self._update_model_labels)
        self.sample_button.clicked.connect(self._load_sample)
        self.run_button.clicked.connect(self._start_new_run)
        self.cancel_button.clicked.connect(self._runner.cancel)
        self.resume_button.clicked.connect(self._resume_run)
        self.review_button.clicked.connect(self._request_review)
        self._runner.connect_progress(self.progress, self.status)
        self._runner.event_received.connect(self._handle_event)
        self._runner.succeeded.connect(self._show_result)
        self._runner.failed.connect(self._show_failure)
        self._sample_runner.succeeded.connect(self._show_sample)
        self._sample_runner.failed.connect(self.status.setText)
        QgsProject.instance().cleared.connect(self._handle_project_cleared)
        QgsProject.instance().readProject.connect(self.form.restore_rasters)

    def shut_down(self) -> None:
        """Cancel running tasks, and disconnect from the project."""
        QgsProject.instance().cleared.disconnect(self._handle_project_cleared)
        QgsProject.instance().readProject.disconnect(self.form.restore_rasters)
        self.preview.shut_down()
        self.form.shut_down()
        self._sample_runner.cancel_and_wait()
        self._runner.cancel_and_wait()
        self._remove_live_tiles()

    def _update_model_labels(self) -> None:
        labels = {
            PAIR_MODE: tr("Describe cha&nges"),
            SCENE_MODE: tr("Describe sce&nes"),
            SERIES_MODE: tr("Describe cha&nges over time"),
            NEW_DATE_MODE: tr("Add a dat&e"),
        }
        mode = self.form.mode.currentIndex()
        self.run_button.setText(labels[mode])
        self.sample_button.setVisible(mode in (PAIR_MODE, SCENE_MODE))
        self.licence.setText(tr("Model licence: {}").format(self.form.model.selected.licence))

    def _handle_project_cleared(self) -> None:
        # A running job's result must not be added to the next project.
        self._parameters, self._live = {}, None
        self._runner.cancel()
        self.form.region.clear_drawing()
        self._show_running(self._runner.is_running)
        self.status.clear()

    def _request_review(self) -> None:
        self.review_requested.emit()
        if self._mode == NEW_DATE_MODE:
            self.revisions_requested.emit()

    def _load_sample(self) -> None:
        if not self._sample_runner.is_running:
            self._sample_runner.start(GenerateSample(), {})

    def _show_sample(self, sample: Json) -> None:
        project, names = QgsProject.instance(), (tr("Sample, before"), tr("Sample, after"))
        for picker, path, name in zip((self.form.before, self.form.after), sample["paths"], names):
            layer = next(
                (
                    candidate
                    for candidate in project.mapLayers().values()
                    if candidate.source() == path
                ),
                None,
            )
            if layer is None:
                results.add_layer_on_top(layer := QgsRasterLayer(path, name))
            picker.setLayer(layer)
        self.form.image.setLayer(layer)
        self.form.region.mode.setCurrentIndex(OVERLAP)
        zoom_to_extent(self._canvas, layer, layer.extent().scaled(1.05))
        self.status.setText(tr("The sample is drawn, and says nothing of quality on real imagery."))

    def _start_new_run(self) -> None:
        if error := self.form.get_input_error():
            self.status.setText(error)
            return
        self.form.save_settings()
        self._parameters, self._kind = self.form.get_parameters(), self.form.kind
        self._mode = self.form.mode.currentIndex()
        if self._mode == NEW_DATE_MODE:
            self._start_algorithm()
        else:
            self._start_run({})

    def _resume_run(self) -> None:
        region = load_last_region(self._parameters["OUTPUT"])
        self._start_run(region | {"RESUME": True, "OVERWRITE": False})

    def _start_run(self, overrides: Json) -> None:
        self._parameters, self._error_code, self._has_tiles = (
            self._parameters | overrides,
            None,
            False,
        )
        # The run will add to, replace or remove these files, which must not be open meanwhile.
        results.remove_from_project(self._get_partial_path())
        if self._parameters.get("RESUME"):
            results.remove_from_project(self._parameters["OUTPUT"])
        self._start_algorithm()

    def _start_algorithm(self) -> None:
        self.status.setText(tr("Starting…"))
        self._show_running(True)
        self._runner.start(ALGORITHMS[self._mode](), self._parameters)

    def _get_partial_path(self) -> str:
        return f"{self._parameters['OUTPUT']}.partial.gpkg"

    def _handle_event(self, event: Event) -> None:
        if event["event"] == "started" and self._parameters:
            self._estimator = ProgressEstimator(event["tile_count"], event["device"])
            self._live = LiveTiles(self._canvas, event["crs"], self._kind)
        elif event["event"] == "progress" and self._live:
            if not self._has_tiles:
                self._handle_first_tiles()
            self._live.add(event["new_tiles"])
            self.status.setText(self._estimator.update(event["done_count"]))
        elif event["event"] == "error":
            self._error_code = event["code"]

    def _handle_first_tiles(self) -> None:
        """Save the region: the first tiles show that the runtime accepted the output."""
        self._has_tiles, output = True, self._parameters["OUTPUT"]
        save_last_region(self._parameters)
        if Path(output).suffix.lower() != ".gpkg":
            # Windows cannot replace a file that is open.
            results.remove_from_project(output)

    def _show_running(self, running: bool) -> None:
        self.form.setEnabled(not running)
        self.preview.stop()
        for button in (self.run_button, self.sample_button):
            button.setEnabled(not running)
        self.cancel_button.setVisible(running)
        self.progress.setVisible(running)
        self.progress.setValue(0)
        self.resume_button.hide()
        self.review_button.hide()

    def _remove_live_tiles(self) -> None:
        if self._live:
            self._live.remove()
        self._live = None

    def _show_result(self, outputs: Json) -> None:
        self._remove_live_tiles()
        self._show_running(False)
        if not self._parameters:
            return
        if self._mode == NEW_DATE_MODE:
            self._show_update(outputs)
            return
        self._add_result(outputs["OUTPUT"], outputs.get("FOOTPRINTS"))
        lines = [
            tr("Changed tiles: {CHANGED} of {TILES}.")
            if "CHANGED" in outputs
            else tr("Tiles: {TILES}.")
        ]
        for output_name, line in (
            ("FOOTPRINTS", tr("Buildings: {APPEARED} built, {REMOVED} removed.")),
            ("UNSURE", tr("Unsure, and so without a caption: {UNSURE}.")),
            ("OBSCURED", tr("Obscured by cloud or smoke: {OBSCURED}.")),
            ("MISALIGNED", tr("Misaligned, and so not described: {MISALIGNED}.")),
            ("NO_DATA", tr("Without data: {NO_DATA}.")),
            ("UNREADABLE", tr("Unreadable: {UNREADABLE}.")),
        ):
            if outputs.get(output_name):
                lines.append(line)
        lines = [line.format_map(outputs) for line in lines]
        lines += outputs.get("INTERVALS", "").splitlines()
        if outputs.get("ALIGNMENT", "") not in self.preview.text.text():
            lines.append(outputs["ALIGNMENT"])
        lines.append(tr("Saved to {}").format(get_source_path(outputs["OUTPUT"])))
        self.status.setText("\n".join(lines))

    def _show_update(self, outputs: Json) -> None:
        self.status.setText(outputs["SUMMARY"])
        if (layer := QgsProject.instance().mapLayer(self._parameters["RESULT"])) is not None:
            self.review_button.show()
            self.result_added.emit(layer)

    def _show_failure(self, message: str) -> None:
        self._remove_live_tiles()
        self._show_running(False)
        self.status.setText(message)
        if not self._parameters or self._mode == NEW_DATE_MODE:
            return
        if self._error_code in DISCARDABLE_ERROR_CODES:
            question = tr(
                "The earlier results have a review or added fields. Replace them, and lose those?"
            )
            message = tr("The earlier results are kept.")
            self.status.setText(message)
            if confirm_action(self, question, tr("Discard the review")):
                # A review made during the run stops it only at its end, with all tiles done.
                self._start_run(
                    {
                        "DISCARD_REVIEW": True,
                        "RESUME": self._has_tiles or self._parameters.get("RESUME", False),
                    }
                )
                return
        for path in (self._get_partial_path(), self._parameters["OUTPUT"]):
            if (run := read_run_metadata(path)) and (
                not run["complete"] or path == self._get_partial_path()
            ):
                footprints = run["job"]["footprints"] and results.get_result_source(
                    path, results.FOOTPRINTS
                )
                self._add_result(results.get_result_source(path, results.TILES), footprints)
                partial_note = tr("The finished tiles are kept in {}.").format(Path(path).name)
                self.status.setText(f"{message}\n{partial_note}")
                self.resume_button.setVisible(self._can_resume(run))
                return

    def _can_resume(self, run: Json) -> bool:
        """Return whether `run` is of the current kind, and resuming it has not just failed."""
        has_failed_at_once = not (self._has_tiles or self._runner.was_cancelled)
        was_refused = self._parameters.get("RESUME") and has_failed_at_once
        stored_mode = SCENE_MODE if "image" in run["job"] else PAIR_MODE
        return not was_refused and self._mode == (SERIES_MODE if run.get("dates") else stored_mode)

    def _add_result(self, tiles: str, footprints: str | None) -> None:
        layer = results.add_to_project(tiles, footprints)
        self.review_button.setVisible(is_reviewable(layer))
        self.result_added.emit(layer)
