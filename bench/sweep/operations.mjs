// The operations of the sweep. Each has a name, the fixture that it is `given`, and one of these:
//   each     a statement that runs for each number `i` of the fixture
//   all      a statement that runs once, for all of its `ids`
//   command  the arguments of the command `forebay`, whose queries are the Rust client's
// `grows` names each way in which its cost is known to grow, and why.
import * as fixture from './fixtures.mjs';

const { buried, dead, inFlight, members, scheduled, sent, staged, tracked, workflow, workflows } = fixture;

const enqueue = (options) => `ASSERT forebay.enqueue('noop', queue => own${options}) IS NOT NULL`;
const finds = (rows) => `ASSERT (SELECT count(answer) FROM (SELECT * FROM ${rows}) AS answer) > 0`;
const answersAll = (call, outcome) => `ASSERT (SELECT count(*) FROM forebay.${call} WHERE outcome = '${outcome}') = cardinality(ids)`;

const REWRITES = { together: 'rewrites one row' };
const READS_IN_FLIGHT = 'reads the jobs in flight';
const COUNTS = { beside: 'counts every row' };

const ENQUEUING = [
  { name: 'enqueue', each: enqueue('') },
  { name: 'enqueue, with an order key and a tenant', each: enqueue(", order_key => 'k', tenant => 't' || i") },
  { name: 'enqueue, tracked and unique', each: enqueue(", track_for => '1 hour', unique_key => i::text") },
  { name: 'enqueue, with a large payload', each: enqueue(", payload => to_jsonb(repeat('x', 3000))") },
  { name: 'enqueue, one unique key', each: enqueue(', unique_key => own') },
  { name: 'enqueue, one debounced job', each: enqueue(", unique_key => own, debounce => true, delay => '1 hour'") },
  { name: 'enqueue, one debounced job with new payloads', each: enqueue(', unique_key => own, debounce => true, payload => to_jsonb(i)'), grows: REWRITES },
  { name: 'INSERT INTO staged_jobs', each: "INSERT INTO forebay.staged_jobs (queue, kind) VALUES (own, 'noop')" },
  {
    name: 'enqueue_sidekiq',
    given: "PERFORM forebay.set_queue(own, delivery => 'sidekiq');",
    each: "PERFORM forebay.enqueue_sidekiq(jsonb_build_object('class', 'Noop', 'queue', own, 'args', ARRAY[i], 'retry', 3))",
  },
];

const WORKING = [
  { name: 'start', given: tracked + sent, each: "ASSERT forebay.start(i, '1-' || i) IS NOT NULL" },
  { name: 'report', given: tracked + sent, each: "ASSERT forebay.report(i, '1-' || i, progress => '1')" },
  { name: 'report, on one job', given: tracked + sent, each: "ASSERT forebay.report(lo, '1-' || lo, progress => to_jsonb(i))", grows: REWRITES },
  { name: 'complete', given: members + sent, each: "PERFORM forebay.complete(i, '1-' || i)" },
  { name: 'complete_many', given: tracked + sent, all: "PERFORM forebay.complete_many(ids, ARRAY(SELECT '1-' || unnest(ids)))" },
  { name: 'fail', given: inFlight, each: "ASSERT forebay.fail(i, '1-' || i, 'it broke') = 'scheduled'" },
  { name: 'snooze, pausing the queue', given: inFlight, each: "ASSERT forebay.snooze(i, '1-' || i, '1 hour', 'queue') = 'scheduled'", grows: REWRITES },
  { name: "a worker's lease from Postgres", given: staged + fixture.offered, each: finds("forebay.take_leases('w', own, i - 1, 1)") },
];

