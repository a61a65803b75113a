import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import shapes
from scipy import ndimage

from model_runtime.core.runs import Runs

SEEDS = st.integers(0, 2**32)
DENSITIES = st.sampled_from([0.0, 0.3, 0.55, 0.7, 0.9, 1.0])


def create_masks(seed, density):
    return list(np.random.default_rng(seed).random((2, 14, 17)) < density)


@given(SEEDS, DENSITIES)
def test_from_masks_labels_components_as_scipy_does(seed, density):
    mask = create_masks(seed, density)[0]
    runs = Runs.from_masks([mask])
    labels = runs.find_labels(*mask.nonzero()) + 1
    assert labels.tolist() == ndimage.label(mask)[0][mask].tolist()


@given(SEEDS, DENSITIES)
def test_trace_polygons_equals_the_polygons_of_gdal(seed, density):
    masks = create_masks(seed, density)
    origins = np.array([(0, 0), (100, 50)])
    expected = [
        shapely.affinity.translate(shapely.geometry.shape(polygon), *origin)
        for mask, origin in zip(masks, origins, strict=True)
        for polygon, _ in shapes(mask.view(np.uint8), mask)
    ]
    polygons = Runs.from_masks(masks).trace_polygons(origins)
    assert shapely.is_valid(polygons).all()
    assert sorted(shapely.to_wkt(shapely.normalize(polygons))) == sorted(
        polygon.normalize().wkt for polygon in expected
    )


def test_select_components_traces_only_those_components():
    runs = Runs.from_masks([np.array([[1, 0, 1, 1], [0, 0, 0, 1]], bool)])
    (polygon,) = runs.select_components(np.array([False, True])).trace_polygons(np.zeros((1, 2)))
    assert polygon.bounds == (2, 0, 4, 2)
