import type { Redis } from 'ioredis';
import { performance } from 'node:perf_hooks';
import { CacheConfigError, CacheUnavailableError } from '../../../errors.js';
import type { StoreObserver } from '../../store.interface.js';
import { type Keys, Keyspace } from '../keyspace.js';
import type { RedisSource } from '../redis-source.js';
import type { Script } from '../scripts/script.js';
import { Backlog } from './backlog.js';
import { Connection } from './connection.js';
import { CLOSED, isDenied, mistakeIn, NO_SCRIPT, NOT_SELECTED, reasonOf } from './reasons.js';
import { Recovery } from './recovery.js';
import { type Argument, LARGE_COMMAND, type Reply, sizeOf } from './request.js';
import { type Access, type Shard, Shards } from './shard.js';

/** A connection that is still opening at boot is no outage, for this long. */
const BOOT_TIMEOUT = 3_000;
/** A redirection, or a flush, can come between a script's text and the calls that follow it. */
const TRIES_BY_HASH = 3;
/** A script blocks Redis while it runs, and a command that fails takes all its members with it. */
const MEMBERS_PER_COMMAND = 500;
const CHARACTERS_PER_COMMAND = 256 * 1024;

type SlotRange = [from: number, to: number, primary: [host: string, port: number, id: string]];

/** Sends what must run on the server of `key` after a script. */
export type Follow = (key: string) => Promise<void>;

/** One member's part of a command. Its keys are in one Cluster slot. */
export interface Member {
  readonly keys: Keys;
  readonly args: readonly Argument[];
  /** The length of the value that it carries, if any. */
  readonly size?: number;
}

export interface SetCommand {
  readonly script: Script;
  readonly access: Access;
  /** Arguments that come once, before the members'. */
  readonly shared?: readonly Argument[];
  /** An eviction is sent even if another of its key is pending. */
  readonly isEviction?: boolean;
  /** The script adds Redis's time after its replies. */
  readonly returnsTime?: boolean;
  readonly follow?: Follow;
  /** Gets the places of members that were sent and have failed, and so may still run. */
  readonly undo?: (places: number[]) => void;
}

/** The members that go in one command, and their places in the set. */
interface Part {
  readonly places: number[];
  readonly keys: string[];
  readonly args: Argument[];
  size: number;
}

/** Gets commands to Redis, whatever they mean, so that none can hang. */
export class Link {
  /** While it is `new`, `connection.enforcesSlots` is not known. */
  state: 'new' | 'open' | 'closed' = 'new';
  readonly connection: Connection;
  readonly keys: Keyspace;
  readonly shards: Shards;
  readonly backlog: Backlog;
  readonly recovery: Recovery;
  private opening: Promise<void> | undefined;

  constructor(
    source: RedisSource,
    namespace: string,
    readonly timeout: number,
    readonly observer: StoreObserver,
  ) {
    this.connection = new Connection(source);
    this.keys = new Keyspace(this.connection, namespace);
    this.shards = new Shards(this.connection, timeout);
    this.backlog = new Backlog(this.connection);
    this.recovery = new Recovery(this.shards, this.backlog, this.keys.scratch, observer);
  }

  /** Rejects, and closes, only if the configuration can never work. */
  open(): Promise<void> {
    return (this.opening ??= this.connect());
  }

  async close(): Promise<void> {
    const owes = this.state === 'open' && this.backlog.size > 0;
    if (owes) await this.recovery.replayOnceMore();
    this.state = 'closed';
    this.recovery.close();
    for (const shard of this.shards.all) shard.close();
    this.connection.close();
  }

  /** Whether a command for this key would be sent. */
  accepts(key: string, access: Access): boolean {
    return this.state !== 'closed' && this.shards.of(key).allows(access);
  }

  /** Sends a command for `key` to its server, or rejects at once if that is known to be no use. */
  send<T>(key: string, access: Access, command: () => Reply): Promise<T> {
    if (this.state === 'closed') return Promise.reject(new CacheUnavailableError(CLOSED));
    if (this.state === 'new') return this.open().then(() => this.send(key, access, command));
    const shard = this.shards.of(key);
    if (!shard.allows(access)) return Promise.reject(shard.unavailable());
    const explain = (error: unknown): Error => this.recovery.fail(shard, key, error);
    return shard.watch.add(command() as Reply<T>, access === 'lookup', explain);
  }

