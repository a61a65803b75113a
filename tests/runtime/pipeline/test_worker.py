import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from tests.support.rasters import write_raster
from tests.support.servers import create_file_responder, serve_http

# Reads 16 tiles as one batch, from the URL with the query "strips" and then with "tiles".
READ_SCRIPT = """
import sys, urllib.request, zlib
from model_runtime import SceneRun
from model_runtime.geo.reading import StackReader
for mode in ("strips", "tiles"):
    run = SceneRun(f"{sys.argv[1]}?{mode}", threads=1, device="cpu")
    urllib.request.urlopen(f"{sys.argv[1]}?planned").close()
    with run.executor.open_session(len(run)) as session:
        future = session.submit(lambda worker: list(worker.read_batches(run.tile_ids)))
        print(zlib.crc32(future.result()[0][1].pixels))
    StackReader.prefetch_strip = lambda *_: None
"""


@pytest.mark.slow
def test_read_batches_fetches_a_remote_strip_in_few_requests(pixels, tmp_path):
    write_raster(tmp_path / "image.tif", np.tile(pixels[0][:512], (1, 2, 1)), tiled=True)
    serve_file = create_file_responder(tmp_path)
    counts = Counter()
    planned_modes = []

    def respond(request):
        mode = request.path.partition("?")[2]
        if mode == "planned":
            planned_modes.append(("strips", "tiles")[len(planned_modes)])
        elif mode in planned_modes and request.headers["Range"]:
            counts[mode] += 1
        return serve_file(request)

    # The sample of the planning must not stay in GDAL's download cache.
    variables = os.environ | {"CPL_VSIL_CURL_NON_CACHED": "/vsicurl/http", "no_proxy": "127.0.0.1"}
    with serve_http(respond) as host:
        # rasterio holds the GIL while it opens a file, which would block an in-process server.
        command = [sys.executable, "-c", READ_SCRIPT, f"http://{host}/image.tif"]
        strip_checksum, tile_checksum = subprocess.check_output(command, env=variables).split()
    assert strip_checksum == tile_checksum
    assert 0 < counts["strips"] < counts["tiles"]
