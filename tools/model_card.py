"""Copies the bundled change model's licence and credits from its manifest into its model card."""

from pathlib import Path

from model_runtime.core.manifest import Manifest
from model_runtime.core.model_directory import ModelDirectory

MODEL_CARD = Path(__file__).parents[1] / "docs" / "model.md"
START_MARKER = "<!-- Written by python -m tools.model_card -->\n"
END_MARKER = "<!-- End of the manifest's credits -->\n"


def render_model_card(text: str, manifest: Manifest) -> str:
    """Return `text` with the licence and the credits of `manifest` between the markers."""
    head, rest = text.split(START_MARKER)
    _, tail = rest.split(END_MARKER)
    credit_list = "".join(f"- {line}\n" for line in manifest.training_data)
    return f"{head}{START_MARKER}**{manifest.licence}**\n\n{credit_list}{END_MARKER}{tail}"


if __name__ == "__main__":
    card = render_model_card(MODEL_CARD.read_text(encoding="utf-8"), ModelDirectory().manifest)
    MODEL_CARD.write_text(card, encoding="utf-8")