  /** As `send`, but on the second connection if there is one, so that it holds up no small command. */
  async sendLarge<T>(key: string, access: Access, command: (via?: Redis) => Reply): Promise<T> {
    const shard = this.shards.of(key);
    const ping = (): Promise<unknown> =>
      this.send(key, 'read', () => this.connection.send('ping', [], shard.node));
    const sent =
      this.accepts(key, access) &&
      (await shard.side.send(command, access === 'lookup', ping).catch((error) => {
        throw this.recovery.fail(shard, key, error);
      }));
    return sent ? (sent.reply as T) : this.send(key, access, command);
  }

  /** Sends a command that has no key to one primary. */
  async sendTo<T>(shard: Shard, name: string, args: Argument[]): Promise<T> {
    const { node } = shard;
    if (this.state === 'closed') throw new CacheUnavailableError(CLOSED);
    if (shard.state === 'down') throw shard.unavailable();
    if (!node) throw new CacheUnavailableError(`No connection to ${shard.address}.`);
    return shard.watch.add(this.connection.send(name, args, node) as Reply<T>, false, (cause) => {
      const error = new CacheUnavailableError(reasonOf(cause));
      // A server may deny it and be well otherwise. And a probe finds a Cluster's node by a key.
      if (isDenied(reasonOf(cause))) this.observer.fault(error);
      else if (!this.connection.cluster) this.recovery.fail(shard, this.keys.scratch, cause);
      return error;
    });
  }

  /**
   * Runs a script on the server of its first key. It needs no `SCRIPT` permission, as EVAL also
   * loads, and it survives `SCRIPT FLUSH`.
   *
   * A whole burst can be on its way when the first NOSCRIPT comes back. Only that call sends the
   * text. The server works in order, so the others need only send the hash again, behind it.
   */
  async run<T>(
    script: Script,
    keys: Keys,
    args: Argument[],
    access: Access,
    { follow, onSent }: { follow?: Follow; onSent?: (reply: Reply) => void } = {},
  ): Promise<T> {
    const key = keys[0];
    const { textsSent } = this.shards.of(key);
    const isLarge = sizeOf(args) >= LARGE_COMMAND;
    for (let tries = 1, byHash = true; ; tries++) {
      const before = textsSent.get(script) ?? 0;
      if (!byHash) textsSent.set(script, before + 1);
      const head: Argument[] = [byHash ? script.sha : script.source, keys.length];
      let sent: Reply | undefined;
      const command = (via?: Redis): Reply => {
        sent = this.connection.send(byHash ? 'evalsha' : 'eval', head.concat(keys, args), via);
        onSent?.(sent);
        return sent;
      };
      try {
        const reply = this[isLarge ? 'sendLarge' : 'send']<T>(key, access, command);
        if (!follow) return await reply;
        // Right behind it, that costs no round trip. But it may overtake one that is sent again.
        const isAhead = sent !== undefined && !isLarge;
        const [result] = await Promise.all([reply, isAhead && follow(key)]);
        if (!isAhead || sent?.request?.timesWritten !== 1) await follow(key);
        // Otherwise another server may have taken what follows, and lack the script's effect.
        if (!sent?.request?.socket?.destroyed) return result;
      } catch (error) {
        if (error !== NO_SCRIPT || !byHash) throw error;
        byHash = tries < TRIES_BY_HASH && (textsSent.get(script) ?? 0) !== before;
      }
    }
  }

