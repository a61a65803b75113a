"""`himec evaluate`."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path

from model_runtime.cli.shared import AddCommand, add_device, add_model, add_sensitivity
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory, get_bundled_model_path
from model_runtime.engines.factory import load_engine
from model_runtime.evaluation.base import Evaluation
from model_runtime.evaluation.metrics import MetricResults
from model_runtime.pipeline.planning import FolderRun
from model_runtime.predictors.registry import create_predictor


def register(add_command: AddCommand) -> None:
    """Add the `evaluate` subcommand."""
    parser = add_command("evaluate", help="score a model or a captions file on a data set")
    parser.set_defaults(command=run_evaluation)
    parser.add_argument(
        "dataset",
        type=Path,
        metavar="DATASET",
        help="LEVIR-CC, LEVIR-MCI, SECOND-CC, NAIP, UCM, or masks listed in an index.jsonl",
    )
    parser.add_argument("--split", default="test", help="train, val or test (the default)")
    source = parser.add_mutually_exclusive_group()
    add_model(source)
    source.add_argument(
        "--captions", type=Path, metavar="FILE", help="a JSON object of file name to caption"
    )
    source.add_argument("--scenes", action="store_true", help="score the bundled scene model")
    add_sensitivity(parser)
    add_device(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_evaluation(options: Namespace) -> None:
    """Score the model or the captions file in `options`, and print a table or a JSON object."""
    evaluation = _compute_evaluation(options)
    if options.json:
        results = evaluation.metrics.items()
        intervals = {key: result.interval for key, result in results if result.interval}
        extras = {"left_out": evaluation.excluded_count, "intervals": intervals}
        print(json.dumps(evaluation.scores | extras))
        return
    print_metrics(evaluation.metrics)
    if evaluation.excluded_count:
        print(f"Left out, because the model was trained on them: {evaluation.excluded_count}.")


def _compute_evaluation(options: Namespace) -> Evaluation:
    # Imported here, so that other commands do not load the scorers at start-up.
    from model_runtime.evaluation.evaluate import evaluate_captions, evaluate_model
    from model_runtime.evaluation.meteor import compute_meteor

    if options.captions:
        evaluation = evaluate_captions(options.captions, options.dataset, options.split)
    else:
        model_path = get_bundled_model_path(ModelKind.SCENES) if options.scenes else options.model
        model = ModelDirectory(model_path, None)
        engine = load_engine(model, options.device)
        predictor = create_predictor(model.manifest, engine, options.sensitivity)
        run_pipeline = partial(
            FolderRun,
            match="name",
            model=model.path,
            device=options.device,
            sensitivity=options.sensitivity,
        )
        evaluation = evaluate_model(predictor, options.dataset, options.split, run_pipeline)
    if evaluation.captions:
        evaluation.metrics["meteor"] = compute_meteor(evaluation.references, evaluation.captions)
    return evaluation


def print_metrics(results: MetricResults) -> None:
    """Print each metric's label, value and confidence interval as a table."""
    print(f"{'':<50}95% interval")
    for result in results.values():
        value = "none" if result.value is None else _format_value(result.value)
        interval = " to ".join(map(_format_value, result.interval or ()))
        print(f"{result.label:<42}{value:>6}  {interval}".rstrip())


def _format_value(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.3f}" if 0 < value < 2 else f"{value:.1f}"
