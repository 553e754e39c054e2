import { AsyncResource } from 'node:async_hooks';
import type { EventEmitter } from 'node:events';
import type { CallContext } from '../runtime/call-context.js';
import { isObject } from '../runtime/objects.js';
import type { Sources } from '../validity/sources.js';
import type { ValidityFace } from '../validity/validity.interface.js';
import type { Client, Interceptor, Method, Result } from './driver.js';
import { looksLikeRead, type Reads } from './reads.js';
import { CAUSES, queryRefusal } from './refusals.js';
import { Session, type WriteListener } from './session.js';
import type { WakeUps } from './wake-ups.js';

type Config = Record<string, unknown>;
type Callback = (error: unknown, result?: Result | Result[]) => void;

interface Parts {
  readonly validity: ValidityFace;
  readonly context: CallContext;
  readonly reads: Reads;
  readonly writes: WriteListener;
  readonly wakeUps: WakeUps;
}

const isFunction = (value: unknown): value is Method => typeof value === 'function';

/** The caller may use its arrays for something else before the query is explained. */
const copy = (value: unknown): unknown => (Array.isArray(value) ? value.map(copy) : value);

function promised(start: (callback: Method) => unknown): Promise<unknown> {
  return new Promise((resolve, reject) => {
    start((error, value) => (error ? reject(error) : resolve(value)));
  }).catch((error: unknown) => {
    // As the driver does, so that the stack leads to the caller and not to the socket.
    if (isObject(error)) Error.captureStackTrace(error);
    throw error;
  });
}

/** Holds each query's result back until its reads are noted and its writes are evicted. */
export class Queries {
  private readonly sessions = new WeakMap<Client, Session>();

  constructor(private readonly parts: Parts) {}

  /** `Client.query`, in each of its forms. */
  readonly query: Interceptor = (client: Client, args, proceed) => {
    const [first, second, third] = args;
    const session = this.sessionOf(client);
    const given = typeof first === 'string' ? { text: first } : first;
    if (!session || !isObject(given)) return proceed(...args);
    if (isFunction(given.submit)) {
      this.watchStream(given, session);
      return proceed(...args);
    }
    const callback = third || (isFunction(second) ? second : given.callback);
    if (callback && !isFunction(callback)) return proceed(...args);
    // Some query builders give these as getters.
    const { text, name, values } = given;
    const config = {
      ...given,
      text,
      name,
      values: second && !isFunction(second) ? second : values,
    };
    const send = (done: Method): void => this.send(client, session, config, proceed, done);
    return callback ? send(this.bind(callback as Method)) : promised(send);
  };

  /** `Pool.connect` calls back in the context of whoever freed the connection, and in their turn. */
  readonly connect: Interceptor = (_pool, [callback], proceed) => {
    if (!this.sources) return proceed(isFunction(callback) ? this.bind(callback) : callback);
    const connect = (done: Method): unknown =>
      proceed((error: unknown, client: EventEmitter | undefined, release: unknown) => {
        // Until it is handed over, nobody else listens, and an error would end the process.
        const ignore = (): void => {};
        client?.on('error', ignore);
        this.parts.wakeUps.apart(() => {
          client?.off('error', ignore);
          done(error, client, release);
        });
      });
    return isFunction(callback) ? connect(this.bind(callback)) : promised(connect);
  };

  /** Also outside a load: the callback could otherwise run in the context of one. */
  private bind(callback: Method): Method {
    const resource = new AsyncResource('CacheGuardQuery');
    return (...args) => resource.runInAsyncScope(callback, undefined, ...args);
  }

  private sessionOf(client: Client): Session | undefined {
    let session = this.sessions.get(client);
    if (!session && client.connection) {
      session = new Session(client.connection, client.getTransactionStatus?.(), this.parts.writes);
      this.sessions.set(client, session);
    }
    return session;
  }

  private get sources(): Sources | undefined {
    return this.parts.validity.sources;
  }

  private send(
    client: Client,
    session: Session,
    config: Config,
    proceed: Method,
    callback: Callback,
  ): void {
    const { reads, context, wakeUps } = this.parts;
    const { sources } = this;
    const text = typeof config.text === 'string' ? config.text : '';
    const isRead = looksLikeRead(text);
    const isFollowed = sources?.subject.policy.postgres === true;
    const values = isFollowed && Array.isArray(config.values) ? config.values.map(copy) : undefined;
    // A text with a second statement may end in a transaction.
    let isOther = !isRead || /;\s*\S/.test(text);
    if (isFollowed && isRead) reads.begin(sources);

    const ended: Callback = (error, result) => {
      if (isOther) session.otherStatements--;
      isOther = false;
      const wasInTransaction = session.isInTransaction;
      const query = { client, session, text, values, result, wasInTransaction };
      const noted = isFollowed && reads.note(query, sources);
      const deliver = (): void => callback(error, result);
      const finish = (): void => {
        if (!isRead || context.isIdle) return deliver();
        wakeUps.handOver(deliver, (woken) => {
          if (woken === sources || !woken.subject.policy.postgres) return;
          if (isFollowed) reads.share(sources, woken);
          else woken.refuse(queryRefusal(text, CAUSES.outside()), wasInTransaction);
        });
      };
      if (!noted && !session.evicting) return finish();
      // What a callback throws must stay an uncaught exception.
      void Promise.all([noted, session.evicting]).then(() => process.nextTick(finish));
    };
    if (isOther) session.otherStatements++;
    proceed({ ...config, callback: ended });
  }

  /** A cursor, a COPY stream, or a `Query` object. The driver ends each through this method. */
  private watchStream(stream: Config, session: Session): void {
    const { sources } = this;
    if (sources?.subject.policy.postgres) {
      const { text } = isObject(stream.cursor) ? stream.cursor : stream;
      sources.refuse(queryRefusal(String(text), CAUSES.cursor()), session.isInTransaction);
    }
    const end = stream.handleReadyForQuery;
    if (!isFunction(end)) return;
    stream.handleReadyForQuery = (...args: unknown[]): void => {
      const finish = (): unknown => end.apply(stream, args);
      if (session.evicting) void session.evicting.then(() => process.nextTick(finish));
      else finish();
    };
  }
}
