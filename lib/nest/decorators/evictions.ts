import { Injectable } from '@nestjs/common';
import { Snapshot } from '../../values/arguments.js';
import { Core } from '../../core/core.js';
import { EvictionSet } from '../../validity/eviction-set.js';
import { findScope, requireScope } from '../../options/scopes.js';
import * as parse from '../../options/parsers.js';
import { Settings } from '../../options/settings.js';
import { isObject } from '../../runtime/objects.js';
import { Telemetry } from '../../telemetry/telemetry.js';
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

type Names = ReturnType<typeof named>;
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
    const { owner, fromResult } = rule;
    if (!this.settings.enabled) return runOriginal(declaration, self, args);

    const evictions = new EvictionSet();
    const scope = findScope(this.settings);
    const addKeys = (keys: string[]): void => {
      if (keys.length === 0) return;
      evictions.addKeys('evict', keys, requireScope(this.settings, owner, scope));
    };
    const add = (names: Names, onMistake: (error: unknown) => void): void => {
      evictions.addTags(names.tags ?? []);
      addKeys(names.key ?? []);
      for (const [name, list] of names.methods ?? []) {
        try {
          addKeys(this.keysOf(rule, self, name, list));
        } catch (error) {
          onMistake(error);
        }
      }
    };
    // Named first: the method may change its arguments (TypeORM's `remove` unsets the id), and a
    // mistake found now stops a write that could not have been evicted.
    add(namesOf(rule, self, args), (error) => {
      throw error;
    });
    const result = await runOriginal(declaration, self, args);

    // The write is done. From here on, no failure may make it look as if it were not.
    const meter = this.telemetry.meter(labelOf(self, declaration.name));
    const report = (error: unknown): void => this.telemetry.error('evict', error, meter);
    try {
      // Awaited, or an `async` one would pass for an object that names nothing.
      const given: unknown = await fromResult?.call(self, result, ...args);
      add(named(given ?? {}, { owner, option: 'fromResult()' }), report);
    } catch (error) {
      report(error);
    }
    await this.core.invalidator.afterCommit(evictions, report);
    return result;
  }

  private keysOf({ owner, of }: Rule, self: object, name: string, args: unknown): string[] {
    const method = this.finder.find(of ? of() : self, name, owner);
    return this.core.operations.keys(addressOf(method, args, `${owner}, for ${name}`));
  }

  private ruleOf(declaration: Declaration): Rule {
    let rule = this.rules.get(declaration);
    if (!rule) this.rules.set(declaration, (rule = parseRule(declaration)));
    return rule;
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

function namesOf(rule: Rule, self: object, args: unknown[]): Required<Names> {
  const { key = [], tags = [], methods = [] } = rule;
  return {
    key: parse.evaluate(key, self, args),
    tags: parse.evaluate(tags, self, args),
    methods: methods.map(([name, argsFor]) => [name, argsFor(self, args)]),
  };
}

function parseRule({ prototype, name, options }: Declaration): Rule {
  const place = { owner: `@HotCacheEvict on ${labelOf(prototype, name)}`, option: '' };
  const { of, ...rule } = evictOptions(options ?? {}, place);
  if (Object.values(rule).every((names) => Array.isArray(names) && names.length === 0)) {
    const fix = 'Give `methods`, `key`, `tags` or `fromResult`.';
    throw parse.misconfigured(place, `name nothing to evict. ${fix}`);
  }
  if (of && /^class\b/.test(String(of))) {
    throw parse.misconfigured({ ...place, option: 'of' }, `must be \`() => ${of.name}\`.`);
  }
  return { ...rule, of, owner: place.owner };
}