const MENDING = [
  { name: 'cancel, staged', given: staged, each: "ASSERT forebay.cancel(i) = 'withdrawn'" },
  { name: 'cancel, in flight', given: inFlight, each: "ASSERT forebay.cancel(i) = 'requested'" },
  { name: 'cancel, ended', each: "ASSERT forebay.cancel(i) = 'not_found'" },
  { name: 'cancel_many', given: members, all: answersAll('cancel_many(ids)', 'withdrawn') },
  { name: 'run_now', given: scheduled, each: finds("forebay.run_now(i) WHERE outcome = 'staged'") },
  { name: 'run_now, many', given: scheduled, all: answersAll('run_now(VARIADIC ids)', 'staged') },
  { name: 'move_jobs', given: staged, each: finds("forebay.move_jobs(ARRAY[i], 'other') WHERE outcome = 'moved'") },
  { name: 'move_jobs, many in flight', given: inFlight, all: answersAll("move_jobs(ids, 'other')", 'requested') },
  { name: 'retry_dead', given: dead, each: finds('forebay.retry_dead(i)') },
  { name: 'retry_dead, many', given: dead, all: finds('forebay.retry_dead(VARIADIC ids)') },
  { name: 'DELETE FROM dead_jobs', given: dead, each: 'DELETE FROM forebay.dead_jobs WHERE id = i; ASSERT FOUND' },
  { name: 'UPDATE jobs', given: staged, each: "UPDATE forebay.jobs SET payload = '1' WHERE id = i AND state = 'staged'; ASSERT FOUND" },
];

const READING = [
  { name: 'jobs, by id', given: staged, each: finds('forebay.jobs WHERE id = i'), grows: { beside: READS_IN_FLIGHT } },
  { name: 'tracked_jobs, by id', given: tracked + sent, each: finds('forebay.tracked_jobs WHERE id = i') },
  {
    name: 'job_history, by id',
    given: `${staged} PERFORM forebay.set_queue(own, keep_history => '1 hour'); PERFORM forebay.cancel_many(ids);`,
    each: finds('forebay.job_history WHERE id = i'),
  },
  {
    name: 'why_waiting',
    given: staged,
    // It looks no further unless someone holds the leader's lock.
    each: "PERFORM pg_advisory_xact_lock(hashtextextended('forebay.leader', 0)); ASSERT forebay.why_waiting(i) LIKE 'turn:%'",
    grows: { beside: READS_IN_FLIGHT },
  },
  { name: 'minute_counts', each: finds("forebay.minute_counts(own, '5 minutes')") },
];

const SETTINGS = [
  { name: 'set_queue', each: "PERFORM forebay.set_queue('q' || i, lease => '1 minute')" },
  { name: 'set_queue, one queue', each: "PERFORM forebay.set_queue(own, lease => '1 minute')" },
  { name: 'delete_queue', given: fixture.queues, each: "ASSERT forebay.delete_queue('q' || i) = 'deleted'", size: 50, grows: { beside: 'looks for its jobs in every table' } },
  { name: 'set_limits, of tenants', each: "PERFORM forebay.set_limits(own, 't' || i, concurrency => 5)" },
  { name: 'pause, of tenants', each: "PERFORM forebay.pause(own, 't' || i, now() + '1 hour')" },
  { name: 'pause, one queue', each: 'PERFORM forebay.pause(own)' },
  { name: 'resume, of tenants', given: fixture.pausedTenants, each: "PERFORM forebay.resume(own, 't' || i)" },
  { name: 'set_kind', each: "PERFORM forebay.set_kind('k' || i, timeout => '1 minute')" },
  { name: 'set_kind, one kind', each: "PERFORM forebay.set_kind(own, timeout => '1 minute')" },
  { name: 'set_sidekiq_options', each: `PERFORM forebay.set_sidekiq_options('k' || i, '{"retry": 3}')` },
];

const CRON = [
  { name: 'set_schedule', each: "PERFORM forebay.set_schedule('s' || i, '0 9 * * mon', 'noop', time_zone => 'Europe/Paris')" },
  { name: 'set_schedule, one schedule', each: "PERFORM forebay.set_schedule(own, '@daily', 'noop')" },
  { name: 'run_schedule', given: fixture.schedules, each: "ASSERT forebay.run_schedule('s' || i) IS NOT NULL" },
  { name: 'pause_schedule and resume_schedule', given: fixture.schedules, each: "ASSERT forebay.pause_schedule('s' || i) AND forebay.resume_schedule('s' || i)" },
  { name: 'remove_schedule', given: fixture.schedules, each: "ASSERT forebay.remove_schedule('s' || i)" },
];

