import { Injectable } from '@nestjs/common';
import { Core } from '../../core/core.js';
import * as parse from '../../options/parsers.js';
import { findScope, requireScope } from '../../options/scopes.js';
import { Settings } from '../../options/settings.js';
import { isObject } from '../../runtime/objects.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { KeysAndTags, Write } from '../../validity/write.js';
import { EvictionSet } from '../../validity/eviction-set.js';
import { copyOf } from '../../values/arguments.js';
import { addressOf, argumentList, MethodFinder } from '../handles.js';
import { type Declaration, type Invoker, labelOf, NO_CACHE, runOriginal } from './decorators.js';

/** An object with a value for each name of a method. */
function byMethod<T>(parseValue: parse.Parser<T>): parse.Parser<[name: string, value: T][]> {
  return (given, place) => {
    const names = isObject(given) ? Object.keys(given) : [];
    const schema = Object.fromEntries(names.map((name) => [name, parseValue]));
    return Object.entries(parse.options(schema)(given, place)) as [string, T][];
  };
}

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

export type Names = Partial<KeysAndTags> & Pick<ReturnType<typeof named>, 'methods'>;
export type Rule = ReturnType<typeof evictOptions> & { owner: string };

/** Enforces `@HotCacheEvict`. */
@Injectable()
export class Evictions {
  constructor(
    private readonly settings: Settings,
    private readonly core: Core,
    private readonly finder: MethodFinder,
    private readonly telemetry: Telemetry,
  ) {}

  /** Throws for a bad option, or a name that is no cached method. `prototype` is the provider's. */
  check(declaration: Declaration, prototype: object): void {
    const { owner, methods = [], of } = parseRule(declaration);
    const holder = of ? of() : (Object.create(prototype) as object);
    for (const [name] of methods) this.finder.find(holder, name, owner);
  }

  async around(...call: Parameters<Invoker['invoke']>): Promise<unknown> {
    const { settings, core, finder, telemetry } = this;
    if (!settings.enabled) return NO_CACHE.invoke(...call);
    const [{ name }, self] = call;
    const scope = findScope(settings);
    const report = (error: unknown): void =>
      telemetry.error('evict', error, telemetry.meter(labelOf(self, name)));

    const evictionsOf = ({ tags = [], key = [], methods = [] }: Names, rule: Rule): EvictionSet => {
      const evictions = new EvictionSet();
      const { owner, of } = rule;
      if (key.length > 0) evictions.addKeys('evict', key, requireScope(settings, owner, scope));
      for (const [name, args] of methods) {
        const method = finder.find(of ? of() : self, name, owner);
        const address = addressOf(method, args, `${owner}, for ${name}`, scope);
        core.operations.addTo(evictions, 'evict', address);
      }
      return evictions.addTags(tags);
    };
    const work = (write: Write): Promise<unknown> =>
      runWrite(call, (names, rule) => write.add(evictionsOf(names, rule)), report);
    return core.invalidator.around('write', work, report);
  }
}

/** Runs a write. `hear` gets what its options name, and the write waits for what that returns. */
export async function runWrite(
  [declaration, self, args]: Parameters<Invoker['invoke']>,
  hear: (names: Names, rule: Rule) => Promise<void> | void,
  report: (error: unknown) => void,
): Promise<unknown> {
  const rule = parseRule(declaration);
  const { key = [], tags = [], methods = [], fromResult, owner } = rule;
  // Named first: the method may change its arguments (TypeORM's `remove` unsets the id), and a
  // mistake found now stops a write that could not have been evicted.
  const before: Names = {
    key: parse.evaluate(key, self, args),
    tags: parse.evaluate(tags, self, args),
    methods: methods.map(([name, argsFor]) => [name, copyOf(argsFor(self, args))]),
  };
  const recording = hear(before, rule);
  if (recording) await recording;
  const result = await runOriginal(declaration, self, args);

  // The write is done. No failure may now hide that, or cost another of its evictions.
  try {
    const given: unknown = await fromResult?.call(self, result, ...args);
    const { methods = [], key, tags } = named(given ?? {}, { owner, option: 'fromResult()' });
    const parts = [{ key }, ...methods.map((one) => ({ methods: [one] })), { tags }];
    await Promise.all(parts.map((part) => Promise.resolve().then(() => void hear(part, rule))));
  } catch (error) {
    report(error);
  }
  return result;
}

function parseRule({ prototype, name, options }: Declaration): Rule {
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
