"""The predictor of each architecture that a manifest can name."""

from collections.abc import Callable

from model_runtime.core.errors import UnsupportedModelError
from model_runtime.core.manifest import Architecture, Manifest, ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import DEFAULT_SENSITIVITY, Settings
from model_runtime.engines import factory
from model_runtime.engines.base import Engine
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.caption_only import CaptionOnlyPredictor
from model_runtime.predictors.himec import HimecPredictor
from model_runtime.predictors.scenes import ScenePredictor
from model_runtime.predictors.semantic import SemanticPredictor
from model_runtime.predictors.was_now import WasNowPredictor

EngineLoader = Callable[[ModelDirectory, str], Engine]
"""Maps a model and a device name to an engine."""
PredictorFactory = Callable[[Manifest, Engine, Settings], Predictor]

PREDICTORS: dict[str, PredictorFactory] = {
    Architecture.HIMEC: HimecPredictor,
    Architecture.SEMANTIC: SemanticPredictor,
    Architecture.CAPTION_ONLY: CaptionOnlyPredictor,
    Architecture.SCENE_CAPTIONER: lambda manifest, engine, _: ScenePredictor(manifest, engine),
}
"""The registry, keyed by `Manifest.architecture`. A new architecture is one more entry."""


def create_predictor(
    manifest: Manifest, engine: Engine, sensitivity: float = DEFAULT_SENSITIVITY
) -> Predictor:
    """Return the predictor of `manifest.architecture` on an engine that is already loaded.

    Raises:
        UnsupportedModelError: The architecture is not registered.
    """
    return _get_factory(manifest)(manifest, engine, Settings(sensitivity=sensitivity))


def load_predictor(
    model: ModelDirectory, settings: Settings, load_engine: EngineLoader = factory.load_engine
) -> Predictor:
    """Load the predictor of a run, with the scene model too if `settings.was_now` is set.

    Raises:
        UnsupportedModelError: A model's architecture is not registered.
    """

    def load_single_predictor(directory: ModelDirectory) -> Predictor:
        create = _get_factory(directory.manifest)
        return create(directory.manifest, load_engine(directory, settings.device), settings)

    predictor = load_single_predictor(model)
    if not settings.was_now:
        return predictor
    scene_model = ModelDirectory(settings.scene_model, ModelKind.SCENES)
    return WasNowPredictor(predictor, load_single_predictor(scene_model))


def _get_factory(manifest: Manifest) -> PredictorFactory:
    if manifest.architecture not in PREDICTORS:
        raise UnsupportedModelError(
            f"The model '{manifest.name}' has the architecture '{manifest.architecture}', and "
            f"this release of HIMEC runs only {', '.join(PREDICTORS)}."
        )
    return PREDICTORS[manifest.architecture]
