"""File operations whose correct form depends on the operating system or the file system."""

import ctypes
import sys
from collections.abc import Iterable
from pathlib import Path

from model_runtime.core.errors import HimecError

WINDOWS_DRIVE_REMOTE = 4
LINUX_MOUNT_TABLE = Path("/proc/self/mounts")
NETWORK_FILESYSTEM_TYPES = ("nfs", "cifs", "smb", "9p", "afs", "ceph", "lustre", "gpfs", "fuse.")


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise `HimecError` if Windows would refuse to replace or delete one of the existing files."""
    for path in paths:
        try:
            # This changes nothing, but needs the same access as a deletion.
            path.replace(path)
        except PermissionError as error:
            raise HimecError(
                f"The output {path} is open in another program; close it there, or remove its "
                "layer from QGIS."
            ) from error


def is_on_network_drive(path: Path) -> bool:
    """Return whether `path` is, or may be, on a network file system."""
    path = path.resolve()
    if sys.platform == "win32":
        drive_type = ctypes.windll.kernel32.GetDriveTypeW(path.anchor)
        return path.drive.startswith("\\\\") or bool(drive_type == WINDOWS_DRIVE_REMOTE)
    if not LINUX_MOUNT_TABLE.exists():
        # macOS mounts shares, and external disks too, under /Volumes.
        return path.is_relative_to("/Volumes")
    lines = LINUX_MOUNT_TABLE.read_text("utf-8", "surrogateescape").splitlines()
    mounts = (line.split(" ")[1:3] for line in lines)
    types = {Path(directory.replace(r"\040", " ")): name for directory, name in mounts}
    filesystem_type = next((types[parent] for parent in path.parents if parent in types), "")
    return filesystem_type.startswith(NETWORK_FILESYSTEM_TYPES)
