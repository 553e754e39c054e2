import type { Cancel } from './runtime.js';

/** Gives a signal one listener, however many calls wait on it: Node warns past ten. */
export class AbortListeners {
  private readonly bySignal = new WeakMap<AbortSignal, Set<() => void>>();

  /** Runs `action` at once if the signal has aborted. */
  add(signal: AbortSignal, action: () => void): Cancel {
    if (signal.aborted) action();
    const actions = this.bySignal.get(signal) ?? this.listen(signal);
    actions.add(action);
    return () => actions.delete(action);
  }

  private listen(signal: AbortSignal): Set<() => void> {
    const actions = new Set<() => void>();
    this.bySignal.set(signal, actions);
    signal.addEventListener('abort', () => actions.forEach((action) => action()), { once: true });
    return actions;
  }
}
