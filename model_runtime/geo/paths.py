"""Users' paths and addresses, made safe to show and to hand to pyogrio."""

import hashlib
import re
import zipfile
from pathlib import Path, PurePosixPath

from pyogrio.util import vsi_path

from model_runtime.core.errors import HimecError
from model_runtime.core.resources import pattern

_IN_ADDRESS = re.compile(r"(?<=://)[^/]*@|\?.*")
_IN_CONNECTION = re.compile(r"""(?i)\b(password|pwd|api_key|token)=('[^']*'|"[^"]*"|[^\s,;]*)""")
_LOGIN_OR_SIGNATURE = pattern("login")


def public_name(source: str | Path) -> str:
    """Return a path, address or connection string without the credentials that it may hold."""
    text = str(source).split("|credential:")[0]
    if re.search(r"://|^/vsi\w+\?", text):
        return _IN_ADDRESS.sub("", text)
    return _IN_CONNECTION.sub(r"\1=hidden", text)


def address_digest(source: str | Path) -> str:
    """Tell apart addresses that differ in their query, but not one whose signature was renewed."""
    return hashlib.sha256(_LOGIN_OR_SIGNATURE.sub("", str(source)).encode()).hexdigest()[:6]


def check_vector_path(path: Path) -> None:
    """Refuse a local path that pyogrio would parse as a URI, and so open another file."""
    if not vsi_path(str(path)).endswith(str(path)):
        raise HimecError(f"Vector files cannot have '!' or ';' in their path, as {path} has.")


def resolve_zip_source(source: str | Path, layer: str | None, role: str) -> str | Path:
    """Return the GDAL path of the directory that holds a local zip's shapefiles, or else `source`.

    GDAL looks for shapefiles only in the root of an archive.

    Args:
        source: Any vector source.
        layer: A shapefile's name without its suffix, which selects among several directories.
        role: Names the layer option in the error message, such as "zones".
    """
    if Path(source).suffix.lower() != ".zip" or not zipfile.is_zipfile(source):
        return source
    with zipfile.ZipFile(source) as archive:
        members = filter(pattern("zipped_shapefile").fullmatch, archive.namelist())
    shapefiles = list(map(PurePosixPath, members))
    selected = [member for member in shapefiles if member.stem == layer] or shapefiles
    directories = {member.parent for member in selected}
    if len(directories) > 1:
        raise HimecError(
            f"{source} has several shapefiles ({', '.join(map(str, selected))}); choose one "
            f"by its name with --{role}-layer, or extract it."
        )
    if not directories:
        return source
    return "/".join(("/vsizip", Path(source).absolute().as_posix(), *directories.pop().parts))
