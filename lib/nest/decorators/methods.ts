import { Injectable } from '@nestjs/common';
import { CacheConfigError } from '../../errors.js';
import * as parse from '../../options/parsers.js';
import { policyWith, SOURCE_VERSION } from '../../options/policy.js';
import { Settings } from '../../options/settings.js';
import type { Target } from '../../read/call.js';
import { prototypeOf } from '../../runtime/objects.js';
import { digest } from '../../runtime/store-name.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { type CacheType, classOf, isCodec } from '../../values/cache-type.js';
import { defaultKeys } from '../../values/default-key.js';
import { batchOf, idKey } from '../batches.js';
import { Instances } from '../wiring/instances.js';
import { type Declaration, labelOf, runOriginal } from './decorators.js';

const hotCacheOptions = policyWith({ key: parse.dynamic(parse.text) });
const manyOptions = policyWith({
  key: parse.computed(idKey),
  idOf: parse.callback,
  maxBatch: parse.count,
});

export const GIVE_A_KEY =
  'A default key is the same for all instances, so give the method a `key` that has all that its ' +
  'result depends on, such as key(id) { return `${this.tenant}:product:${id}`; }.';

/** It is in the header of each entry. */
const VERSION_LENGTH = 12;

interface Resolved {
  readonly declaration: Declaration;
  readonly prototype: object;
  readonly target: Target;
  /** What calls use: `target`, or one that bypasses the cache. */
  called: Target;
  /** The state of the application's providers in which `called` was chosen. */
  state: number;
}

/** This application's cached methods: each is resolved once for each class that has it. */
@Injectable()
export class Methods {
  private readonly resolved = new WeakMap<object, Map<Declaration, Resolved>>();
  /** Spares a run of calls to one method two lookups each. */
  private latest: Resolved | undefined;
  private readonly prefixOwners = new Map<string, object>();
  /** Each method may have all the entities of the application in its `types`. */
  private readonly sources = new WeakMap<object, string>();

  constructor(
    private readonly settings: Settings,
    private readonly telemetry: Telemetry,
    private readonly instances: Instances,
  ) {}

  /** `prototype` is that of the instance, which may inherit the method. */
  targetOf(declaration: Declaration, prototype: object): Target {
    return this.find(declaration, prototype).target;
  }

  /** A default key does not show the instance, so it is used only where all instances are alike. */
  targetOfCall(declaration: Declaration, prototype: object): Target {
    let found = this.latest;
    if (found?.declaration !== declaration || found.prototype !== prototype) {
      found = this.latest = this.find(declaration, prototype);
    }
    const state = this.instances.changes + this.instances.modules.size;
    if (found.state === state) return found.called;

    const { target } = found;
    const why = target.keyPrefix === undefined ? undefined : this.instances.of(prototype).differ;
    found.called = why ? this.bypassing(target, why) : target;
    found.state = state;
    return found.called;
  }

  private bypassing(target: Target, why: string): Target {
    const line = `${target.meter.method} is not cached, as its class ${why}. ${GIVE_A_KEY}`;
    const reason = `Its class ${why}. ${GIVE_A_KEY}`;
    const bypass = (): boolean => {
      this.telemetry.notStored(target.meter, reason);
      this.telemetry.logger.warnOnce(line, line);
      return true;
    };
    return { ...target, policy: { ...target.policy, bypass } };
  }

  private find(declaration: Declaration, prototype: object): Resolved {
    let ofClass = this.resolved.get(prototype);
    if (!ofClass) this.resolved.set(prototype, (ofClass = new Map<Declaration, Resolved>()));
    let found = ofClass.get(declaration);
    if (!found) {
      const target = this.resolve(declaration, prototype);
      found = { declaration, prototype, target, called: target, state: -1 };
      ofClass.set(declaration, found);
    }
    return found;
  }

  private resolve(declaration: Declaration, prototype: object): Target {
    const label = labelOf(prototype, declaration.name);
    const owner = `@${declaration.decorator} on ${label}`;
    const warn = (warning: string): void => this.telemetry.warn(warning, () => warning);
    const place = { owner, option: '', warn };
    const meter = this.telemetry.meter(label);
    const load: Target['load'] = (self, args) => runOriginal(declaration, self, args);

    if (declaration.decorator === 'HotCache') {
      const { key, ...own } = hotCacheOptions(declaration.options, place);
      const policy = this.settings.policyOf(own, owner);
      if (key) return { policy, meter, key, load };
      const keyPrefix = this.keyPrefixOf(declaration, prototype, owner);
      const version = policy.version ?? this.versionOf(declaration, prototype, policy.types);
      const keys = { key: defaultKeys(keyPrefix), keyPrefix };
      return { policy: { ...policy, version }, meter, ...keys, load };
    }
    const { key, idOf, maxBatch, ...own } = manyOptions(declaration.options ?? {}, place);
    if (!key) {
      const fix = 'is missing. Give a function of one id, such as (id) => `product:${id}`.';
      throw parse.misconfigured({ owner, option: 'key' }, fix);
    }
    const batch = batchOf({ owner, idOf, maxBatch });
    return { policy: this.settings.policyOf(own, owner), meter, key, load, batch };
  }

  /** Differs between two releases if the text of the method, its class or one of its types does. */
  private versionOf(
    { method }: Declaration,
    prototype: object,
    types: readonly CacheType[],
  ): string {
    const ofTypes = types.map((type) => {
      /* eslint-disable-next-line @typescript-eslint/unbound-method -- read, never called */
      const codec = isCodec(type) ? [type.encode, type.decode].map(parse.sourceOf) : [];
      return [type.name, this.sourceOf(classOf(type).prototype as object), ...codec].join();
    });
    // A mixin's method is not in the text of its class. An ORM may list its entities in any order.
    const parts = [parse.sourceOf(method), this.sourceOf(prototype), ...ofTypes.sort()];
    return SOURCE_VERSION + digest(parts.join()).slice(0, VERSION_LENGTH);
  }

  /** A digest of a class and those that it extends. A wrapper, such as a tracer's, changes none. */
  private sourceOf(prototype: object | null): string {
    if (!prototype || !prototypeOf(prototype)) return '';
    let source = this.sources.get(prototype);
    source ??= digest(
      parse.sourceOf(prototype.constructor) + this.sourceOf(prototypeOf(prototype)),
    );
    this.sources.set(prototype, source);
    return source;
  }

  /** Names both classes where they differ: subclasses get their own entries, and `super` its own. */
  private keyPrefixOf(declaration: Declaration, prototype: object, owner: string): string {
    const heir = prototype === declaration.prototype ? '' : `${prototype.constructor.name}<`;
    const prefix = heir + labelOf(declaration.prototype, declaration.name);
    if ((this.prefixOwners.get(prefix) ?? prototype) !== prototype) {
      const fix = 'Rename one, or give the method a `key`.';
      throw new CacheConfigError(`${owner}: two classes of this name would share keys. ${fix}`);
    }
    this.prefixOwners.set(prefix, prototype);
    return prefix;
  }
}