  /**
   * Runs a script for a set, in as few commands as the server allows. Gives each member's reply, or
   * why it has none. Never rejects.
   */
  async runEach<T>(command: SetCommand, members: readonly Member[]): Promise<Outcome<T>[]> {
    const failure = this.state !== 'open' && (await this.open().catch(asOutcome));
    if (failure) return members.map(() => failure);
    const replies = new Array<Outcome<T>>(members.length);
    const limit = this.connection.enforcesSlots ? 1 : MEMBERS_PER_COMMAND;
    const parts: Part[] = [];
    let part: Part | undefined;
    let pending: CacheUnavailableError | undefined;
    for (let place = 0; place < members.length; place++) {
      const { keys, args, size = 0 } = members[place]!;
      // Redis may hold, under this key, what was evicted.
      if (!command.isEviction && (this.backlog.owes(keys[0]) || this.shards.of(keys[0]).doubt)) {
        replies[place] = pending ??= evictionPending();
        continue;
      }
      if (!part || part.places.length === limit || part.size + size > CHARACTERS_PER_COMMAND) {
        parts.push((part = { places: [], keys: [], args: command.shared?.slice() ?? [], size: 0 }));
      }
      part.places.push(place);
      part.keys.push(...keys);
      part.args.push(...args);
      part.size += size;
    }

    const runPart = async ({ places, keys, args }: Part): Promise<void> => {
      const { script, access, undo } = command;
      const wasSent = undo && this.accepts(keys[0]!, access);
      const sentAt = performance.now();
      try {
        const own = await this.run<T[]>(script, keys as Keys, args, access, command);
        if (command.returnsTime) this.connection.setClock(Number(own.at(-1)), sentAt);
        for (let at = 0; at < places.length; at++) replies[places[at]!] = own[at]!;
      } catch (error) {
        for (const place of places) replies[place] = asOutcome(error);
        if (wasSent) undo(places);
      }
    };
    if (parts.length === 1) await runPart(part!);
    else await Promise.all(this.connection.inOneWrite(() => parts.map(runPart)));
    return replies;
  }

  /** Every primary, once each has answered. */
  async pingPrimaries(): Promise<Shard[]> {
    await this.open();
    const down = this.shards.all.find((shard) => shard.state === 'down');
    if (down) throw down.unavailable();
    await this.connection.refreshSlots().catch((error) => {
      throw new CacheUnavailableError(reasonOf(error));
    });
    const { primaries } = this.shards;
    if (primaries.length > 1) await Promise.all(primaries.map((to) => this.sendTo(to, 'ping', [])));
    return primaries;
  }

  /**
   * Asks a primary itself which slots are its own. Just after a failover, the client may know only
   * one of them.
   */
  async slotsOf(shard: Shard): Promise<(slot: number) => boolean> {
    const { cluster } = this.connection;
    if (!cluster) return () => true;
    const ranges = await this.sendTo<SlotRange[]>(shard, 'cluster', ['slots']);
    const ownerOf = (slot: number): string | undefined =>
      ranges.find(([from, to]) => slot >= from && slot <= to)?.[2][2];
    const id = ownerOf(cluster.slots.findIndex((nodes) => nodes?.[0] === shard.address));
    return (slot) => id !== undefined && ownerOf(slot) === id;
  }

  private async connect(): Promise<void> {
    if (this.state === 'closed') return;
    const { scratch } = this.keys;
    const failure = await this.connection.connect(Math.max(BOOT_TIMEOUT, this.timeout));
    const shard = this.shards.of(scratch);
    // ioredis goes on after a SELECT that is denied. The probe says what that means.
    const isConnected = !failure || /\bNOPERM\b.*'select'/.test(failure);
    const error = isConnected ? await this.recovery.probe(shard, scratch) : new Error(failure);
    const reason = error ? reasonOf(error) : '';
    const mistake = !reason.startsWith(NOT_SELECTED) && mistakeIn(reason);
    if (mistake) {
      await this.close();
      throw new CacheConfigError(`CacheGuardModule: ${mistake}`);
    }
    if (this.state === 'new') this.state = 'open';
    if (error) this.recovery.degrade(shard, scratch, error);
  }
}

/** A member's reply, or why it has none. */
export type Outcome<T> = T | CacheUnavailableError;

export function asOutcome(error: unknown): CacheUnavailableError {
  return error as CacheUnavailableError;
}

/** Throws the first failure among a set's replies. */
export function allOf<T>(replies: Outcome<T>[]): T[] {
  for (const reply of replies) if (reply instanceof Error) throw reply;
  return replies as T[];
}

export function evictionPending(): CacheUnavailableError {
  return new CacheUnavailableError('An eviction of this key has not reached Redis yet.');
}
