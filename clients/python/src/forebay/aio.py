"""The functions of `forebay`, for asyncpg and for async psycopg and SQLAlchemy."""

from forebay import _reads, _writes
from forebay._drivers import awaitable as _awaitable

enqueue = _awaitable(_writes.enqueue)
enqueue_many = _awaitable(_writes.enqueue_many)
publish = _awaitable(_writes.publish)
subscribe = _awaitable(_writes.subscribe)
unsubscribe = _awaitable(_writes.unsubscribe)
set_schedule = _awaitable(_writes.set_schedule)
remove_schedule = _awaitable(_writes.remove_schedule)
cancel = _awaitable(_writes.cancel)
create_workflow = _awaitable(_writes.create_workflow)
close_workflow = _awaitable(_writes.close_workflow)
cancel_workflow = _awaitable(_writes.cancel_workflow)
retry_workflow = _awaitable(_writes.retry_workflow)
complete = _awaitable(_writes.complete)
complete_many = _awaitable(_writes.complete_many)

get_job = _awaitable(_reads.get_job)
wait_for = _awaitable(_reads.wait_for)
get_workflow = _awaitable(_reads.get_workflow)
workflow_jobs = _awaitable(_reads.workflow_jobs)
wait_for_workflow = _awaitable(_reads.wait_for_workflow)
