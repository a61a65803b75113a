"""Remote procedure calls in both directions between two processes, over a pair of pipes."""

import itertools
import pickle  # nosec B403
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, TypeVar

Result = TypeVar("Result")
_REQUEST, _RESULT, _FAILURE = range(3)


class ChannelClosedError(Exception):
    """The other process has exited, or has sent something that cannot be decoded."""


class RemoteCallError(Exception):
    """The function raised in the other process. The message is the exception's type."""


class Channel:
    """One end of a connection between a process and a child that it started.

    Args:
        reader: The pipe from the other process.
        writer: The pipe to it.
        context: The argument of every function that the other process sends.
        thread_count: How many of those functions may run at a time.
    """

    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], context: object, thread_count: int
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._context = context
        self._pool = ThreadPoolExecutor(thread_count)
        self._write_lock = threading.Lock()
        self._call_ids = itertools.count()
        self._calls: dict[int, Future[Any]] = {}
        self._is_closed = False

    def call(self, function: Callable[[Any], Result]) -> Result:
        """Return `function(context)` of the other process. Any thread may call this.

        Raises:
            RemoteCallError: `function` raised.
            ChannelClosedError: The other process has exited.
        """
        call_id = next(self._call_ids)
        future: Future[Result] = Future()
        self._calls[call_id] = future
        try:
            self._send(_REQUEST, call_id, function)
            return future.result()
        finally:
            del self._calls[call_id]

    def serve(self) -> None:
        """Receive calls and results until the other process exits, and then close the pipes."""
        # A truncated or undecodable pickle can raise any exception.
        with suppress(Exception):
            while True:
                self._receive_message()
        self._is_closed = True
        for future in list(self._calls.values()):
            if not future.done():
                future.set_exception(ChannelClosedError())
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._reader.close()
        with self._write_lock, suppress(OSError):
            self._writer.close()

    def _receive_message(self) -> None:
        # Only the process at the other end of this private pipe can write to it.
        kind, call_id, payload = pickle.load(self._reader)  # nosec B301
        if kind == _REQUEST:
            self._pool.submit(self._answer_call, call_id, payload)
        elif kind == _RESULT:
            self._calls[call_id].set_result(payload)
        else:
            self._calls[call_id].set_exception(RemoteCallError(payload))

    def _answer_call(self, call_id: int, function: Callable[[Any], object]) -> None:
        try:
            self._send(_RESULT, call_id, function(self._context))
        except BaseException as error:  # noqa: BLE001
            # The exception's message may hold a URL with its credentials.
            self._send(_FAILURE, call_id, type(error).__name__)

    def _send(self, kind: int, call_id: int, payload: object) -> None:
        message = pickle.dumps((kind, call_id, payload), protocol=5)
        with self._write_lock:
            if self._is_closed:
                raise ChannelClosedError
            try:
                self._writer.write(message)
                self._writer.flush()
            except OSError as error:
                raise ChannelClosedError from error
