"""Compares a raster format's change decisions with the clean pair's."""

COLUMN_COUNT = 8
TILE_COUNT = 64
MIN_AGREEMENT = 0.95


def compute_agreement(name, decisions, clean_decisions):
    """Return the fraction of tiles whose decision equals the clean pair's.

    Both mappings go from (row, col) to `changed`, or to None for a tile without data. A format
    whose `name` starts with "gap" must have no data in its last column.
    """
    expected = {
        (row, col): None if name.startswith("gap") and col == COLUMN_COUNT - 1 else changed
        for (row, col), changed in clean_decisions.items()
    }
    assert len(expected) == TILE_COUNT
    assert all(decisions[row_col] is None for row_col in expected if expected[row_col] is None)
    assert not any(decisions[row_col] for row_col in decisions.keys() - expected.keys())
    return sum(decisions[row_col] == changed for row_col, changed in expected.items()) / TILE_COUNT
