"""Writes a network as a model directory, whose files appear only when all are complete."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from model_runtime.core.atomic import create_staging_directory, stage_files
from model_runtime.core.manifest import MANIFEST, Manifest
from model_runtime.core.model_directory import (
    MODEL_FILES,
    ModelDirectory,
    check_model_output,
    compute_sha256,
)
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.networks.factory import Network
from model_runtime.training.export.onnx_graphs import VisionInputs, export_graphs
from model_runtime.training.export.shared_weights import write_shared_weights


@contextmanager
def stage_model(output_directory: Path, *, overwrite: bool) -> Iterator[Path]:
    """Lock `output_directory` and yield a temporary directory in which to write a model.

    Unless the block raises, the model's files then replace those in `output_directory`. Other
    files in the temporary directory, such as checkpoints, are discarded.

    Raises:
        OutputExistsError: `output_directory` holds a model, and `overwrite` is false.
    """
    check_model_output(output_directory, overwrite=overwrite)
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # A new subdirectory, because a killed run may have left checkpoints in the lock directory.
    with (
        lock_output_directory(output_directory) as lock_directory,
        create_staging_directory(lock_directory) as directory,
    ):
        yield directory
        # The output may be on another disk, so all files are copied there before any is renamed.
        file_names = [*_list_model_files(directory), MANIFEST]
        with stage_files(output_directory, file_names) as staging_directory:
            for file_name in file_names:
                shutil.copyfile(directory / file_name, staging_directory / file_name)
        for file_name in set(MODEL_FILES).difference(file_names):
            (output_directory / file_name).unlink(missing_ok=True)


def write_model(
    network: Network,
    manifest: Manifest,
    calibration_inputs: Sequence[VisionInputs],
    directory: Path,
) -> ModelDirectory:
    """Write the weights, the ONNX graphs and the manifest with their checksums.

    Args:
        network: It is moved to the CPU, and its weights are rounded to float16 precision.
        manifest: The manifest, without checksums. Its `gate_margin` is reset, so that a gate stays
            off until it has been calibrated for these weights.
        calibration_inputs: Typical inputs of the vision graph, which set its int8 ranges.
        directory: An existing directory.
    """
    # The graphs are exported from the rounded weights, so that they can share the stored ones.
    state = network.cpu().eval().half().state_dict()
    weights = {name: tensor.contiguous().numpy() for name, tensor in state.items()}
    write_shared_weights(weights, export_graphs(network.float(), calibration_inputs), directory)
    file_names = _list_model_files(directory)
    checksums = {name: compute_sha256((directory / name).read_bytes()) for name in file_names}
    replace(manifest, sha256=checksums, repacked_from=None, gate_margin=None).write(directory)
    return ModelDirectory(directory, manifest.kind)


def _list_model_files(directory: Path) -> list[str]:
    return [name for name in MODEL_FILES if (directory / name).exists()]
