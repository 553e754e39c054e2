import type { Redis } from 'ioredis';
import type { Backlog } from './backlog.js';
import type { Connection, Keys } from './connection.js';
import type { ContinuityCheck } from './continuity-check.js';
import { LargeValues, type Text } from './large-values.js';
import { isCut, reasonOf, SATURATED, UNCHECKED } from './reasons.js';
import type { Reply } from './request.js';
import type { Transport } from './transport.js';

/** `text` is `null` for a missing key, and `undefined` if Redis could not say. */
export type OnReply = (index: number, text: Text) => void;

/** A reply from a server that is yet to be checked is not used, and the keys are read again. */
const TRIES = 3;

/** Reads keys in as few commands as the server allows. */
export class Reader {
  private readonly large: LargeValues;

  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    private readonly backlog: Backlog,
    private readonly continuity: ContinuityCheck,
  ) {
    this.large = new LargeValues({
      timeout: transport.timeout,
      get: (key) =>
        new Promise((resolve, reject) =>
          this.mget([key], (_, text) => resolve(text), reject, true),
        ),
      report: (error) => transport.report(error),
    });
  }

  /** Calls `onReply` once for each key, and never before it has returned. It must not throw. */
  read(keys: string[], onReply: OnReply): void {
    if (this.transport.isNew) {
      const readNow = (): void => this.read(keys, onReply);
      return void this.transport.open().then(readNow, readNow);
    }
    if (this.transport.isOpen) this.continuity.reviewIfDue();
    this.readBySize(keys, onReply, true);
  }

  private readBySize(keys: string[], onReply: OnReply, mayWait: boolean): void {
    if (this.large.isEmpty) return this.readTogether(keys, onReply, mayWait);
    const small: number[] = [];
    const large: number[] = [];
    keys.forEach((key, index) => (this.large.has(key) ? large : small).push(index));
    const smallKeys = small.map((index) => keys[index]!);
    this.readTogether(smallKeys, (place, text) => onReply(small[place]!, text), mayWait);
    for (const index of large) this.large.read(keys[index]!, (text) => onReply(index, text));
  }

  private readTogether(keys: string[], onReply: OnReply, mayWait: boolean): void {
    this.connection.inOneWrite(() => {
      let count = 0;
      for (const group of this.connection.groups(keys)) {
        const start = count;
        count += group.length;
        this.readGroup(group, (index, text) => onReply(start + index, text), mayWait);
      }
    });
  }

  private readGroup(keys: Keys, onReply: OnReply, mayWait: boolean): void {
    // It would wait behind that lookup anyway, whose reply may show that these keys are large.
    const { watch } = this.transport.shards.of(keys[0]);
    const ahead = mayWait && watch.isSlow && watch.lastLookup;
    if (ahead) {
      const readNow = (): void => this.readBySize(keys, onReply, false);
      return void ahead.then(readNow, readNow);
    }
    this.mget(keys, onReply, (error) => {
      if (!isCut(reasonOf(error))) return keys.forEach((_, index) => onReply(index, undefined));
      // The reply may have been too large. One key at a time shows which values are.
      keys.forEach((key, index) => {
        this.large.suspect(key);
        this.large.read(key, (text) => onReply(index, text));
      });
    });
  }

  private mget(
    keys: Keys,
    onReply: OnReply,
    onError: (error: Error) => void,
    isLarge = false,
    tries = 1,
  ): void {
    const { transport, continuity } = this;
    // Decided now: an eviction that is replayed while the read is on its way may run after it.
    const evicted = this.backlog.isEmpty
      ? undefined
      : keys.map((key) => this.backlog.hasPendingEviction(key));
    const sentAt = transport.shards.trusted.moment;
    let reply: Reply | undefined;
    const command = (via?: Redis): Reply => (reply = this.connection.mget(keys, via));
    transport[isLarge ? 'sendLarge' : 'send']<Text[]>(keys[0], 'lookup', command).then(
      (texts) => {
        this.large.learn(keys, texts);
        const socket = reply!.request!.socket;
        if (transport.shards.trusted.had(socket, sentAt)) {
          return texts.forEach((text, index) =>
            onReply(index, evicted?.[index] ? undefined : text),
          );
        }
        if (tries === TRIES) return onError(transport.report(new Error(UNCHECKED)));
        const readAgain = (): void => this.mget(keys, onReply, onError, isLarge, tries + 1);
        void continuity.checkSource(keys[0], socket).then(readAgain);
      },
      (error: Error) => {
        if (reply && !isLarge && reasonOf(error) === SATURATED) void this.learnLate(keys, reply);
        onError(error);
      },
    );
  }

  /** More copies of a large value may be in line behind it. Only a new connection is rid of them. */
  private async learnLate(keys: Keys, reply: Reply): Promise<void> {
    const texts = await reply.catch(() => undefined);
    if (Array.isArray(texts) && this.large.learn(keys, texts)) this.connection.reroute();
  }
}
