/** How a load ended. An `answer` is an error that is the origin's reply, such as a 404. */
export type Result =
  | { readonly status: 'value'; readonly value: unknown }
  | { readonly status: 'answer'; readonly error: unknown }
  | { readonly status: 'failure'; readonly error: unknown };

/** What a flight gives a call. `again` sends it round, to read once more. */
export type Outcome =
  | { readonly status: 'value'; take(immutable: boolean): unknown }
  | Exclude<Result, { status: 'value' }>
  | { readonly status: 'again' };

export const AGAIN: Outcome = { status: 'again' };