const TOPICS = [
  { name: 'subscribe', each: "PERFORM forebay.subscribe('s' || i, own, own, filter => jsonb_build_object('customer', i))" },
  { name: 'unsubscribe', given: fixture.subscriptions, each: "ASSERT forebay.unsubscribe('s' || i)" },
  { name: 'publish', given: fixture.subscriptions, each: "ASSERT forebay.publish('topic' || i) = 1" },
  {
    name: 'publish, to one of many filters',
    given: fixture.forEach("PERFORM forebay.subscribe('s' || i, own, own, filter => jsonb_build_object('customer', i))"),
    each: "ASSERT forebay.publish(own, jsonb_build_object('customer', i)) = 1",
  },
  { name: 'publish, to many', given: fixture.forEach("PERFORM forebay.subscribe('s' || i, own, own)"), all: 'ASSERT forebay.publish(own) = cardinality(ids)' },
];

const WORKFLOWS = [
  { name: 'create_workflow, with a callback', each: enqueue(", workflow => forebay.create_workflow('sweep'), callback => 'ended'") },
  { name: 'enqueue, into a chain', given: workflow, each: enqueue(', workflow => lo, depends_on => CASE WHEN i > lo THEN ARRAY[i - 1] END') },
  { name: 'enqueue, depending on many', given: members, all: enqueue(', workflow => lo, depends_on => ids') },
  { name: 'close_workflow', given: workflows, each: 'ASSERT forebay.close_workflow(i)' },
  { name: 'cancel_workflow', given: workflows, each: 'ASSERT forebay.cancel_workflow(i)' },
  { name: 'cancel_workflow, of many in flight', given: members + sent, all: 'ASSERT forebay.cancel_workflow(lo)' },
  {
    name: 'retry_workflow, of many',
    given: `${members}${buried} PERFORM forebay.mark_members(ids, 'dead');`,
    all: 'ASSERT forebay.retry_workflow(lo) = cardinality(ids)',
  },
  { name: 'workflows, by id', given: workflows, each: finds('forebay.workflows WHERE id = i') },
  { name: 'workflow_jobs, of one', given: members, all: finds('forebay.workflow_jobs WHERE workflow = lo') },
];

const COMMANDS = [
  { name: 'forebay status', given: staged, command: () => 'status', grows: COUNTS },
  { name: 'forebay job ID', given: staged, command: ({ lo }) => `job ${lo}` },
  { name: 'forebay job list', given: staged, command: ({ own }) => `job list --queue ${own}` },
  { name: 'forebay job cancel', given: staged, command: ({ own }) => `job cancel --queue ${own} --yes` },
  { name: 'forebay job move', given: staged, command: ({ own }) => `job move --queue ${own} --to other` },
  { name: 'forebay dead summary', given: dead, command: ({ own }) => `dead summary --queue ${own}` },
  { name: 'forebay dead list', given: dead, command: ({ own }) => `dead list --queue ${own} --error broke` },
  { name: 'forebay dead export', given: dead, command: ({ own }) => `dead export --queue ${own}` },
  { name: 'forebay dead retry', given: dead, command: ({ own }) => `dead retry --queue ${own}` },
  { name: 'forebay workflow list', given: workflows, command: () => 'workflow list', size: 200 },
  { name: 'forebay workflow show', given: members, command: ({ lo }) => `workflow show ${lo}` },
];

export const OPERATIONS = [...ENQUEUING, ...WORKING, ...MENDING, ...READING, ...SETTINGS, ...CRON, ...TOPICS, ...WORKFLOWS, ...COMMANDS];
