"""Handlers in processes, and what is left when any process dies."""

import json
import os
import signal
import subprocess
import sys

import handlers
import pytest
from support import PATIENCE, both_deliveries, descendants, is_gone, until

import forebay

pools = pytest.mark.parametrize("pool", [{}, {"processes": 1}], ids=["threads", "processes"])


def spawn(site, options, **popen):
    return site.spawn([sys.executable, handlers.__file__, site.queue, json.dumps(options)], **popen)


def started(site, kind, payload=None, **options):
    job = site.enqueue(kind, payload, **options)
    until(lambda: site.get(job).progress)
    return job


def test_a_process_runs_middleware_batches_and_transactions(site):
    worker = handlers.create_worker(site.queue, processes=2)
    worker.handle_batch("double", size=2, within=0.01)(handlers.double_each)
    site.start(worker)

    assert site.wait(site.enqueue("complete")).result() in descendants(os.getpid())
    refused = site.wait(site.enqueue("complete", tenant="stranger"))
    assert int(refused.errors[0].message.removeprefix("refused in ")) in descendants(os.getpid())
    assert [site.wait(job).output for job in site.enqueue_many("double", [0, 3])] == [None, 6]


def test_a_timeout_kills_a_process_that_will_not_stop_and_what_it_started(site):
    site.start(handlers.create_worker(site.queue, processes=1))
    site.wait(site.enqueue("complete"))
    ended = site.wait(site.enqueue("spin", timeout=1))
    assert ended.result() == 2
    assert [is_gone(pid) for pid in ended.progress] == [True, True]


def test_a_cancel_lets_a_process_clean_up_and_a_crash_costs_one_attempt(site, tmp_path):
    site.start(handlers.create_worker(site.queue, processes=1))
    job = started(site, "tidy", str(tmp_path / "reason"))
    site.cancel(job)
    assert site.wait(job).state == "cancelled"
    assert (tmp_path / "reason").read_text() == "cancelled"

    crashed = site.wait(site.enqueue("crash"))
    assert crashed.result() == 2
    assert "exited with status 3" in crashed.errors[0].message


def test_handlers_that_a_process_cannot_import_are_refused_at_the_start(site, tmp_path):
    worker = site.worker(processes=1)
    worker.handle("k")(lambda job: None)
    with pytest.raises(forebay.WorkerError, match="top level of a module"):
        worker.run()

    unguarded = tmp_path / "unguarded.py"
    unguarded.write_text("import handlers\nhandlers.create_worker('q', processes=1).run()")
    ended = subprocess.run([sys.executable, unguarded], capture_output=True, timeout=PATIENCE)
    assert ended.returncode == 1 and b"must run the worker under" in ended.stderr


@pools
def test_a_handler_may_print_and_a_signal_to_every_process_is_a_graceful_stop(site, pool, tmp_path):
    worker = spawn(site, pool, stdout=subprocess.PIPE)
    assert site.wait(site.enqueue("noisy", 7)).result() == 7
    job = started(site, "finish_when_told", str(tmp_path / "go"))
    family = descendants(worker.pid)
    for pid in (worker.pid, *family):
        os.kill(pid, signal.SIGTERM)
    (tmp_path / "go").touch()

    assert worker.communicate(timeout=PATIENCE)[0].endswith(b"not JSON\nfrom a shell\n")
    assert worker.returncode == 0
    assert (site.wait(job).state, site.get(job).errors) == ("completed", [])
    until(lambda: all(map(is_gone, family)))


def test_a_second_signal_ends_the_worker_at_once(site):
    worker = spawn(site, {"grace": 600})
    job = started(site, "hold")
    family = descendants(worker.pid)
    worker.send_signal(signal.SIGINT)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 1
    until(lambda: all(map(is_gone, family)))
    assert site.get(job).state in ("staged", "scheduled", "in_flight")


@both_deliveries
@pools
def test_a_killed_worker_leaves_no_process_and_its_job_does_not_wait_for_the_lease(site, pool):
    site.sql("SELECT forebay.set_queue(%s, lease => '1 hour')", site.queue)
    worker = spawn(site, pool)
    job = started(site, "spin" if pool and sys.platform == "linux" else "hold")
    family = descendants(worker.pid)
    worker.kill()

    until(lambda: all(map(is_gone, family)))
    site.start(handlers.create_worker(site.queue))
    assert site.wait(job).result() == 2


@pools
def test_when_the_child_is_killed_the_worker_fails_and_the_job_is_retried(site, pool):
    site.sql("SELECT forebay.set_queue(%s, lease => '1 s')", site.queue)
    worker = spawn(site, pool, stderr=subprocess.PIPE)
    job = started(site, "hold")
    family = descendants(worker.pid)
    [child] = [pid for pid, command in family.items() if "work --pipe" in command]
    os.kill(child, signal.SIGKILL)

    assert b"the forebay process was killed by signal 9" in worker.communicate(timeout=PATIENCE)[1]
    assert worker.returncode == 1
    until(lambda: all(map(is_gone, family)))
    site.start(handlers.create_worker(site.queue))
    assert site.wait(job).result() == 2


def test_a_worker_in_a_daemon_thread_does_not_keep_its_program_from_exiting(site):
    program = (
        f"import handlers, threading; worker = handlers.create_worker({site.queue!r}, processes=1)\n"
        "threading.Thread(target=worker.run, daemon=True).start(); input()"
    )
    worker = site.spawn([sys.executable, "-c", program], stdin=subprocess.PIPE)
    started(site, "hold")
    family = descendants(worker.pid)
    worker.communicate(b"\n", timeout=PATIENCE)
    assert worker.returncode == 0
    until(lambda: all(map(is_gone, family)))


def test_an_idle_process_that_dies_is_replaced_at_no_jobs_cost(site):
    site.start(handlers.create_worker(site.queue, processes=1))
    first = site.wait(site.enqueue("pid")).result()
    os.kill(first, signal.SIGKILL)
    until(lambda: is_gone(first))
    after = site.wait(site.enqueue("pid"))
    assert after.result() != first and after.errors == []
