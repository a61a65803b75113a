"""Runs every experiment with every seed, skipping those whose scores are already stored."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from model_runtime.core.atomic import write_text_atomically
from model_runtime.core.errors import InvalidOptionError, InvalidPresetError
from model_runtime.datasets.pairs import PairDataset
from model_runtime.engines.torch_engine import resolve_device
from model_runtime.evaluation.seed_statistics import SeedScores, format_seed_table
from model_runtime.experiments.plot import draw_plot
from model_runtime.experiments.trials import Trial, encode_split
from model_runtime.text.lexicon import FLIP_WORD_MAPS
from model_runtime.training.preset import CaptioningPreset, find_preset, load_preset
from model_runtime.training.run_directory import RunData, RunDirectory

logger = logging.getLogger(__name__)

# Training caches each pair as it is and flipped horizontally.
TRAINING_FLIPS = FLIP_WORD_MAPS[:2]
SCORING_FLIPS = FLIP_WORD_MAPS[:1]
SEEDS = (42, 7, 2026)
# Each experiment's label, and its overrides of the preset's [network] and [captioning] tables.
EXPERIMENTS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "himec": ("HIMEC", {}, {}),
    "feature_memory": ("Fused features as memory", {"memory": "features"}, {}),
    "direct_fusion": ("Direct fusion", {"fusion": "direct"}, {}),
    "learned_slot": ("Learned token for the zero", {"slot": "learned"}, {}),
    "no_phrases": ("No phrase decoder", {}, {"phrase_weight": 0}),
    "mismatched": ("Mismatched cascade", {"slot": "mismatched"}, {}),
    "matched": ("Regime-matched cascade", {"slot": "matched"}, {}),
}
COLUMNS = {
    "cider": "CIDEr-D",
    "cider_changed": "Changed pairs",
    "bleu_4": "BLEU-4",
    "change_accuracy": "Decision, %",
    "distance": "State distance",
}


def run_study(directory: Path, output: Path, preset_name: str, split: str, device: str) -> str:
    """Train and score each of `EXPERIMENTS` with each of `SEEDS`.

    Args:
        directory: A data set of captioned pairs.
        output: Receives the checkpoints, the scores, `results.md` and `results.png`.
        preset_name: The name or path of a preset with a `[captioning]` table.
        split: The split to score.
        device: "auto", "cpu" or "cuda".

    Returns:
        The Markdown table that is written to `results.md`.

    Raises:
        InvalidPresetError: The preset is of another type.
        InvalidOptionError: `split` is "train".
    """
    preset_path = find_preset(preset_name)
    device = resolve_device(device)
    preset = load_preset(preset_path)
    if not isinstance(preset, CaptioningPreset):
        raise InvalidPresetError(
            f"The experiments need a [captioning] table, and the preset {preset_path} has none."
        )
    if split == "train":
        raise InvalidOptionError("The experiments train on split='train'. Choose val or test.")
    dataset = PairDataset(directory)
    pairs_by_split = {name: dataset.load_pairs(name) for name in ("train", "val", split)}
    dataset.check_images([pair for pairs in pairs_by_split.values() for pair in pairs])
    training_names = [pair.name for pair in pairs_by_split["train"]]
    run = RunDirectory(output)
    run.initialize(preset_path, RunData(str(directory.resolve()), [dataset.credit], training_names))
    encoded = {}
    for name, pairs in pairs_by_split.items():
        flips = TRAINING_FLIPS if name == "train" else SCORING_FLIPS
        encoded[name] = encode_split(pairs, flips, preset, output / f"{name}.safetensors", device)

    seed_scores: SeedScores = {}
    for seed in SEEDS:
        for name, (label, network_overrides, recipe_overrides) in EXPERIMENTS.items():
            scores_path = output / f"{name}_{seed}_{split}.json"
            if not scores_path.exists():
                logger.info("Running experiment %s with seed %d", name, seed)
                variant = replace(
                    preset,
                    seed=seed,
                    network=replace(preset.network, **network_overrides),
                    captioning=replace(preset.captioning, **recipe_overrides),
                )
                trial = Trial(variant, encoded["train"], device)
                trial.train(run.get_checkpoint_path(f"{name}_{seed}"))
                trial_scores = trial.compute_scores(encoded[split], encoded["val"])
                write_text_atomically(scores_path, json.dumps(trial_scores))
            for states, scores in json.loads(scores_path.read_bytes()).items():
                row_label = label if states == "own" else f"{label}, states permuted"
                seed_scores.setdefault(row_label, []).append(scores)
    table = format_seed_table(seed_scores, COLUMNS, "Experiment")
    write_text_atomically(output / "results.md", table)
    draw_plot(seed_scores, output / "results.png")
    return table
