// What the server sends, as far as the page uses it. Times are RFC 3339 unless they are numbers.

import type { Child } from "./dom.js";

export type Page = (query: Record<string, string>, snapshot: Snapshot) => Promise<Child>;
export type Id = number | string;

export interface Snapshot {
  read_only: boolean;
  schema: string;
  /** Of the figures, in seconds. Null until Postgres has been read once. */
  age: number | null;
  error: string | null;
  leader: string | null;
  faults: string[];
  redis: { error: string | null; is_full: boolean; nodes: RedisNode[] } | null;
  queues: Queue[];
  queues_left_out: number;
}

export interface RedisNode {
  address: string;
  version: string;
  used_memory: number;
  max_memory: number;
}

export interface Queue {
  name: string;
  delivery: string;
  scheduled: number;
  staged: number;
  in_flight: number;
  undelivered: number | null;
  running: number | null;
  completed: number;
  dead: number;
  approximate: string[];
  oldest_age_seconds: number | null;
  paused: boolean;
  paused_tenants: number;
  workers: Worker[] | null;
  holdup: { text: string } | null;
  rate: number;
  trend: number[];
}

export interface Worker {
  name: string;
  jobs: number;
  idle_seconds: number;
}

export interface Point {
  at: number;
  staged: number;
  waiting: number;
  rate: number;
}

export interface Paged<Row> {
  jobs: Row[];
  next: Id | null;
}

interface Job {
  id: Id;
  queue: string;
  kind: string;
  tenant: string | null;
  attempt: number;
}

export interface JobRow extends Job {
  state: string;
  max_attempts: number;
  enqueued_at: string | null;
  payload_preview: string | null;
  last_error: string | null;
}

export interface DeadJob extends Job {
  died_at: string | null;
  /** Exactly when it died, in Unix seconds. */
  as_of: number;
  payload_preview: string;
  last_error: string | null;
}

export interface JobDetail extends Job {
  state: string;
  waiting: string | null;
  holder: Worker | null;
  holder_error: string | null;
  max_attempts: number;
  priority: number;
  order_key: string | null;
  unique_key: string | null;
  workflow: Id | null;
  enqueued_at: string | null;
  run_at: string | null;
  expires_at: string | null;
  started_at: string | null;
  ended_at: string | null;
  errors: { attempt: number; at: string; error: string }[];
}

export interface JobAnswer {
  job: JobDetail;
  /** Exactly when it died, in Unix seconds, if it is dead. */
  as_of: number | null;
  values: Record<
    "payload" | "headers" | "progress" | "output",
    { text: string; is_cut: boolean } | null
  >;
}

export interface Summary {
  jobs: number;
  approximate: boolean;
  groups: Group[];
  more_groups: number;
  as_of: number;
}

export interface Group {
  group: string;
  kind: string;
  error: string;
  jobs: number;
  queues: string[];
  example_error: string;
  last_died_at: string | null;
}

export interface Mended {
  done: number;
  key_held: number;
  is_finished: boolean;
}

export interface Schedule {
  name: string;
  cron: string;
  time_zone: string;
  missed: string;
  queue: string;
  kind: string;
  last_tick: string | null;
  next_tick: string | null;
  error: string | null;
}

export interface Subscription {
  name: string;
  topic: string;
  queue: string;
  /** Null if each job's kind is its event's topic. */
  kind: string | null;
  filter: string | null;
  options: string[];
}

export interface Workflow {
  id: Id;
  name: string;
  state: string;
  total: number;
  completed: number;
  dead: number;
  cancelled: number;
  open: boolean;
  cancelling: boolean;
  created_at: string;
  ended_at: string | null;
}

export interface Graph extends Workflow {
  steps: Step[];
  more_steps: number;
  holdup: { step: Id; job: Id; kind: string; state: string; reason: string | null } | null;
}

/** One job, or all the members of a kind that has many. */
export interface Step {
  id: Id;
  kind: string;
  callback: string | null;
  after: Id[];
  jobs: number;
  completed: number;
  dead: number;
  cancelled: number;
  /** The job that most needs attention, and its state. */
  job: Id;
  state: string;
}
