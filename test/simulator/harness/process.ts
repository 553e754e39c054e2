import type { Target } from '../../../lib/read/call.js';
import { Core } from '../../../lib/core/core.js';
import { EnvelopeSerializer } from '../../../lib/values/envelope.serializer.js';
import { RedisLockService } from '../../../lib/lock/redis-lock.service.js';
import { batchOf } from '../../../lib/nest/batches.js';
import { type CacheGuardOptions, Settings } from '../../../lib/options/settings.js';
import { policyWith } from '../../../lib/options/policy.js';
import * as parse from '../../../lib/options/parsers.js';
import { CallContext } from '../../../lib/runtime/call-context.js';
import { OpenTelemetry } from '../../../lib/telemetry/open-telemetry.js';
import { MAIN_SERVER, Telemetry } from '../../../lib/telemetry/telemetry.js';
import type { Network } from './network.js';
import { RemoteStore } from './remote-store.js';
import type { VirtualRuntime } from './virtual-runtime.js';

export type ModuleOptions = Omit<CacheGuardOptions, 'redis'>;

/** A policy as a decorator takes it. `key` gets the id, which is its own key by default. */
export type MethodOptions = Record<string, unknown> & { key?: (id: string) => string };

const methodOptions = policyWith({ key: parse.callback, maxBatch: parse.count });

/** One process of the fleet: the real core, with no Nest container, on a simulated network. */
export class Process {
  readonly runtime: VirtualRuntime;
  readonly telemetry = new Telemetry();
  readonly settings: Settings;
  readonly store: RemoteStore;
  readonly locks: RedisLockService;
  readonly core: Core;
  /** What it has logged. */
  readonly logs: string[] = [];
  private readonly context = new CallContext();

  constructor(
    readonly name: string,
    private readonly network: Network,
    options: ModuleOptions,
  ) {
    const { telemetry, context } = this;
    const settings = (this.settings = new Settings({ redis: 'in-process', ...options }));
    const runtime = (this.runtime = network.newRuntime());
    const observer = telemetry.observerOf(MAIN_SERVER);
    const store = new RemoteStore(name, network, runtime, settings.redisTimeout, observer);
    const locks = new RedisLockService(settings, store, runtime, context, telemetry);
    const [serializer, otel] = [new EnvelopeSerializer(), new OpenTelemetry(telemetry)];
    this.core = new Core({ settings, runtime, context, store, locks, serializer, telemetry, otel });
    [this.store, this.locks] = [store, locks];
    telemetry['logger'].always = (_level, message) => void this.logs.push(message());
  }

  get isDead() {
    return this.runtime.resumesAt === Infinity;
  }

  get isPaused() {
    return this.runtime.resumesAt >= Math.max(1, this.network.scheduler.now);
  }

  get mayOweEvictions() {
    return this.store.isDegraded || this.store.transport.isClosed;
  }

  /** What `@HotCache` makes of a method whose last argument is an id. */
  target(name: string, options: MethodOptions, load: (id: string) => unknown): Target {
    const { key = String } = options;
    const own = methodOptions(options, { owner: name, option: '' });
    return {
      policy: this.settings.policyOf(own, name),
      meter: this.telemetry.meter(name),
      key: (_self, args) => key(args.at(-1) as string),
      load: (_self, args) => load(args.at(-1) as string),
    };
  }

  /** What `@HotCacheMany` makes of a method that gives a `Map` by id. */
  batchTarget(name: string, options: MethodOptions, load: (ids: string[]) => unknown): Target {
    return {
      ...this.target(name, options, () => {}),
      load: (_self, [ids]) => load(ids as string[]),
      batch: batchOf({ owner: name, maxBatch: options.maxBatch as number | undefined }),
    };
  }

  async get(target: Target, args: unknown[]) {
    return this.core.reads.call(target, undefined, args);
  }

  getMany(target: Target, ids: string[]) {
    return this.core.reads.call(target, undefined, [ids]) as Promise<Map<string, unknown>>;
  }

  /** Blocks its event loop. */
  pause(duration: number) {
    const until = this.network.scheduler.now + duration;
    this.runtime.resumesAt = Math.max(this.runtime.resumesAt, until);
  }

  kill() {
    this.pause(Infinity);
  }

  /** Breaks its connection to one shard, or else all its connections. */
  cutOff(duration: number, shard?: number) {
    this.store.transport.links.forEach(({ connection }, at) => {
      if (at === (shard ?? at)) connection.break(duration);
    });
    if (shard === undefined) this.store.subscription.lose(duration);
  }

  /** A load that never ended would leave its storage enabled, and slow every later promise. */
  dispose() {
    const shared = Reflect.get(globalThis, Symbol.for('nestjs-cache-guard:context'));
    shared.users = 0;
    shared.storage.disable();
  }
}
