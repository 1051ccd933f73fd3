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
  silent_workers: string[];
  holdup: { cause: string; text: string } | null;
  /** Whether `completed` is up to date. */
  is_counted: boolean;
  rate: number | null;
  trend: number[];
}

export interface Worker {
  name: string;
  jobs: number;
  idle_seconds: number;
}

/** A null is unknown. */
export interface Point {
  at: number;
  staged: number | null;
  waiting: number | null;
  rate: number | null;
}

export interface QueueSetup {
  /** Null until an enqueuer has seen the queue, or something has been set for it. */
  settings: Settings | null;
  rules: Rule[];
  more_rules: number;
}

/** Durations are text, as the command's flags take them. */
export interface Settings {
  delivery: string;
  lease: string;
  window: number;
  keep_dead: string | null;
  keep_history: string | null;
}

export interface Rule {
  /** Null for the whole queue, and `*` for each tenant. */
  tenant: string | null;
  concurrency: number | null;
  rate: number | null;
  per: string | null;
  paused: boolean;
  paused_until: string | null;
}

export interface Paged<Row> {
  jobs: Row[];
  next: Id | null;
}

export interface Preview {
  id: Id;
  tenant: string | null;
  attempt: number;
  payload_preview: string | null;
  last_error: string | null;
  /** The line of that error which says the most. */
  error_line: string | null;
}

export interface Job {
  id: Id;
  queue: string;
  kind: string;
  tenant: string | null;
  state: string;
  attempt: number;
  max_attempts: number;
  /** Whether no worker has read it yet. Null unless it is in flight, and its delivery can tell. */
  unread: boolean | null;
  cancel_requested: boolean;
  enqueued_at: string | null;
  run_at: string | null;
  ended_at: string | null;
}

export type JobRow = Job & Preview;

export interface DeadJob extends Preview {
  died_at: string | null;
  /** Exactly when it died, in Unix seconds. */
  as_of: number;
}

export interface JobDetail extends Job {
  waiting: string | null;
  holder: Worker | null;
  holder_error: string | null;
  moving_to: string | null;
  private: boolean;
  priority: number;
  order_key: string | null;
  unique_key: string | null;
  workflow: Id | null;
  expires_at: string | null;
  started_at: string | null;
  died_at: string | null;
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
  line: string;
  jobs: number;
  queues: string[];
  example_error: string;
  last_died_at: string | null;
}

/** What a few seconds of work on many jobs came to. */
export interface Progress {
  done: number;
  skipped: number;
  why_skipped: string | null;
  /** What to send back to go on, or null at the end. */
  rest: string | null;
}

/** The jobs that a change by filter would cover. */
export interface Matching {
  jobs: number;
  groups: { queue: string; kind: string; state: string; jobs: number }[];
  rest: string;
}

export interface Schedule {
  name: string;
  cron: string;
  time_zone: string;
  missed: string;
  queue: string;
  kind: string;
  payload: string;
  options: string[];
  paused: boolean;
  last_tick: string | null;
  next_tick: string | null;
  error: string | null;
}

export interface Kind {
  name: string;
  stored: string[];
  declared: string[];
  sidekiq_options: string | null;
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
