"""Compares one image with a register of known buildings.

`source` streams the register into an `index` on disk, and `segmentation` fills a `tile_store` with
building logits and `appearance` codes. `support` aligns each registered building and measures the
image under it. `residual` subtracts the aligned register from the building mask. `decision` turns
both into findings, `comparison` applies these steps to the grid, and `run` plans and saves the job.
"""
