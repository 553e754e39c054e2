import { callsIn, type Effect, isScalar, valueOf } from './statement.js';

const MAX_CALLS = 200;

interface Outcomes {
  readonly commit: string | undefined;
  readonly rollback: string | undefined;
}

/**
 * What is known of a connection's role and settings, from the statements that it has run. This
 * spares a load from asking. Whatever is in doubt is forgotten.
 */
export class SessionSettings {
  private readonly known = new Map<string, string>();
  /** What the settings that this transaction has set will be after it. */
  private readonly atEnd = new Map<string, Outcomes>();
  private isUnknownAtEnd = false;
  private readonly calls = new Set<string>();

  get(name: string): string | undefined {
    return this.known.get(name);
  }

  learn(name: string, value: string | undefined): void {
    if (value === undefined) this.known.delete(name);
    else this.known.set(name, value);
  }

  forget(): void {
    this.known.clear();
    this.atEnd.clear();
    this.calls.clear();
    this.isUnknownAtEnd = true;
  }

  /** Whether one of these functions was called since this was last asked. */
  hasCalled(functions: readonly string[]): boolean {
    const has = functions.some((name) => this.calls.has(name));
    this.calls.clear();
    return has;
  }

  noteCalls(text: string): void {
    if (this.known.size === 0 && this.atEnd.size === 0) return;
    for (const name of callsIn(text)) this.calls.add(name);
    if (this.calls.size > MAX_CALLS || this.calls.has('set_config')) this.forget();
  }

  ran(effects: readonly Effect[], values: readonly unknown[] | undefined): void {
    for (const effect of effects) {
      if (effect.type === 'unknown') this.forget();
      else if (effect.type === 'commit' || effect.type === 'rollback') this.end(effect.type);
      else if (effect.type === 'set') {
        const { name, value, isLocal } = effect;
        this.set(valueOf(name, values), valueOf(value, values), valueOf(isLocal, values));
      }
    }
  }

  /** An error undoes what its transaction has set, and hides how far its own text got. */
  failed(effects: readonly Effect[]): void {
    const isData = ({ type }: Effect): boolean => type === 'read' || type === 'write';
    if (this.atEnd.size > 0 || !effects.every(isData)) this.forget();
  }

  end(outcome: keyof Outcomes): void {
    for (const [name, outcomes] of this.atEnd) this.learn(name, outcomes[outcome]);
    if (this.isUnknownAtEnd) this.known.clear();
    this.atEnd.clear();
    this.isUnknownAtEnd = false;
  }

  private set(given: unknown, value: unknown, isLocal: unknown): void {
    if (typeof given !== 'string' || typeof isLocal !== 'boolean') return this.forget();
    const name = given.toLowerCase();
    const text = isScalar(value) && value !== 'none' ? String(value) : undefined;
    const before = this.atEnd.get(name) ?? { commit: this.get(name), rollback: this.get(name) };
    this.atEnd.set(name, isLocal ? before : { ...before, commit: text });
    this.learn(name, text);
  }
}

/** The schemas in which a name is looked for, in order. */
export function schemasOf(searchPath: string, role: string): string[] {
  const schemas = Array.from(searchPath.matchAll(/"((?:[^"]|"")*)"|[^\s,]+/g), ([word, quoted]) => {
    const name = quoted?.replaceAll('""', '"') ?? word.replace(/[A-Z]/g, (it) => it.toLowerCase());
    return name === '$user' ? role : name;
  });
  return schemas.includes('pg_catalog') ? schemas : ['pg_catalog', ...schemas];
}
