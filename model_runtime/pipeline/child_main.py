"""The entry point of a run's child processes. They exit as soon as their standard input closes."""

import os
import signal
import sys
from types import SimpleNamespace

from model_runtime.pipeline.channel import Channel


def main() -> None:
    """Serve the parent's calls on `sys.argv[1]` threads. Their context has the `channel`."""
    # The parent handles Ctrl+C, which reaches the whole process group.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reader = os.fdopen(os.dup(0), "rb")
    writer = os.fdopen(os.dup(1), "wb")
    # A library's output would corrupt the channel. On Windows, a blocked read of standard input
    # would hang later imports.
    null_device = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_device, 0)
    os.dup2(null_device, 1)
    context = SimpleNamespace()
    context.channel = Channel(reader, writer, context, int(sys.argv[1]))
    context.channel.serve()
    os._exit(0)


if __name__ == "__main__":
    main()
