import os
import subprocess
import sys
from collections import Counter

from tests.support.rasters import read_features, write_raster
from tests.support.servers import files_of, serve


def test_describe_retries_three_503_responses_to_each_request_for_a_cog(pixels, tmp_path, capfd):
    for name, image in zip("ab", pixels, strict=True):
        write_raster(tmp_path / f"{name}.tif", image[:512], driver="COG", blocksize=128)
    attempt_counts, serve_file = Counter(), files_of(tmp_path)

    def answer(request):
        key = request.command, request.path, request.headers["Range"]
        attempt_counts[key] += 1
        return (503, {}, b"") if attempt_counts[key] <= 3 else serve_file(request)

    with serve(answer) as host:
        urls = [f"http://{host}/{name}.tif?token=secret" for name in "ab"]
        # rasterio holds the GIL while it opens a file, which would block an in-process server.
        subprocess.run(
            [sys.executable, "-m", "model_runtime", "describe", *urls, "-o", tmp_path / "o.gpkg"],
            env=os.environ | {"GDAL_HTTP_RETRY_DELAY": "0.01"},
            check=True,
            timeout=200,
        )
    assert [tile["status"] for tile in read_features(tmp_path / "o.gpkg")] == ["ok"] * 8
    # GDAL's retry warnings quote the URL.
    assert "secret" not in capfd.readouterr().err
