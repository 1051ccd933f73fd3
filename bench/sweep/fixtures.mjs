// What the operations of the sweep work on, as PL/pgSQL. Each fixture makes one thing for each number
// from `lo` to `hi`, and that number is its id. `own` is the name of the run's queue.
// No enqueuer runs, so jobs are put in flight here as it would put them.

export const forEach = (statement) => `FOREACH i IN ARRAY ids LOOP ${statement}; END LOOP;`;

const COLUMNS = 'id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, enqueued_at, payload_bytes';
const moveTo = (table, columns, values) => `
  WITH taken AS (DELETE FROM forebay.staged_jobs WHERE id BETWEEN lo AND hi RETURNING *)
  INSERT INTO forebay.${table} (${COLUMNS}, ${columns}) SELECT ${COLUMNS}, ${values} FROM taken;`;

const stagedFor = (time) => `INSERT INTO forebay.staged_jobs (queue, kind, run_at, payload_bytes, laned) SELECT own, 'noop', ${time}, 2, false FROM unnest(ids);`;
export const staged = stagedFor('statement_timestamp()');
export const enqueued = (options) => forEach(`PERFORM forebay.enqueue('noop', queue => own, ${options})`);
export const tracked = enqueued("track_for => '1 hour'");
export const scheduled = stagedFor("now() + '1 day'") + moveTo('scheduled_jobs', 'attempt', '0');

// These three act on the jobs that an earlier fixture has staged. A job in flight has the entry id `1-ID`.
export const sent = `${moveTo('in_flight_jobs', 'attempt, epoch, seq', '1, 1, id')}
  INSERT INTO forebay.streams (queue, epoch, delivery) VALUES (own, 1, 'postgres');`;
export const offered = `${sent} INSERT INTO forebay.leases (queue, epoch, seq) SELECT own, 1, unnest(ids);`;
export const buried = moveTo('dead_jobs', 'attempt, errors', `1, '[{"error": "it broke"}]'`);

export const inFlight = staged + sent;
export const dead = staged + buried;

// One open workflow, whose id is `lo`, and the same with a member for each number.
export const workflow = "PERFORM forebay.create_workflow('sweep', open => true);";
export const members = `${workflow} PERFORM forebay.stage_members(lo, ARRAY(
  SELECT (own, 'noop', '{}', 2, NULL, now(), 12, 0, '', NULL, NULL, NULL)::forebay.new_member FROM unnest(ids)));`;
export const workflows = forEach("PERFORM forebay.enqueue('noop', queue => own, workflow => forebay.create_workflow('sweep', open => true))");

export const queues = forEach("PERFORM forebay.set_queue('q' || i, lease => '1 minute')");
export const kinds = forEach("PERFORM forebay.set_kind('k' || i, timeout => '1 minute')");
export const pausedTenants = forEach("PERFORM forebay.pause(own, 't' || i)");
export const schedules = forEach("PERFORM forebay.set_schedule('s' || i, '@yearly', 'noop', queue => own)");
export const subscriptions = forEach("PERFORM forebay.subscribe('s' || i, 'topic' || i, own)");

// The rows that no operation is about, with how many of each the smaller crowd has.
export const CROWD = [
  [3000, staged],
  [3000, scheduled],
  [3000, inFlight],
  [1000, dead],
  [1000, members],
  [300, enqueued("track_for => '1 hour', unique_key => i::text")],
  [300, `${queues} INSERT INTO forebay.streams (queue) SELECT 'q' || unnest(ids);`],
  [300, kinds],
  [300, pausedTenants],
  [300, schedules],
  [300, subscriptions],
  [300, workflows],
];
