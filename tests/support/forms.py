"""Real scenes in many raster formats, radiometries and projections.

`python -m tests.support.forms DATA DIRECTORY` writes them.

Every format has the clean pair's grid, so that their tiles can be compared.
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio import warp
from rasterio.enums import ColorInterp

from model_runtime.datasets.images import read_image
from model_runtime.datasets.levir import load_uncaptioned_pairs
from model_runtime.datasets.pairs import SCENE_SIDE, PairDataset
from tests.support.rasters import write_raster

CRS = "EPSG:32614"
TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 3_350_000)
SIDE = 2048
RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
US_FOOT = 1200 / 3937
UNTAGGED = {"photometric": "minisblack"}


def load_clean_pair(data):
    pairs = PairDataset(data / "levir_cc").load_pairs("val")
    tiles = sorted(
        (pair for pair in pairs + load_uncaptioned_pairs(pairs, "val") if pair.mask),
        key=lambda pair: (pair.scene, pair.position),
    )[: 4 * SCENE_SIDE**2]
    shape = (4, SCENE_SIDE, SCENE_SIDE, 256, 256, 3)
    scenes_by_date = (
        np.reshape([read_image(getattr(tile, date)) for tile in tiles], shape)
        .swapaxes(2, 3)
        .reshape(4, SIDE // 2, SIDE // 2, 3)
        for date in ("before", "after")
    )
    return [np.vstack([np.hstack(scenes[:2]), np.hstack(scenes[2:])]) for scenes in scenes_by_date]


def write_scene(path, pixels, crs=CRS, transform=TRANSFORM, **options):
    return str(write_raster(path, pixels, crs, transform, **options))


def create_scaled_writer(gain, offset, dtype):
    return lambda path, pixels: write_scene(
        path, (pixels * np.float32(gain) + np.float32(offset)).astype(dtype)
    )


def create_band_writer(order, **options):
    """Band 3 stands in for infrared, and band 4 is opaque."""

    def write_format(path, pixels):
        infrared = 255 - pixels[..., 0] // 2 - pixels[..., 2] // 2
        return write_scene(
            path, np.dstack([pixels, infrared, np.full_like(infrared, 255)])[..., order], **options
        )

    return write_format


def write_paletted(path, pixels):
    image = Image.fromarray(pixels).quantize(method=Image.Quantize.MEDIANCUT)
    with rasterio.open(write_scene(path, np.array(image)), "r+") as dataset:
        dataset.write_colormap(
            1, dict(enumerate(map(tuple, np.reshape(image.getpalette(), (-1, 3)))))
        )
    return str(path)


def write_grayscale(path, pixels):
    return write_scene(path, np.array(Image.fromarray(pixels).convert("L")))


def create_gap_mask():
    """A slanting margin that empties the last column of tiles, and takes some of the one before."""
    rows, cols = np.indices((SIDE, SIDE))
    return cols > SIDE - 262 - rows / 80


def create_gap_writer(fill, dtype="uint8", **options):
    return lambda path, pixels: write_scene(
        path, np.where(create_gap_mask()[..., None], fill, pixels).astype(dtype), **options
    )


def write_alpha_gap(path, pixels):
    return write_scene(
        path,
        np.dstack([pixels, ~create_gap_mask() * np.uint8(255)]),
        color_tags=[*RGB, ColorInterp.alpha],
    )


def write_mask_band_gap(path, pixels):
    with rasterio.open(write_scene(path, pixels), "r+") as dataset:
        dataset.write_mask(~create_gap_mask())
    return str(path)


def create_resized_writer(pixel_size):
    def write_format(path, pixels):
        side = round(SIDE * 0.5 / pixel_size)
        scaled = Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)
        return write_scene(
            path, np.array(scaled), transform=TRANSFORM @ Affine.scale(SIDE / side), tiled=True
        )

    return write_format


def write_5cm_vrt(path, pixels):
    """A virtual raster, since the pixels would fill a gigabyte."""
    source, path = write_scene(path, pixels, tiled=True), path.with_suffix(".vrt")
    return write_vrt(path, [(source, 0, SIDE)], 10)


def write_vrt_mosaic(path, pixels):
    halves = []
    for left, width in ((0, 1000), (1000, SIDE - 1000)):
        source = write_scene(path.with_stem(f"{path.stem}{left}"), pixels[:, left : left + width])
        halves.append((source, left, width))
    return write_vrt(path.with_suffix(".vrt"), halves, 1)


def write_vrt(path, parts, scale):
    def format_source(band, name, left, width):
        return f"""<SimpleSource>
            <SourceFilename>{name}</SourceFilename><SourceBand>{band}</SourceBand>
            <SrcRect xOff="0" yOff="0" xSize="{width}" ySize="{SIDE}"/>
            <DstRect xOff="{left * scale}" yOff="0" xSize="{width * scale}" ySize="{SIDE * scale}"/>
        </SimpleSource>"""

    sources = ("".join(format_source(band, *part) for part in parts) for band in (1, 2, 3))
    layers = "".join(f'<VRTRasterBand dataType="Byte">{xml}</VRTRasterBand>' for xml in sources)
    geotransform = ",".join(map(str, (TRANSFORM @ Affine.scale(1 / scale)).to_gdal()))
    path.write_text(
        f'<VRTDataset rasterXSize="{SIDE * scale}" rasterYSize="{SIDE * scale}"><SRS>{CRS}</SRS>'
        f"<GeoTransform>{geotransform}</GeoTransform>{layers}</VRTDataset>",
        encoding="utf-8",
    )
    return str(path)


def create_warped_writer(crs, rotation=0):
    def write_format(path, pixels):
        bounds = TRANSFORM.c - 90, TRANSFORM.f - 1114, TRANSFORM.c + 1114, TRANSFORM.f + 90
        transform, *_ = warp.calculate_default_transform(
            CRS, crs, 2408, 2408, *bounds, dst_width=3000, dst_height=3000
        )
        transform @= Affine.rotation(rotation, (1500, 1500))
        result = np.zeros((3, 3000, 3000), np.uint8)
        warp.reproject(
            pixels.transpose(2, 0, 1),
            result,
            src_transform=TRANSFORM,
            src_crs=CRS,
            dst_transform=transform,
            dst_crs=crs,
            resampling=warp.Resampling.cubic,
        )
        return write_scene(path, result.transpose(1, 2, 0), crs, transform, nodata=0)

    return write_format


def create_relocated_writer(crs, zone, x, y):
    """Georeference the unchanged pixels in `crs`, with the origin at (`x`, `y`) of `zone`."""
    xs, ys = warp.transform(zone, crs, [x, x + 1, x], [y, y, y - 1024])
    transform = Affine((xs[1] - xs[0]) / 2, 0, xs[0], 0, (ys[2] - ys[0]) / SIDE, ys[0])
    return lambda path, pixels: write_scene(path, pixels, crs, transform)


def create_shifted_writer(right, down):
    return lambda path, pixels: write_scene(
        path, pixels, transform=TRANSFORM @ Affine.translation(right, down)
    )


def create_driver_writer(driver, suffix, **options):
    def write_format(path, pixels):
        rasterio.shutil.copy(
            write_scene(path.with_stem(f"{path.stem}_"), pixels),
            path.with_suffix(suffix),
            driver,
            **options,
        )
        return str(path.with_suffix(suffix))

    return write_format


def write_zipped(path, pixels):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.write(write_scene(path, pixels), "image.tif")
    return f"/vsizip/{path.with_suffix('.zip')}/image.tif"


def write_png(path, pixels):
    Image.fromarray(pixels).save(path.with_suffix(".png"), compress_level=0)
    return str(path.with_suffix(".png"))


def use_for_both_dates(write_format):
    return write_format, write_format


def use_for_later_date(write_format):
    return write_scene, write_format


EIGHT_BANDS = ("Coastal", "Blue", "Green", "Yellow", "Red", "Red Edge", "NIR1", "NIR2")
FORMS = {
    "clean": use_for_both_dates(write_scene),
    "11-bit": use_for_both_dates(create_scaled_writer(8, 0, "uint16")),
    "12-bit": use_for_both_dates(create_scaled_writer(14, 200, "uint16")),
    "16-bit": use_for_both_dates(create_scaled_writer(257, 0, "uint16")),
    "reflectance": use_for_both_dates(create_scaled_writer(1 / 700, 0.02, "float32")),
    "two ranges": use_for_later_date(create_scaled_writer(30, 1000, "int16")),
    "haze": use_for_later_date(create_scaled_writer(0.65, 75, "uint8")),
    "colour cast": use_for_later_date(create_scaled_writer((0.95, 0.85, 0.7), (12, 5, 0), "uint8")),
    "rgba": use_for_both_dates(
        create_band_writer([0, 1, 2, 4], color_tags=[*RGB, ColorInterp.alpha])
    ),
    "infrared": use_for_both_dates(
        create_band_writer([0, 1, 2, 3], color_tags=[*RGB, ColorInterp.undefined])
    ),
    "infrared as alpha": use_for_later_date(
        create_band_writer([0, 1, 2, 3], color_tags=[*RGB, ColorInterp.alpha])
    ),
    "bgrn by tags": use_for_later_date(
        create_band_writer([2, 1, 0, 3], color_tags=[*RGB[::-1], ColorInterp.undefined], **UNTAGGED)
    ),
    "8 bands by names": use_for_later_date(
        create_band_writer([2, 2, 1, 1, 0, 3, 3, 3], names=EIGHT_BANDS, **UNTAGGED)
    ),
    "paletted": use_for_later_date(write_paletted),
    "one date grey": (write_grayscale, write_scene),
    "both dates grey": use_for_both_dates(write_grayscale),
    "gap as nodata": use_for_later_date(create_gap_writer(1, nodata=1)),
    "gap as nan": use_for_later_date(create_gap_writer(np.nan, "float32")),
    "gap as mask band": use_for_later_date(write_mask_band_gap),
    "gap as alpha": use_for_later_date(write_alpha_gap),
    "gap as black collar": use_for_later_date(create_gap_writer(0)),
    "gap as white collar": (create_gap_writer(255), write_scene),
    "partial overlap": use_for_later_date(
        lambda path, pixels: write_scene(path, pixels[:-20, :-15])
    ),
    "5 cm": use_for_later_date(write_5cm_vrt),
    "30 cm": (create_resized_writer(0.3), write_scene),
    "1 m": use_for_later_date(create_resized_writer(1)),
    "degrees": use_for_later_date(create_warped_writer("EPSG:4326")),
    "next zone": use_for_later_date(create_warped_writer("EPSG:32615")),
    "rotated": use_for_later_date(create_warped_writer(CRS, rotation=9)),
    "south up": (
        lambda path, pixels: write_scene(
            path, pixels[::-1], transform=TRANSFORM @ Affine(1, 0, 0, 0, -1, SIDE)
        ),
        write_scene,
    ),
    "us feet": use_for_both_dates(
        lambda path, pixels: write_scene(
            path, pixels, "EPSG:2277", Affine(0.5 / US_FOOT, 0, 3.1e6, 0, -0.5 / US_FOOT, 1e7)
        )
    ),
    "mercator at 65 north": use_for_both_dates(
        create_relocated_writer("EPSG:3857", "EPSG:32633", 499_500, 7_210_000)
    ),
    "antimeridian": use_for_both_dates(
        create_relocated_writer("EPSG:4326", "EPSG:32660", 833_500, 2000)
    ),
    "no georeferencing": use_for_both_dates(write_png),
    "16 pixels off": use_for_later_date(create_shifted_writer(16, -11)),
    "cog": use_for_both_dates(create_driver_writer("COG", ".tif", compress="JPEG", quality=90)),
    "vrt mosaic": use_for_later_date(write_vrt_mosaic),
    "jpeg 2000": use_for_later_date(create_driver_writer("JP2OpenJPEG", ".jp2")),
    "geopackage": use_for_later_date(create_driver_writer("GPKG", ".gpkg", quality=90)),
    "png and world file": use_for_later_date(
        create_driver_writer("PNG", ".png", worldfile=True, zlevel=1)
    ),
    "jpeg and world file": use_for_later_date(
        create_driver_writer("JPEG", ".jpg", worldfile=True, quality=90)
    ),
    "in a zip": use_for_later_date(write_zipped),
}


def write_form(name, images_by_date, directory):
    paths = (directory / f"{name.replace(' ', '_')}_{date}.tif" for date in ("a", "b"))
    return [
        write_format(path, pixels)
        for write_format, path, pixels in zip(FORMS[name], paths, images_by_date, strict=True)
    ]


if __name__ == "__main__":
    data, directory = map(Path, sys.argv[1:3])
    images_by_date = load_clean_pair(data)
    sources = {name: write_form(name, images_by_date, directory) for name in sys.argv[3:] or FORMS}
    (directory / "forms.json").write_text(json.dumps(sources))
