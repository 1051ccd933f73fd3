/**
 * Your kinds of job, and the payload of each. Declare them once, and `enqueue` and `handle` check both:
 *
 *     declare module 'forebay' {
 *       interface Jobs { 'email.welcome': { user_id: number } }
 *     }
 */
// biome-ignore lint/suspicious/noEmptyInterface: applications add to it.
export interface Jobs {}

/** A declared kind, or any string while none is declared. */
export type Kind = [keyof Jobs] extends [never] ? string : Extract<keyof Jobs, string>;

// biome-ignore lint/suspicious/noExplicitAny: as from JSON.parse, for applications that declare no kinds.
export type Untyped = any;

export type Payload<K extends string> = K extends keyof Jobs ? Jobs[K] : Untyped;
