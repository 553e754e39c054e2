import type { Redis } from 'ioredis';
import { performance } from 'node:perf_hooks';
import type { Connection } from './connection.js';
import { CUT, isReply, reasonOf, SATURATED } from './reasons.js';
import { SERVER_ID } from './record.js';
import type { Reply } from './request.js';
import type { TrustedSockets } from './shard.js';
import { CHECKS_PER_TIMEOUT, Watch } from './watch.js';

const CONNECT_TIMEOUT = 3_000;
const RETRY_AFTER = 10_000;
/** A connection may close for any reason once. The second time, the command may be why. */
const TRIES = 2;

interface Main {
  readonly address: string;
  readonly trusted: TrustedSockets;
  /** The server of the main connection, if that is trusted. */
  server(): string | undefined;
}

interface Line {
  readonly client: Redis;
  /** For its handshake, and for its commands. */
  readonly opening: Watch;
  readonly watch: Watch;
  readonly isOpen: Promise<boolean>;
}

/**
 * A second connection to one primary, for large values. It is opened when first needed.
 *
 * It never says that Redis is away. The main connection does, and is pinged while anything waits
 * here. So a large write can have all the time that it needs.
 */
export class SideLine {
  private line: Line | undefined;
  private failedAt = -Infinity;
  private pending = 0;
  private heartbeat: NodeJS.Timeout | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly timeout: number,
    private readonly main: Main,
  ) {}

  /** Resolves to nothing if the command has to go on the main connection. */
  async send(
    command: (via: Redis) => Reply,
    isOptional: boolean,
    ping: () => Promise<unknown>,
  ): Promise<{ reply: unknown } | undefined> {
    if (this.pending++ === 0) this.keepPinging(ping);
    try {
      for (let tries = 1; tries <= TRIES; tries++) {
        const line = (this.line ??= this.open());
        if (!line || !(await line.isOpen)) return undefined;
        if (isOptional && line.watch.isSaturated) throw new Error(SATURATED);
        try {
          return { reply: await line.watch.add(command(line.client), isOptional) };
        } catch (error) {
          const reason = reasonOf(error);
          // Only a Cluster client can follow a redirection.
          if (/^(MOVED|ASK|TRYAGAIN) /.test(reason)) return undefined;
          if (isReply(error) || reason === SATURATED) throw error;
          if (line === this.line) this.close();
        }
      }
      throw new Error(CUT);
    } finally {
      if (--this.pending === 0) clearInterval(this.heartbeat);
    }
  }

  close(): void {
    const { line } = this;
    this.line = undefined;
    line?.opening.failAll(CUT);
    line?.watch.failAll(CUT);
    line?.client.disconnect();
  }

  private keepPinging(ping: () => Promise<unknown>): void {
    let isAnswered = true;
    const answered = (): void => void (isAnswered = true);
    const beat = (): void => {
      if (!isAnswered) return;
      isAnswered = false;
      ping().then(answered, answered);
    };
    this.heartbeat = setInterval(beat, this.timeout / CHECKS_PER_TIMEOUT);
    beat();
  }

  private open(): Line | undefined {
    const server = this.main.server();
    if (server === undefined || performance.now() - this.failedAt < RETRY_AFTER) return undefined;
    const client = this.connection.duplicate(this.main.address);
    if (!client) return undefined;
    client.on('error', () => {}).on('end', () => this.line === line && this.close());
    const watch = new Watch(this.timeout, () => client, Infinity);
    const opening = new Watch(Math.max(CONNECT_TIMEOUT, this.timeout), () => client, 0);
    const conclude = (isOpen: boolean): boolean => {
      if (isOpen) this.main.trusted.add(client.stream);
      else this.giveUp(line, server);
      return isOpen;
    };
    const isOpen = opening.add(this.reaches(client, server)).then(conclude, () => conclude(false));
    const line: Line = { client, opening, watch, isOpen };
    return line;
  }

  /** A name may lead to another server by now, and ioredis goes on after a SELECT that fails. */
  private async reaches(client: Redis, server: string): Promise<boolean> {
    await client.connect();
    const { db } = client.options;
    const [id] = await Promise.all([
      this.connection.send('eval', [SERVER_ID, 0], client),
      db && this.connection.send('select', [db], client),
    ]);
    return id === server;
  }

  private giveUp(line: Line, server: string): void {
    if (line === this.line) this.close();
    // An outage says nothing of whether a second connection is allowed.
    if (this.main.server() === server) this.failedAt = performance.now();
  }
}
