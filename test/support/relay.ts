import { Command } from 'ioredis';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { createServer as createTlsServer, type TlsOptions } from 'node:tls';
import { sleep } from './async.js';
import { onCleanUp } from './cleanup.js';
import { HOST, type RedisServer } from './redis-server.js';

/** Puts a script that only fails in the place of each command that `errorFor` has an error for. */
function withErrors(chunk: Buffer, errorFor: (command: string) => string | undefined) {
  const commands = chunk.toString('latin1').split(/(?=\*\d+\r\n\$)/);
  const replace = (command: string) => {
    const err = errorFor(command);
    return err
      ? String(new Command('eval', ['return {err = ARGV[1]}', 0, err]).toWritable({}))
      : command;
  };
  return Buffer.from(commands.map(replace).join(''), 'latin1');
}

/** One client's connection through a relay. */
class Link {
  isSubscriber = false;
  private held: Buffer[] | undefined;
  private isDoomed = false;

  constructor(
    private readonly client: Socket,
    private readonly server: Socket,
    relay: Relay,
  ) {
    for (const socket of [client, server]) socket.setNoDelay().on('error', () => {});
    client.on('close', () => this.held ?? server.destroy());
    server.on('close', () => client.destroy());
    const pass = async (chunk: Buffer, from: Socket, to: Socket) => {
      if (!relay.bytesPerStep) return to.write(chunk);
      from.pause();
      for (let rest = chunk; rest.length > 0 && !to.destroyed; await sleep(10)) {
        const size = relay.bytesPerStep || rest.length;
        to.write(rest.subarray(0, size));
        rest = rest.subarray(size);
      }
      from.resume();
    };
    client.on('data', (chunk) => {
      relay.bytesSent += chunk.length;
      this.isSubscriber ||= chunk.includes('subscribe');
      const verdict = relay.onRequest?.(chunk, this);
      this.isDoomed ||= verdict === 'cut before the reply';
      if (relay.errorFor) chunk = withErrors(chunk, relay.errorFor);
      if (this.held) this.held.push(chunk);
      else void pass(chunk, client, server);
    });
    server.on('data', (chunk) => (this.isDoomed ? this.cut() : void pass(chunk, server, client)));
  }

  cut() {
    this.client.destroy();
    this.server.destroy();
  }

  /** Nothing passes either way, and neither side is told. */
  stall() {
    this.held ??= [];
    this.server.pause();
  }

  /** Delivers what was sent since `stall`, and resolves when the server answers. */
  async resume() {
    const answered = once(this.server, 'data');
    this.server.resume().write(Buffer.concat(this.held ?? []));
    this.held = undefined;
    await answered;
  }
}

/** A TCP relay in front of a test's server: the network, with its faults. */
export class Relay {
  port = 0;
  isRefusing = false;
  /** If set, each direction trickles: this many bytes every 10 ms. */
  bytesPerStep = 0;
  /** By all clients so far. */
  bytesSent = 0;
  onRequest: ((chunk: Buffer, link: Link) => 'cut before the reply' | void) | undefined;
  /** The error reply, if any, that a command gets in place of being run, as from a proxy. */
  errorFor: ((command: string) => string | undefined) | undefined;
  readonly links = new Set<Link>();

  /** `target` takes the connections that are made from now on. */
  private constructor(public target: RedisServer) {}

  static async start(target: RedisServer, tls?: TlsOptions) {
    const relay = new Relay(target);
    const all = new Set<Link>();
    const accept = (client: Socket) => {
      if (relay.isRefusing) return client.destroy();
      const server = connect(relay.target.port, HOST);
      const link = new Link(client, server, relay);
      relay.links.add(link);
      all.add(link);
      client.on('close', () => relay.links.delete(link));
      server.on('close', () => all.delete(link));
    };
    const listener: Server = tls ? createTlsServer(tls, accept) : createServer(accept);
    await once(listener.listen(0, HOST), 'listening');
    relay.port = (listener.address() as AddressInfo).port;
    onCleanUp(() => {
      listener.close();
      for (const link of all) link.cut();
    });
    return relay;
  }

  get url() {
    return `redis://${HOST}:${this.port}`;
  }

  get subscriber() {
    return [...this.links].find((link) => link.isSubscriber);
  }

  /** The first connection that is no subscription. */
  get main() {
    return [...this.links].find((link) => !link.isSubscriber);
  }

  /** The connection for large values. */
  get side() {
    return [...this.links].filter((link) => !link.isSubscriber)[1];
  }

  /** Cuts every connection, and refuses new ones until `heal`. */
  partition() {
    this.isRefusing = true;
    for (const link of this.links) link.cut();
  }

  heal() {
    this.isRefusing = false;
  }

  /** The next request that holds `text` runs on the server, but its reply never arrives. */
  cutDuring(text: string) {
    return new Promise<void>((resolve) => {
      this.onRequest = (chunk) => {
        if (!chunk.includes(text)) return;
        this.onRequest = undefined;
        resolve();
        return 'cut before the reply';
      };
    });
  }
}
