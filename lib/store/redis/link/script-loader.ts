import type { Script } from '../scripts/script.js';

/** Thrown by `call` when the server does not have the script. */
export const NO_SCRIPT = new Error('The server does not have this script yet.');

/** A redirection, or a flush, can come between a script's text and the calls that follow it. */
const TRIES_BY_HASH = 3;

/**
 * Gives one server the scripts that it lacks. It needs no `SCRIPT` permission, as EVAL also
 * loads, and it survives `SCRIPT FLUSH`.
 */
export class ScriptLoader {
  private readonly timesSent = new Map<Script, number>();

  /**
   * A whole burst can be on its way when the first NOSCRIPT comes back. Only that call sends the
   * text. The server works in order, so the others need only send the hash again, behind it.
   */
  async run<T>(script: Script, call: (name: string, body: string) => Promise<T>): Promise<T> {
    for (let tries = 1; tries <= TRIES_BY_HASH; tries++) {
      const before = this.timesSent.get(script);
      try {
        return await call('evalsha', script.sha);
      } catch (error) {
        if (error !== NO_SCRIPT) throw error;
      }
      if (this.timesSent.get(script) === before) break;
    }
    this.timesSent.set(script, (this.timesSent.get(script) ?? 0) + 1);
    return call('eval', script.source);
  }
}
