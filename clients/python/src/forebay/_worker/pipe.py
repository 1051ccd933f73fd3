"""The `forebay work --pipe` child process, and the lines to and from it."""

import itertools
import json
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

from forebay import _binary
from forebay._job import Message
from forebay.errors import WorkerError

VERSION = 1

_READ_BYTES = 1 << 16
_GONE: Message = {"error": {"code": "lease_lost", "message": "the worker has stopped"}}


class Pipe:
    """Any thread may send. One thread reads, by iterating."""

    def __init__(self, flags: Sequence[str], environment: Mapping[str, str]):
        self.schema: str | None = None
        try:
            self._child = subprocess.Popen(
                [_binary.path(), "work", "--pipe", *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                # A kill of this process's group then spares the child, which reports the lost jobs.
                start_new_session=True,
            )
        except OSError as error:
            raise WorkerError(f"cannot start the forebay program: {error}") from error
        # It holds at most an outcome and a request for each running job. None closes the pipe.
        self._outgoing: SimpleQueue[Message | None] = SimpleQueue()
        self._numbers = itertools.count(1)
        self._requests: dict[int, Future[Message]] = {}
        self._is_closed = False
        self._lock = threading.Lock()
        threading.Thread(target=self._write, name="forebay-writer", daemon=True).start()

    def send(self, message: Message) -> None:
        """Never blocks, so it is safe in a signal handler and on an event loop."""
        self._outgoing.put(message)

    def request(self, message: Message) -> Future[Message]:
        reply: Future[Message] = Future()
        with self._lock:
            if self._is_closed:
                reply.set_result(_GONE)
            else:
                self._requests[number := next(self._numbers)] = reply
                self.send({**message, "request": number})
        return reply

    def __iter__(self) -> Iterator[list[Message]]:
        """Gives all the messages that have arrived together, until the child's output ends."""
        output = self._child.stdout
        assert output is not None
        while chunk := output.read1(_READ_BYTES):  # type: ignore[attr-defined]
            if not chunk.endswith(b"\n"):
                chunk += output.readline()
            # A line without its end is from a child that died.
            whole_lines = chunk[: chunk.rfind(b"\n") + 1]
            yield json.loads(b"[%b]" % whole_lines[:-1].replace(b"\n", b","))

    def answer(self, reply: Message) -> None:
        with self._lock:
            waiting = self._requests.pop(reply["request"])
        waiting.set_result(reply)

    def close(self) -> int:
        """Closes the pipe, waits for the child to exit, and returns its status."""
        with self._lock:
            self._is_closed = True
        for waiting in self._requests.values():
            waiting.set_result(_GONE)
        self._outgoing.put(None)
        assert self._child.stdout is not None
        self._child.stdout.close()
        return self._child.wait()

    def _write(self) -> None:
        assert self._child.stdin is not None
        encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
        # If the child has gone, the reader finds out why.
        with suppress(OSError), self._child.stdin as child_input:
            while (message := self._outgoing.get()) is not None:
                child_input.write(f"{encode(message)}\n".encode(errors="replace"))
                if self._outgoing.empty():
                    child_input.flush()
