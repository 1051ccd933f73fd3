import { Client } from './client.js';

export type { Adapter, Database, Transaction } from './adapters.js';
export type { Batch, BatchHandler } from './batch.js';
export { binaryPath } from './binary.js';
export { type Cancellation, Client, type ClientOptions, type Enqueued, type Workflow } from './client.js';
export { ForebayError, InvalidError, LeaseLostError } from './errors.js';
export { type AbortReason, JobAbortedError, PermanentError, RetryError, Snooze } from './failures.js';
export type { Dependency, Job } from './job.js';
export { type Decoded, ExactNumber } from './json.js';
export type { Jobs, Kind, Payload } from './kinds.js';
export type { Middleware } from './middleware.js';
export type {
  JobOptions,
  NewJob,
  PublishOptions,
  RetryOptions,
  ScheduleOptions,
  SubscribeOptions,
  WorkflowOptions,
} from './options.js';
export { JobFailedError, type JobState, type TrackedJob, type WaitOptions, type WorkflowStatus } from './records.js';
export type { Id } from './sql.js';
export { type OpenTelemetry, useOpenTelemetry } from './tracing.js';
export {
  type BatchOptions,
  type Handler,
  type KindOptions,
  type RunOptions,
  Worker,
  type WorkerOptions,
} from './worker.js';

const client = new Client();

export const enqueue: Client['enqueue'] = client.enqueue;
export const enqueueMany: Client['enqueueMany'] = client.enqueueMany;
export const publish: Client['publish'] = client.publish;
export const subscribe: Client['subscribe'] = client.subscribe;
export const unsubscribe: Client['unsubscribe'] = client.unsubscribe;
export const cancel: Client['cancel'] = client.cancel;
export const setSchedule: Client['setSchedule'] = client.setSchedule;
export const removeSchedule: Client['removeSchedule'] = client.removeSchedule;
export const createWorkflow: Client['createWorkflow'] = client.createWorkflow;
export const closeWorkflow: Client['closeWorkflow'] = client.closeWorkflow;
export const cancelWorkflow: Client['cancelWorkflow'] = client.cancelWorkflow;
export const retryWorkflow: Client['retryWorkflow'] = client.retryWorkflow;
export const getJob: Client['getJob'] = client.getJob;
export const waitForResult: Client['waitForResult'] = client.waitForResult;
export const getWorkflow: Client['getWorkflow'] = client.getWorkflow;
export const waitForWorkflow: Client['waitForWorkflow'] = client.waitForWorkflow;
