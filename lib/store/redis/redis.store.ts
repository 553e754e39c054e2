import { Subject } from 'rxjs';
import type { TagTokens } from '../../envelope/envelope.js';
import { CacheConfigError, CacheUnavailableError } from '../../errors.js';
import { jittered, randomId } from '../../runtime/random.js';
import { Store } from '../store.interface.js';
import type {
  Attempt,
  Claim,
  ClaimRequest,
  Ending,
  LockRef,
  Lookup,
  Notice,
  SlotDemand,
  StoreObserver,
  Write,
} from '../store.interface.js';
import { Backlog, type Task } from './backlog.js';
import { type Argument, Connection, type Keys } from './connection.js';
import { writeInTime } from './deadline.js';
import { Keyspace } from './keyspace.js';
import { Reader } from './reader.js';
import type { RedisSource } from './redis-source.js';
import * as scripts from './scripts.js';
import { Subscriber } from './subscriber.js';
import { sweep } from './sweep.js';
import { Transport } from './transport.js';

interface RedisStoreOptions {
  readonly namespace: string;
  readonly redisTimeout: number;
  readonly subscribe: boolean;
}

type Busy = [timeLeft: number, holder: string];

/** The store on Redis: it maps each operation to its keys and its script. */
export class RedisStore extends Store {
  readonly notices$ = new Subject<Notice>();
  private readonly backlog = new Backlog(() => this.sendClear());
  private readonly connection: Connection;
  private readonly keys: Keyspace;
  private readonly transport: Transport;
  private readonly reader: Reader;
  private readonly subscriber: Subscriber;
  private opening: Promise<void> | undefined;

  constructor(
    source: RedisSource,
    private readonly options: RedisStoreOptions,
    observer: StoreObserver,
  ) {
    super();
    this.connection = new Connection(source);
    this.keys = new Keyspace(this.connection.keyPrefix, options.namespace);
    this.transport = new Transport(this.connection, this.backlog, observer, {
      timeout: options.redisTimeout,
      probeKey: this.keys.key('fleet', 'probe'),
    });
    this.reader = new Reader(this.connection, this.transport, this.backlog);
    this.subscriber = new Subscriber(this.connection, this.keys.channel, {
      deliver: (notice) => this.notices$.next(notice),
      fault: (error) => observer.fault(error),
      isDegraded: () => this.transport.isDegraded,
    });
  }

  get isListening(): boolean {
    return this.subscriber.isListening;
  }

  open(): Promise<void> {
    return (this.opening ??= this.transport.open().then(async () => {
      if (this.options.subscribe) await this.subscriber.start();
    }));
  }

  close(): Promise<void> {
    this.subscriber.close();
    return this.transport.close();
  }

  now(): number {
    return this.transport.clock.now();
  }

  pollDelay(): number {
    return jittered(this.isListening ? 1_000 : 80);
  }

  read(ids: readonly string[], tags: readonly string[]): Lookup[] {
    if (!this.opening) this.open().catch(() => {});
    const keys = ids.map((id) => this.keys.key('entry', id));
    for (const tag of tags) keys.push(this.keys.key('tag', tag));
    const resolvers: ((text: Awaited<Lookup>) => void)[] = [];
    const lookups = keys.map((): Lookup => new Promise((resolve) => resolvers.push(resolve)));
    this.reader.read(keys, (index, text) => resolvers[index]!(text));
    return lookups;
  }

  async claim(id: string, { seen, token, lease, background }: ClaimRequest): Promise<Claim> {
    const keys = this.keys.entryAndLock(id);
    const setClock = this.transport.clock.sample();
    const args = [seen, token, lease, Number(background)];
    const [status, time, ...busy] = await this.orFree({ kind: 'load', name: id }, token, () =>
      this.write<[Claim['status'], number, ...Busy]>(scripts.CLAIM, keys, args),
    );
    setClock(Number(time));
    return status === 'busy' ? this.busy(busy) : { status };
  }

  async commit(id: string, fence: string, ending: Ending): Promise<boolean> {
    const args: Argument[] = [this.keys.channel, id, fence, ending.action];
    if (ending.action === 'write') args.push(Number(ending.announce), ending.keepFor, ending.text);
    try {
      return Number(await this.write(scripts.COMMIT, this.keys.entryAndLock(id), args)) === 1;
    } catch (error) {
      throw this.queueRelease({ kind: 'load', name: id }, fence, error);
    }
  }

  tagTokens(tags: readonly string[], keepFor: number): Promise<TagTokens> {
    return Promise.all(
      tags.map(async (tag) => {
        const key = this.keys.key('tag', tag);
        return [tag, await this.write<string>(scripts.TAG_TOKEN, [key], [randomId(), keepFor])];
      }),
    );
  }

  async confirmTags(tokens: TagTokens, keepFor: number): Promise<boolean> {
    const replies = tokens.map(([tag, token]) =>
      this.write(scripts.CONFIRM_TAG, [this.keys.key('tag', tag)], [token, keepFor]),
    );
    return (await Promise.all(replies)).every((reply) => Number(reply) === 1);
  }

