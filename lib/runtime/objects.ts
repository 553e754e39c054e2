export type Fields = Record<string | number, unknown>;

export function isObject(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null;
}

/** By a method, since an HTTP request has `aborted` too. */
export function isAbortSignal(value: unknown): value is AbortSignal {
  return isObject(value) && 'throwIfAborted' in value;
}

export function prototypeOf(value: object): object | null {
  return Object.getPrototypeOf(value) as object | null;
}

/** A copy of a text that is to be kept: V8's slice of a string keeps all of that string alive. */
export function detach(text: string): string {
  // V8 copies a shorter slice by itself. `structuredClone` would take several times as long.
  return text.length < 13 ? text : (JSON.parse(JSON.stringify(text)) as string);
}

export function classNameOf(value: object): string {
  return prototypeOf(value)?.constructor?.name || '(anonymous)';
}
