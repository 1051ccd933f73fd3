"""What Forebay raises, and what a handler raises to choose its job's outcome."""

from forebay._options import Duration, as_timedelta


class Error(Exception):
    """The base of the errors that are Forebay's own."""


class NoTransaction(Error):
    """The connection is in autocommit mode, outside any transaction."""


class NotFound(Error, LookupError):
    """There is no such job or workflow, or its record is no longer kept."""


class JobFailed(Error):
    """The job whose result was asked for is dead, or was cancelled."""


class LeaseLost(Error):
    """This attempt was taken back or cancelled, so it can no longer change its job."""


class WorkerError(Error):
    """The worker could not start, or could not go on."""


class Cancelled(BaseException):
    """Stops a handler whose attempt was cancelled. `except Exception` lets it pass."""


class Failure(Exception):
    """The base of what a handler raises to choose an outcome."""


class Permanent(Failure):
    """Makes the job dead at once, whatever attempts it has left."""


class Retry(Failure):
    """Fails the attempt, as any exception does. `delay` replaces the backoff."""

    def __init__(
        self, message: str = "the handler asked for a retry", delay: Duration | None = None
    ):
        super().__init__(message)
        self.delay = None if delay is None else as_timedelta("delay", delay)


class Snooze(Failure):
    """Runs the job again after `delay`, without using up an attempt."""

    def __init__(self, delay: Duration):
        super().__init__(delay)
        self.delay = as_timedelta("delay", delay)


class PauseTenant(Snooze):
    """Snoozes the job, and starts no other job of its tenant in its queue for as long."""


class PauseQueue(Snooze):
    """Snoozes the job, and starts no other job of its queue for as long."""
