"""The summary of a finished comparison."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from model_runtime.core.formatting import format_count
from model_runtime.core.records import Finding, Record
from model_runtime.pipeline.run import Run
from model_runtime.results.summary import describe_assumptions


@dataclass(frozen=True)
class ComparisonSummary:
    """The totals of a comparison. Field names are also Processing outputs.

    Attributes:
        confirmed: The number of buildings with that finding, as are the next four fields.
        unreadable: The number of tiles that could not be read.
        licence: The model's licence.
        notes: A sentence for each input that was left out or read on an assumption.
    """

    output: str
    confirmed: int
    unregistered: int
    extended: int
    missing: int
    not_visible: int
    tiles: int
    unreadable: int
    device: str
    licence: str
    notes: list[str]

    def __str__(self) -> str:
        """Return the summary as the command prints it."""
        totals = ", ".join(f"{getattr(self, name)} {name.replace('_', ' ')}" for name in Finding)
        tiles = format_count(self.tiles, "tile")
        return "\n".join(
            [f"Compared {tiles} on {self.device} ({totals}): {self.output}", *self.notes]
        )


def create_comparison_summary(
    run: Run[Record],
    path: Path,
    finding_counts: Counter[str],
    unreadable_count: int,
    skipped_count: int,
) -> ComparisonSummary:
    """Collect the totals and the notes. `skipped_count` features of the register had no polygon."""
    notes = describe_assumptions(run.stacks)
    if skipped_count:
        notes.append(f"Left out: {format_count(skipped_count, 'feature')} without a polygon.")
    if unreadable_count:
        notes.append(
            f"{format_count(unreadable_count, 'tile')} cannot be read, so the buildings there are "
            "not visible; resume the run to retry."
        )
        notes += [
            f"{name}, a source of the VRT, is missing or damaged."
            for name in run.stacks[0].list_unreadable_sources()
        ]
    return ComparisonSummary(
        output=str(path),
        **{finding.value: finding_counts[finding] for finding in Finding},
        tiles=len(run),
        unreadable=unreadable_count,
        device=run.device,
        licence=run.model.manifest.licence,
        notes=notes,
    )
