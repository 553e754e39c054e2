import { Injectable } from '@nestjs/common';
import type { Target } from '../read/call.js';
import type { Address } from '../core/operations.js';
import { type Scope, scopeName } from '../options/scopes.js';
import * as parse from '../options/parsers.js';
import { type PartialPolicy, policyWith } from '../options/policy.js';
import { Settings } from '../options/settings.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { batchOf } from './batches.js';

const scopedPolicy = policyWith({ scope: scopeName });
const manyPolicy = policyWith({ scope: scopeName, maxBatch: parse.count });

/** Makes the targets of the service's calls, which name their keys and bring their own policy. */
@Injectable()
export class KeyTargets {
  private readonly warned = new Set<string>();

  constructor(
    private readonly settings: Settings,
    private readonly telemetry: Telemetry,
  ) {}

  /** `base` has the options that this operation need not be given. */
  one(
    owner: string,
    key: string,
    given: unknown,
    { load = () => {}, base }: { load?: Target['load']; base?: PartialPolicy } = {},
  ): Address {
    parse.text(key, { owner, option: 'key' });
    const { scope, ...own } = scopedPolicy(given ?? {}, this.placeOf(owner));
    const policy = this.settings.policyOf({ ...base, ...own }, owner);
    const target = { policy, meter: this.telemetry.meter(owner), key, load, hasManySources: true };
    return { owner, target, self: undefined, args: [key], scope };
  }

  many(owner: string, given: unknown, load: Target['load']): { target: Target; scope?: Scope } {
    const { scope, maxBatch, ...own } = manyPolicy(given ?? {}, this.placeOf(owner));
    const place = { owner, option: 'keys' };
    const target: Target = {
      policy: this.settings.policyOf(own, owner),
      meter: this.telemetry.meter(owner),
      key: (_self, [key]) => parse.text(key, place),
      load,
      hasManySources: true,
      batch: batchOf({ owner, maxBatch }),
    };
    return { target, scope };
  }

  /** Each operation warns once: its options are parsed on every call, and may be computed. */
  private placeOf(owner: string): parse.Place {
    if (this.warned.has(owner)) return { owner, option: '' };
    const warn = (warning: string): void => {
      this.warned.add(owner);
      this.telemetry.warn(warning, () => warning);
    };
    return { owner, option: '', warn };
  }
}
