"""Turns what a handler returned or raised into the message that ends its attempt."""

import asyncio
import logging
import os
import traceback
from typing import Any

from forebay import _json
from forebay._job import Job, Message
from forebay._options import as_milliseconds
from forebay.errors import Cancelled, Failure, PauseQueue, PauseTenant, Permanent, Retry, Snooze

logger = logging.getLogger("forebay")

TRACEBACK_HEADING = "\nTraceback (most recent call last):\n"

# Postgres keeps this much of an error. A long message gets half, so that the traceback has room.
_ERROR_CHARACTERS = 2000
_FRAMES = 20
_OWN_CODE = os.path.dirname(__file__)


def outcome(job: Job[Any], result: object) -> Message:
    ref = job._fields["ref"]
    if isinstance(result, BaseException):
        return {"ref": ref, **_failure(job, result)}
    if job._completions:
        return {"type": "committed", "ref": ref}
    # Only these jobs keep an output, so the handler of any other may return what it likes.
    if result is None or not (job._fields.get("tracked") or job._fields.get("workflow")):
        return {"type": "done", "ref": ref}
    try:
        return {"type": "done", "ref": ref, "output": _json.dumps_output(result)}
    except Exception as error:
        # The work is done, and a retry would only repeat it and then fail in the same way.
        reason = f"the handler succeeded, but what it returned cannot be stored: {error}"
        return {"type": "permanent", "ref": ref, "error": _storable(reason)}


def _failure(job: Job[Any], error: BaseException) -> Message:
    if isinstance(error, Snooze):
        name = "pause_tenant" if isinstance(error, PauseTenant) else "snooze"
        name = "pause_queue" if isinstance(error, PauseQueue) else name
        return {"type": name, "delay_ms": as_milliseconds("delay", error.delay)}
    if isinstance(error, Cancelled | asyncio.CancelledError) and job.cancel_reason:
        return {"type": "retry", "error": f"the handler was stopped: {job.cancel_reason}"}
    if not isinstance(error, Failure):
        # The message is left out of the log, because it may quote the payload.
        frames = "".join(_frames(error)).rstrip()
        logger.warning("%r raised %s%s%s", job, type(error).__name__, TRACEBACK_HEADING, frames)
    message: Message = {
        "type": "permanent" if isinstance(error, Permanent) else "retry",
        "error": _storable(describe(error)),
    }
    if isinstance(error, Retry) and error.delay is not None:
        message["delay_ms"] = as_milliseconds("delay", error.delay)
    return message


def describe(error: BaseException) -> str:
    """The cause comes first, since lists of jobs show an error's first line."""
    try:
        text = str(error)[: _ERROR_CHARACTERS // 2]
    except Exception:
        text = "(its message cannot be printed)"
    if isinstance(error, Failure):
        text, cause = text or type(error).__name__, error.__cause__
        return text if cause is None or isinstance(cause, Failure) else f"{text}\n{describe(cause)}"
    name = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    head = f"{name}: {text}{TRACEBACK_HEADING}"
    frames = _frames(error)
    while len(frames) > 1 and len(head) + sum(map(len, frames)) > _ERROR_CHARACTERS:
        del frames[0]
    return head + "".join(frames)


def _frames(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__, -_FRAMES)
    return traceback.format_list([f for f in frames if not f.filename.startswith(_OWN_CODE)])


def _storable(text: str) -> str:
    printable = text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    return printable[:_ERROR_CHARACTERS]
