"""Answers as an XYZ, WMS and WMTS server, from two rasters."""

import itertools
import threading
from urllib.parse import parse_qsl, urlsplit

from osgeo import gdal

HALF_WORLD, ZOOM = 20037508.342789244, 18
WMS = """<WMS_Capabilities version="1.3.0" xmlns="http://www.opengis.net/wms" xmlns:xlink="http://www.w3.org/1999/xlink">
<Service><Name>WMS</Name></Service><Capability><Request><GetMap><Format>image/png</Format>
<DCPType><HTTP><Get><OnlineResource xlink:href="{address}?"/></Get></HTTP></DCPType></GetMap></Request>
<Layer><Name>photo</Name><Title>photo</Title><CRS>EPSG:3857</CRS>
<BoundingBox CRS="EPSG:3857" minx="-2e7" miny="-2e7" maxx="2e7" maxy="2e7"/></Layer>
</Capability></WMS_Capabilities>"""
WMTS = """<Capabilities version="1.0.0" xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1">
<Contents><Layer><ows:Identifier>photo</ows:Identifier><Format>image/png</Format>
<ows:WGS84BoundingBox><ows:LowerCorner>-180 -85</ows:LowerCorner><ows:UpperCorner>180 85</ows:UpperCorner></ows:WGS84BoundingBox>
<Style isDefault="true"><ows:Identifier>default</ows:Identifier></Style>
<TileMatrixSetLink><TileMatrixSet>world</TileMatrixSet></TileMatrixSetLink>
<ResourceURL format="image/png" resourceType="tile" template="{address}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}"/></Layer>
<TileMatrixSet><ows:Identifier>world</ows:Identifier><ows:SupportedCRS>EPSG:3857</ows:SupportedCRS>
<TileMatrix><ows:Identifier>18</ows:Identifier><ScaleDenominator>2132.729583849784</ScaleDenominator>
<TopLeftCorner>-20037508.342789244 20037508.342789244</TopLeftCorner><TileWidth>256</TileWidth><TileHeight>256</TileHeight>
<MatrixWidth>262144</MatrixWidth><MatrixHeight>262144</MatrixHeight></TileMatrix></TileMatrixSet></Contents></Capabilities>"""


class MapServer:
    def __init__(self, rasters):
        self.rasters, self.requests = rasters, []
        self.fault = lambda west, north: None
        """Returns "failed" or "blank" for the tile with this corner, in Web Mercator."""
        self._names, self._lock = itertools.count(), threading.Lock()

    def __call__(self, request):
        self.requests.append(request.path)
        address = urlsplit(request.path)
        _, date, service, *tile = address.path.split("/")
        query = {name.lower(): value for name, value in parse_qsl(address.query)}
        if tile:
            side = 2 * HALF_WORLD / 2 ** int(tile[0])
            west, north = int(tile[1]) * side - HALF_WORLD, HALF_WORLD - int(tile[2]) * side
            box, size = (west, north - side, west + side, north), (256, 256)
        elif "bbox" in query:
            box, size = (
                tuple(map(float, query["bbox"].split(","))),
                (int(query["width"]), int(query["height"])),
            )
        else:
            text = (WMS if service == "wms" else WMTS).format(
                address=f"http://{request.headers['Host']}{address.path}"
            )
            return 200, {"Content-Type": "text/xml"}, text.encode()
        fault = self.fault(box[0], box[3])
        if fault == "failed":
            return 500, {}, b""
        with self._lock:
            return (
                200,
                {"Content-Type": "image/png"},
                self._render_png(self.rasters[int(date)], box, size, fault),
            )

    def _render_png(self, raster, box, size, is_blank):
        image = gdal.Warp(
            "",
            raster,
            format="MEM",
            dstSRS="EPSG:3857",
            outputBounds=box,
            width=size[0],
            height=size[1],
            resampleAlg="cubic",
            dstAlpha=True,
        )
        if is_blank:
            image.WriteRaster(
                0,
                0,
                *size,
                b"\xee\xee\xdd\xff" * (size[0] * size[1]),
                buf_pixel_space=4,
                buf_band_space=1,
            )
        name = f"/vsimem/{next(self._names)}.png"
        gdal.Translate(name, image, creationOptions=["ZLEVEL=1"])
        file = gdal.VSIFOpenL(name, "rb")
        content = gdal.VSIFReadL(1, gdal.VSIStatL(name).size, file)
        gdal.VSIFCloseL(file)
        gdal.Unlink(name)
        return bytes(content)


def build_source(service, host, date, max_zoom=ZOOM):
    start = f"username=ann&password=secret&url=http://{host}/{date}/{service}"
    if service == "xyz":
        return f"type=xyz&zmax={max_zoom}&{start}/{{z}}/{{x}}/{{y}}?key%3Dsecret"
    layer = "crs=EPSG:3857&format=image/png&layers=photo"
    if service == "wms":
        return f"{layer}&styles=&{start}"
    return f"{layer}&styles=default&tileMatrixSet=world&{start}?SERVICE%3DWMTS%26REQUEST%3DGetCapabilities"
