/** The names that an entry depends on, such as its tags, each with the stamp that its load got. */
export type StampedNames = readonly (readonly [name: string, stamp: string])[];

/**
 * What an entry holds. `empty` is `null` or `undefined`, `not-found` the response of a
 * `NotFoundException`, and `pass` a short-lived note that the last result could not be stored.
 */
export type EnvelopeKind = 'value' | 'empty' | 'not-found' | 'pass';

/** What is stored under a key. Times are epoch milliseconds on Redis's clock. */
export interface Envelope {
  /** Random, and different after each write. */
  readonly writeId: string;
  /** Set by `expire`: the value is stale even to a process whose clock runs a little behind. */
  readonly expired: boolean;
  /** The logical expiry: when the value stops being fresh. */
  readonly expiresAt: number;
  readonly loadedAt: number;
  /** How long the load took, in milliseconds. */
  readonly loadDuration: number;
  readonly kind: EnvelopeKind;
  readonly tags: StampedNames;
  /** The encoded value. */
  readonly payload: string;
}
