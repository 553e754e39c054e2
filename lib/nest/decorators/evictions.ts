import { Injectable } from '@nestjs/common';
import { Snapshot } from '../../values/arguments.js';
import { Core } from '../../core/core.js';
import { hearingEvictAfter } from '../../validity/evict-after.js';
import { EvictionSet } from '../../validity/eviction-set.js';
import { findScope, requireScope, type Scope } from '../../options/scopes.js';
import * as parse from '../../options/parsers.js';
import { Settings } from '../../options/settings.js';
import { isObject } from '../../runtime/objects.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Write } from '../../validity/write.js';
import { addressOf } from '../handles/handle.js';
import { MethodFinder } from '../handles/method-finder.js';
import { type Declaration, labelOf } from './declaration.js';
import { runOriginal } from './methods.js';

/** An object with a value for each name of a method. */
function byMethod<T>(parseValue: parse.Parser<T>): parse.Parser<[name: string, value: T][]> {
  return (given, place) => {
    const names = isObject(given) ? Object.keys(given) : [];
    const schema = Object.fromEntries(names.map((name) => [name, parseValue]));
    return Object.entries(parse.options(schema)(given, place)) as [string, T][];
  };
}

const argumentList: parse.Parser<readonly unknown[]> = (value, place) => {
  if (Array.isArray(value)) return value as unknown[];
  throw parse.invalid(place, "an array of that method's arguments, such as [id]", value);
};

const named = parse.options({
  key: parse.texts,
  tags: parse.texts,
  methods: byMethod(argumentList),
});
const evictOptions = parse.options({
  key: parse.dynamic(parse.texts),
  tags: parse.dynamic(parse.texts),
  fromResult: parse.callback,
  methods: byMethod(parse.computed(argumentList)),
  of: parse.callback,
});

export type Names = ReturnType<typeof named>;
type Rule = ReturnType<typeof evictOptions> & { owner: string };

/** Enforces `@HotCacheEvict`. */
@Injectable()
export class Evictions {
  private readonly rules = new WeakMap<Declaration, Rule>();

  constructor(
    private readonly settings: Settings,
    private readonly core: Core,
    private readonly finder: MethodFinder,
    private readonly telemetry: Telemetry,
  ) {}

  /** Throws for a bad option, or a name that is no cached method. `prototype` is the provider's. */
  check(declaration: Declaration, prototype: object): void {
    const { owner, methods = [], of } = this.ruleOf(declaration);
    const holder = of ? of() : (Object.create(prototype) as object);
    for (const [name] of methods) this.finder.find(holder, name, owner);
  }

  async around(declaration: Declaration, self: object, args: unknown[]): Promise<unknown> {
    const rule = this.ruleOf(declaration);
    const run = (): unknown => runOriginal(declaration, self, args);
    if (!this.settings.enabled) return hearingEvictAfter(() => {}, run);

    const scope = findScope(this.settings);
    const report = (error: unknown): void =>
      this.telemetry.error('evict', error, this.telemetry.meter(labelOf(self, declaration.name)));
    // Named first: the method may change its arguments (TypeORM's `remove` unsets the id), and a
    // mistake found now stops a write that could not have been evicted.
    const evictions = new EvictionSet();
    for (const part of this.partsOf(rule, self, namesOf(rule, self, args), scope)) {
      evictions.addAll(part());
    }

    const work = async (write: Write): Promise<unknown> => {
      const result = await run();
      // The write is done. From here on, no failure may make it look as if it were not.
      const parts = await attempt(report, async () =>
        this.partsOf(rule, self, await resultNames(rule, self, result, args), scope),
      );
      for (const part of parts ?? []) await attempt(report, () => void write.add(part()));
      return result;
    };
    return this.core.invalidator.aroundWrite(evictions, work, report);
  }

  /** The evictions for some names, in parts that each can fail by itself. */
  private partsOf(
    { owner, of }: Rule,
    self: object,
    { tags = [], key = [], methods = [] }: Names,
    scope: Scope | undefined,
  ): (() => EvictionSet)[] {
    const parts = methods.map(([name, args]) => (): EvictionSet => {
      const method = this.finder.find(of ? of() : self, name, owner);
      const address = addressOf(method, args, `${owner}, for ${name}`, scope);
      return this.core.operations.evictionsOf('evict', address);
    });
    if (key.length > 0) {
      parts.unshift(() =>
        new EvictionSet().addKeys('evict', key, requireScope(this.settings, owner, scope)),
      );
    }
    return [...parts, () => new EvictionSet().addTags(tags)];
  }

  private ruleOf(declaration: Declaration): Rule {
    let rule = this.rules.get(declaration);
    if (!rule) this.rules.set(declaration, (rule = parseRule(declaration)));
    return rule;
  }
}

async function attempt<T>(
  report: (error: unknown) => void,
  work: () => T,
): Promise<Awaited<T> | void> {
  try {
    return await work();
  } catch (error) {
    report(error);
  }
}

/** A declaration's options, with all that one call names fixed before the method runs. */
export function namedNow(declaration: Declaration, self: object, args: unknown[]): object {
  const { key, tags, methods } = namesOf(parseRule(declaration), self, args);
  const fixed = methods.map(([name, list]) => {
    const copy = new Snapshot(list);
    return [name, () => copy.args] as const;
  });
  const names = { key: () => key, tags: () => tags, methods: Object.fromEntries(fixed) };
  return { ...(declaration.options as object), ...names };
}

export function namesOf(rule: Rule, self: object, args: unknown[]): Required<Names> {
  const { key = [], tags = [], methods = [] } = rule;
  return {
    key: parse.evaluate(key, self, args),
    tags: parse.evaluate(tags, self, args),
    methods: methods.map(([name, argsFor]) => [name, argsFor(self, args)]),
  };
}

export async function resultNames(
  rule: Rule,
  self: object,
  result: unknown,
  args: unknown[],
): Promise<Names> {
  // Awaited, or an `async` one would pass for an object that names nothing.
  const given: unknown = await rule.fromResult?.call(self, result, ...args);
  return named(given ?? {}, { owner: rule.owner, option: 'fromResult()' });
}

export function parseRule({ prototype, name, options }: Declaration): Rule {
  const place = { owner: `@HotCacheEvict on ${labelOf(prototype, name)}`, option: '' };
  const { of, ...rule } = evictOptions(options ?? {}, place);
  const given = Object.values(rule);
  if (given.length > 0 && given.every((names) => Array.isArray(names) && names.length === 0)) {
    const fix = 'Give `methods`, `key`, `tags` or `fromResult`, or none and call `evictAfter`.';
    throw parse.misconfigured(place, `name nothing to evict. ${fix}`);
  }
  if (of && /^class\b/.test(String(of))) {
    throw parse.misconfigured({ ...place, option: 'of' }, `must be \`() => ${of.name}\`.`);
  }
  return { ...rule, of, owner: place.owner };
}
