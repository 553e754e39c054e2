import type { Redis } from 'ioredis';
import { unescape } from 'node:querystring';
import { nameOfKey } from '../../../runtime/store-name.js';
import type { Notice } from '../../store.interface.js';
import { ADDRESSED } from '../scripts/fleet.js';
import type { Link } from './link.js';
import { isDenied, isFromServer, reasonOf } from './reasons.js';
import type { Shard } from './shard.js';

const RETRY_AFTER = 250;
const RETRY_AFTER_REFUSAL = 30_000;
const HEARTBEAT = 2_000;
/** Two, as one may be this process's own blocked event loop. */
const SILENT_BEATS = 2;
/** Fewer are a connection that was cut, and came back. */
const FAILURES_TO_REPORT = 4;
/** A notice that concerns no one: no process has an empty name. */
const TRIAL_NOTICE = 'slots ';

/**
 * Keeps one subscription to the namespace's channel. It makes each connection itself, where
 * ioredis would resubscribe in silence, because a gap in the notices has to be known.
 */
export class Subscriber {
  /** Subscribed, and the fleet may publish. */
  isListening = false;
  /** The primary that it is connected to. */
  private shard: Shard | undefined;
  private client: Redis | undefined;
  private timer: NodeJS.Timeout | undefined;
  private silentBeats = 0;
  private failures = 0;
  private hasComplained = false;
  private closed = false;

  constructor(
    private readonly link: Link,
    private readonly deliver: (notice: Notice) => void,
  ) {}

  /** Resolves when the first attempt has ended, or has had a beat. It then keeps trying. */
  start(): Promise<void> {
    const { connection } = this.link;
    const { primaries } = this.link.shards;
    this.shard = primaries[Math.floor(Math.random() * primaries.length)];
    const client = !this.closed && connection.isReady && connection.duplicate(this.shard?.node);
    if (!client) return Promise.resolve(this.retry(RETRY_AFTER));
    this.client = client;

    let reason = 'The connection was closed.';
    client.on('error', (error) => (reason = reasonOf(error)));
    client.on('end', () => this.fail(client, reason));
    client.on('message', (_channel: string, message: string) => {
      this.silentBeats = 0;
      this.deliver(parse(message));
    });
    this.silentBeats = 0;
    return new Promise((resolve) => {
      this.timer = setInterval(() => (resolve(), this.beat(client)), HEARTBEAT);
      const attempt = this.subscribe(client).catch((error) => this.fail(client, reasonOf(error)));
      void attempt.then(resolve);
    });
  }

  /** Commands now go to another server. The old one may still answer, but it gets no notices. */
  follow(shard: Shard): void {
    if (this.client && shard === this.shard) this.retry(0);
  }

  /**
   * On a Cluster, through the primary of the subscription, as that one is known to answer. Resolves
   * to whether it was published.
   */
  async publish(message: string): Promise<boolean> {
    const { link } = this;
    await link.open().catch(() => {});
    const { node, state, watch } = this.isListening
      ? this.shard!
      : link.shards.of(link.keys.channel);
    if (link.state !== 'open' || state === 'down' || !node) return false;
    const sent = watch.add(link.connection.send('publish', [link.keys.channel, message], node));
    return (await Promise.allSettled([sent]))[0].status === 'fulfilled';
  }

  close(): void {
    this.closed = true;
    this.drop();
  }

  private async subscribe(client: Redis): Promise<void> {
    const { channel } = this.link.keys;
    await client.connect();
    // Scripts ignore a refusal to publish, so this is the one place where it shows.
    const trial = client.publish(channel, TRIAL_NOTICE).then(() => '', reasonOf);
    const [refusal] = await Promise.all([trial, client.subscribe(channel)]);
    if (client !== this.client) return;
    this.isListening = !isDenied(refusal);
    this.silentBeats = this.failures = 0;
    if (this.isListening) this.hasComplained = false;
    else this.complain(refusal);
    this.deliver({ type: 'gap', name: '' });
  }

  /** A subscriber sends nothing, so without a ping it would never notice a dead server. */
  private beat(client: Redis): void {
    if (this.silentBeats++ === SILENT_BEATS) return this.fail(client, 'Redis was silent.');
    if (client.status !== 'ready') return;
    // A node that has left its Cluster still answers.
    if (!this.link.shards.primaries.includes(this.shard!)) return this.retry(0);
    // A client that dropped the node while its slots had no owner still lists it as their primary.
    if (!this.shard!.node) this.link.connection.reroute();
    const heard = (): void => void (this.silentBeats = 0);
    // A borrowed client's `commandTimeout` is no answer.
    client.ping().then(heard, (error) => isFromServer(reasonOf(error)) && heard());
  }

  private fail(client: Redis, reason: string): void {
    if (client !== this.client) return;
    // An outage is reported already, and explains a lost subscription.
    this.failures = this.link.recovery.isDegraded ? 0 : this.failures + 1;
    if (isDenied(reason) || this.failures >= FAILURES_TO_REPORT) this.complain(reason);
    this.retry(isDenied(reason) ? RETRY_AFTER_REFUSAL : RETRY_AFTER);
  }

  private complain(reason: string): void {
    if (this.hasComplained) return;
    this.hasComplained = true;
    const effect = 'waiters poll, and the memory tier lags by up to `memoryTtl`';
    this.link.observer.fault(new Error(`No pub/sub, so ${effect}: ${reason}`));
  }

  private retry(delay: number): void {
    this.drop();
    if (!this.closed) this.timer = setTimeout(() => void this.start(), delay);
  }

  private drop(): void {
    const { client } = this;
    this.client = undefined;
    this.isListening = false;
    clearTimeout(this.timer);
    client?.disconnect();
  }
}

function parse(message: string): Notice {
  const [type, name] = splitAtSpace(message) as [Notice['type'] | 'tag-evicted', string];
  // A notice calls a key by its entry's id, and any other name a tag.
  if (type === 'evicted') return { type, name: nameOfKey(name) };
  if (type === 'tag-evicted') return { type: 'evicted', name };
  if (type === 'message') {
    const [topic, text] = splitAtSpace(name);
    return { type, name: unescape(topic), text };
  }
  if (!name.startsWith(ADDRESSED)) return { type, name };
  const [to, lock] = splitAtSpace(name.slice(ADDRESSED.length));
  return { type, name: lock, to };
}

function splitAtSpace(text: string): [string, string] {
  const space = text.indexOf(' ');
  return [text.slice(0, space), text.slice(space + 1)];
}
