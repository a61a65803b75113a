"""The commands that make models. All but `training-data` need the `train` extra."""

from argparse import Namespace
from pathlib import Path

from model_runtime import export_training_data
from model_runtime.cli.evaluate import print_metrics
from model_runtime.cli.option_flags import add_flags
from model_runtime.cli.shared import (
    AddCommand,
    add_moved_rasters,
    add_result_and_output,
)
from model_runtime.core.errors import InvalidOptionError
from model_runtime.core.extras import require_training_modules
from model_runtime.core.options import Settings
from model_runtime.training.tasks.fine_tuning.plan import TuningPlan


def add_commands(add_command: AddCommand) -> None:
    """Add the `training-data`, `train`, `export` and `experiments` subcommands."""
    parser = add_command("training-data", help="turn a reviewed result into a data set")
    parser.set_defaults(command=run_training_data)
    add_result_and_output(parser, "the data set's directory")
    add_moved_rasters(parser)

    parser = add_command("train", help="train or fine-tune a model")
    parser.set_defaults(command=run_train)
    add = parser.add_argument
    add("dataset", type=Path, metavar="DATASET", help="LEVIR-CC, LEVIR-MCI, SECOND-CC or UCM")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the run's directory, or with --from the new model's",
    )
    add_flags(parser, Settings, "device")
    add = parser.add_argument_group("training; run it again to resume").add_argument
    add("--preset", help="bundled (the default), large, paper, scenes, or a TOML file")
    add("--naip", type=Path, metavar="DIR", help="pairs from another camera, with labels.jsonl")
    add("--ucm", type=Path, metavar="DIR", help="UCM-Captions, for land cover")
    add("--world", type=Path, action="append", metavar="DIR", help="masks in an index.jsonl")
    add("--initial-model", type=Path, metavar="DIR", help="start from this model's vision weights")
    add = parser.add_argument_group("fine-tuning").add_argument
    add("--from", dest="base", metavar="MODEL", help="a model directory, or the word bundled")
    add("--name", help="what results call the new model (default: its directory's name)")
    add("--steps", type=int, metavar="N", help="default: three for each tile, from 100 to 2,000")
    add("--overwrite", action="store_true", help="replace a model that is in the output")

    parser = add_command("export", help="turn a finished run into a model directory")
    parser.set_defaults(command=run_export)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="the directory that `himec train` wrote")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the model directory")
    add("--overwrite", action="store_true", help="replace a model that is there")
    add("--quick", action="store_true", help="record scores on the main data set only")

    parser = add_command("experiments", help="run the paper's experiments; run it again to resume")
    parser.set_defaults(command=run_experiments)
    add = parser.add_argument
    add("dataset", type=Path, metavar="DATASET", help="LEVIR-CC, LEVIR-MCI or SECOND-CC")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the study's directory")
    add("--preset", default="experiments", help="experiments (the default), paper, or a TOML file")
    add("--split", default="test", help="the split to score: val or test (the default)")
    add_flags(parser, Settings, "device")


def run_training_data(options: Namespace) -> None:
    """Export a reviewed result as a data set."""
    keywords = {name: getattr(options, name) for name in ("before", "after", "overwrite")}
    print(export_training_data(options.result, options.output, **keywords))


def run_train(options: Namespace) -> None:
    """Train a model, or fine-tune the model that `--from` names."""
    invalid_names = (
        ("preset", "naip", "ucm", "world", "initial_model")
        if options.base
        else ("name", "steps", "overwrite")
    )
    for name in invalid_names:
        if getattr(options, name):
            condition = "with" if options.base else "without"
            raise InvalidOptionError(
                f"--{name.replace('_', '-')} cannot be used {condition} --from."
            )
    if options.base:
        _fine_tune(options)
        return
    require_training_modules("huggingface_hub")
    from model_runtime.training.train import train_model

    preset = options.preset or "bundled"
    arguments = (
        options.naip,
        options.ucm,
        options.device,
        options.world or (),
        options.initial_model,
    )
    train_model(options.dataset, options.output, preset, *arguments)
    print(f"Trained. Make the model with: himec export {options.output} -o DIR")


def _fine_tune(options: Namespace) -> None:
    keywords = {name: getattr(options, name) for name in ("name", "steps", "device", "overwrite")}
    base = None if options.base == "bundled" else options.base
    plan = TuningPlan(options.dataset, options.output, model=base, **keywords)
    require_training_modules()
    from model_runtime.training.tasks.fine_tuning.fine_tune import fine_tune

    print(fine_tune(plan))


def run_export(options: Namespace) -> None:
    """Export a finished training run as a model directory."""
    require_training_modules()
    from model_runtime.training.export.run_export import export_run

    metrics = export_run(options.run, options.output, options.overwrite, quick=options.quick)
    print(f"Wrote {options.output}. Its scores on the val split:")
    print_metrics(metrics)


def run_experiments(options: Namespace) -> None:
    """Run the paper's experiments."""
    require_training_modules("huggingface_hub", "matplotlib")
    from model_runtime.experiments.study import run_study

    print(run_study(options.dataset, options.output, options.preset, options.split, options.device))
    print(f"Wrote results.md and results.png in {options.output}.")
