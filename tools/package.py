"""Builds the plugin's zip, with nothing but the standard library."""

from __future__ import annotations

import configparser
import hashlib
import json
import re
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PLUGIN = "himec_qgis"
# A scan with a baseline runs only the detectors that it lists, so this lists the default ones.
DETECT_SECRETS_SETTINGS = ROOT / "tools" / "detect_secrets_settings.json"
SHIPPED_SUFFIXES = {
    ".py",
    ".toml",
    ".csv",
    ".svg",
    ".qm",
    ".qml",
    ".sql",
    ".html",
    ".css",
    ".txt",
    ".json",
    ".onnx",
    ".safetensors",
}


def get_archive_name(path: Path) -> str:
    """Return the name in the zip of the repository file at `path`."""
    return f"{PLUGIN}/" + path.relative_to(ROOT).as_posix().removeprefix(f"{PLUGIN}/")


def build_secrets_baseline(manifest_paths: list[Path]) -> str:
    """Return a detect-secrets baseline that marks the manifests' SHA-256 values as no secrets."""
    baseline = json.loads(DETECT_SECRETS_SETTINGS.read_text(encoding="utf-8"))
    baseline["results"] = {
        get_archive_name(path): [
            {
                "type": "Hex High Entropy String",
                "filename": get_archive_name(path),
                "hashed_secret": hashlib.sha1(checksum, usedforsecurity=False).hexdigest(),
                "is_secret": False,
                "line_number": line_number,
            }
            for line_number, line in enumerate(path.read_bytes().splitlines(), 1)
            for checksum in re.findall(rb'"([0-9a-f]{64})"', line)
        ]
        for path in manifest_paths
    }
    return json.dumps(baseline, indent=2)


def build_zip(output_directory: Path) -> Path:
    """Write the plugin's zip into `output_directory`, and return its path."""
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "metadata.txt", encoding="utf-8")
    files = [ROOT / "metadata.txt", ROOT / "LICENSE"]
    for name in (PLUGIN, "model_runtime", "resources"):
        files += sorted(
            path for path in (ROOT / name).rglob("*") if path.suffix in SHIPPED_SUFFIXES
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    archive_path = output_directory / f"{PLUGIN}-{metadata['general']['version']}.zip"
    with zipfile.ZipFile(
        archive_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as archive:
        for path in files:
            archive.write(path, get_archive_name(path))
        manifest_paths = [path for path in files if path.name == "manifest.json"]
        archive.writestr(f"{PLUGIN}/.secrets.baseline", build_secrets_baseline(manifest_paths))
    return archive_path


if __name__ == "__main__":
    print(build_zip(ROOT / "dist"))
