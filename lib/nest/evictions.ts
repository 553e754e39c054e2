import { Injectable } from '@nestjs/common';
import { Core } from '../core/core.js';
import { findScope, requireScope, type Scope } from '../core/scopes.js';
import * as parse from '../options/parsers.js';
import { Settings } from '../options/settings.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { type Declaration, labelOf } from './declaration.js';
import { runOriginal } from './methods.js';

const named = parse.options({ key: parse.texts, tags: parse.texts });
const evictOptions = parse.options({
  key: parse.dynamic(parse.texts),
  tags: parse.dynamic(parse.texts),
  fromResult: parse.callback,
});

type Rule = ReturnType<typeof evictOptions> & { owner: string };

/** Enforces `@HotCacheEvict`. */
@Injectable()
export class Evictions {
  private readonly rules = new WeakMap<Declaration, Rule>();

  constructor(
    private readonly settings: Settings,
    private readonly core: Core,
    private readonly telemetry: Telemetry,
  ) {}

  ruleOf(declaration: Declaration): Rule {
    let rule = this.rules.get(declaration);
    if (!rule) this.rules.set(declaration, (rule = parseRule(declaration)));
    return rule;
  }

  async around(declaration: Declaration, self: object, args: unknown[]): Promise<unknown> {
    const { owner, key = [], tags = [], fromResult } = this.ruleOf(declaration);
    if (!this.settings.enabled) return runOriginal(declaration, self, args);

    // Named first: the method may change its arguments (TypeORM's `remove` unsets the id), and a
    // mistake found now stops a write that could not have been evicted.
    const keys = parse.evaluate(key, self, args);
    const tagList = parse.evaluate(tags, self, args);
    const scope = keys.length > 0 ? requireScope(this.settings, owner) : findScope(this.settings);
    const result = await runOriginal(declaration, self, args);

    // The write is done. From here on, no failure may make it look as if it were not.
    const meter = this.telemetry.meter(labelOf(self, declaration.name));
    const report = (error: unknown): void => this.telemetry.error('evict', error, meter);
    const all = { keys: new Set(keys), tags: new Set(tagList) };
    try {
      // Awaited, or an `async` one would pass for an object that names nothing.
      const given: unknown = await fromResult?.call(self, result, ...args);
      const more = named(given ?? {}, { owner, option: 'fromResult()' });
      for (const name of more.key ?? []) all.keys.add(name);
      for (const name of more.tags ?? []) all.tags.add(name);
    } catch (error) {
      report(error);
    }
    await this.defer(report, async () => {
      const byKey = this.evictKeys([...all.keys], scope, owner);
      await Promise.all([
        byKey.catch(report),
        this.core.invalidator.tags([...all.tags]).catch(report),
      ]);
    });
    return result;
  }

  private async evictKeys(keys: string[], scope: Scope | undefined, owner: string): Promise<void> {
    if (keys.length === 0) return;
    await this.core.invalidator.keys('evict', keys, requireScope(this.settings, owner, scope));
  }

  /** A hook that fails, as some do outside a transaction, must not cost the eviction. */
  private async defer(report: (error: unknown) => void, evict: () => Promise<void>): Promise<void> {
    const { deferEvict } = this.settings;
    try {
      if (deferEvict) return void (await deferEvict(evict));
    } catch (error) {
      report(error);
    }
    await evict();
  }
}

/** A declaration's options, with the keys and tags of one call fixed before the method runs. */
export function namedNow(declaration: Declaration, self: object, args: unknown[]): object {
  const { key = [], tags = [] } = parseRule(declaration);
  const [keys, tagList] = [key, tags].map((names) => parse.evaluate(names, self, args));
  return { ...(declaration.options as object), key: () => keys, tags: () => tagList };
}

function parseRule({ prototype, name, options }: Declaration): Rule {
  const place = { owner: `@HotCacheEvict on ${labelOf(prototype, name)}`, option: '' };
  const rule = evictOptions(options ?? {}, place);
  if (Object.values(rule).every((names) => Array.isArray(names) && names.length === 0)) {
    throw parse.misconfigured(place, 'name nothing to evict. Give `key`, `tags` or `fromResult`.');
  }
  return { ...rule, owner: place.owner };
}