  set(id: string, { text, keepFor }: Write): Promise<void> {
    const keys = this.keys.entryAndLock(id);
    const send = (deadline: number): Promise<unknown> =>
      this.write(scripts.SET, keys, [this.keys.channel, id, deadline, keepFor, text]);
    return this.invalidate('evicted', id, keys, () => {
      // What is not sent cannot land late, so it rejects at once.
      if (this.backlog.hasPendingEviction(keys[0]) || !this.transport.accepts(keys[0], 'write'))
        return send(0);
      return writeInTime(this.transport.clock, this.options.redisTimeout, send);
    });
  }

  evict(id: string): Promise<void> {
    return this.invalidate('evicted', id, this.keys.entryAndLock(id));
  }

  expire(id: string): Promise<void> {
    const keys = this.keys.entryAndLock(id);
    return this.invalidate('evicted', id, keys, () =>
      this.transport.run(scripts.EXPIRE, keys, [this.keys.channel, id, randomId()], 'write'),
    );
  }

  evictTag(tag: string): Promise<void> {
    return this.invalidate('tag-evicted', tag, [this.keys.key('tag', tag)]);
  }

  async clear(): Promise<void> {
    try {
      await this.sendClear();
    } catch (error) {
      // It could never be paid, and this process would go without Redis for good.
      if (error instanceof CacheConfigError) throw error;
      this.backlog.addClear();
      this.transport.startRecovery(error as CacheUnavailableError);
      throw error;
    } finally {
      this.notices$.next({ type: 'cleared', name: '' });
    }
  }

  async lock(ref: LockRef, token: string, lease: number): Promise<Attempt> {
    const reply = await this.orFree(ref, token, () =>
      this.transport.run<Busy>(scripts.LOCK, [this.lockKey(ref)], [token, lease], 'write'),
    );
    return Number(reply[0]) === 0 ? { status: 'won' } : this.busy(reply);
  }

  async extend(ref: LockRef, token: string, lease: number): Promise<boolean> {
    const keys: Keys = [this.lockKey(ref)];
    return Number(await this.transport.run(scripts.EXTEND, keys, [token, lease], 'read')) === 1;
  }

  unlock(ref: LockRef, token: string): Promise<boolean> {
    return this.sendUnlock(ref, token).catch((error) => {
      throw this.queueRelease(ref, token, error);
    });
  }

  async syncSlots({ process, limit, lease, using, urgent, lazy }: SlotDemand): Promise<number> {
    const args = [this.keys.channel, process, limit, lease, using, urgent, lazy];
    const keys: Keys = [this.keys.key('fleet', 'slots')];
    return Number(await this.transport.run(scripts.SLOTS, keys, args, 'write'));
  }

  /** Runs a script whose answer will be believed, which it cannot be while an eviction is owed. */
  private write<T>(script: scripts.Script, keys: Keys, args: Argument[]): Promise<T> {
    return this.backlog.hasPendingEviction(keys[0])
      ? Promise.reject(new CacheUnavailableError('An eviction of this key is still owed.'))
      : this.transport.run(script, keys, args, 'write');
  }

  /** Whatever kind of invalidation fails, an eviction of its keys is owed in its place. */
  private async invalidate(
    type: 'evicted' | 'tag-evicted',
    name: string,
    keys: Keys,
    instead?: Task,
  ): Promise<void> {
    const evict: Task = () =>
      this.transport.run(scripts.EVICT, keys, [this.keys.channel, type, name], 'read');
    try {
      await (instead ?? evict)();
    } catch (error) {
      this.backlog.addEviction(keys[0], evict);
      this.transport.startRecovery(error as CacheUnavailableError);
      throw error;
    } finally {
      this.notices$.next({ type, name });
    }
  }

  /** Locks go first. A load then either commits before the pass over entries, or not at all. */
  private async sendClear(): Promise<void> {
    await this.open();
    const patterns = [this.keys.pattern('load'), this.keys.pattern('entry')];
    await sweep(patterns, this.connection, this.transport);
    const scratch = this.keys.key('fleet', 'probe');
    await this.transport.run(scripts.EVICT, [scratch], [this.keys.channel, 'cleared', ''], 'read');
  }

  private async sendUnlock(ref: LockRef, token: string): Promise<boolean> {
    const args = [
      this.keys.channel,
      ref.kind === 'load' ? 'released' : 'unlocked',
      ref.name,
      token,
    ];
    const reply = await this.transport.run(scripts.UNLOCK, [this.lockKey(ref)], args, 'read');
    return Number(reply) === 1;
  }

  /** An attempt that was sent and timed out may still take the lock, with no one to use it. */
  private async orFree<T>(ref: LockRef, token: string, attempt: () => Promise<T>): Promise<T> {
    const isSent = this.transport.accepts(this.lockKey(ref), 'write');
    try {
      return await attempt();
    } catch (error) {
      throw isSent ? this.queueRelease(ref, token, error) : error;
    }
  }

  private queueRelease(ref: LockRef, token: string, error: unknown): unknown {
    this.backlog.addRelease(this.lockKey(ref), token, () => this.sendUnlock(ref, token));
    this.transport.startRecovery(error as CacheUnavailableError);
    return error;
  }

  private busy([timeLeft, holder]: Busy): Attempt {
    return { status: 'busy', retryIn: Math.min(Number(timeLeft), this.pollDelay()), holder };
  }

  private lockKey({ kind, name }: LockRef): string {
    return this.keys.key(kind, name);
  }
}
