import { Injectable } from '@nestjs/common';
import { Core } from '../../core/core.js';
import * as parse from '../../options/parsers.js';
import { findScope, requireScope, type Scope } from '../../options/scopes.js';
import { Settings } from '../../options/settings.js';
import { isObject } from '../../runtime/objects.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { hearingEvictAfter, type KeysAndTags, type Write } from '../../validity/write.js';
import { EvictionSet } from '../../validity/eviction-set.js';
import { copyOf } from '../../values/arguments.js';
import { addressOf, MethodFinder } from '../handles.js';
import { type Declaration, type Invoker, labelOf, runOriginal } from './decorators.js';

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

export type Names = Partial<KeysAndTags> & Pick<ReturnType<typeof named>, 'methods'>;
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
      const names = await resultNames(rule, self, result, args, report);
      for (const part of this.partsOf(rule, self, names, scope)) {
        try {
          void write.add(part());
        } catch (error) {
          report(error);
        }
      }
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

/** Runs a write where there is no cache. `hear` gets what it names: before, during and after it. */
export async function hearWrite(
  [declaration, self, args]: Parameters<Invoker['invoke']>,
  hear: (names: Names, rule: Rule) => void,
  report: (error: unknown) => void,
): Promise<unknown> {
  const rule = parseRule(declaration);
  const tell = (names: Names): void => hear(names, rule);
  tell(namesOf(rule, self, args));
  const result = await hearingEvictAfter(tell, () => runOriginal(declaration, self, args));
  tell(await resultNames(rule, self, result, args, report));
  return result;
}

function namesOf(
  { key = [], tags = [], methods = [] }: Rule,
  self: object,
  args: unknown[],
): Names {
  return {
    key: parse.evaluate(key, self, args),
    tags: parse.evaluate(tags, self, args),
    methods: methods.map(([name, argsFor]) => [name, copyOf(argsFor(self, args))]),
  };
}

async function resultNames(
  { fromResult, owner }: Rule,
  self: object,
  result: unknown,
  args: unknown[],
  report: (error: unknown) => void,
): Promise<Names> {
  try {
    // Awaited, or an `async` one would pass for an object that names nothing.
    const given: unknown = await fromResult?.call(self, result, ...args);
    return named(given ?? {}, { owner, option: 'fromResult()' });
  } catch (error) {
    report(error);
    return {};
  }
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
