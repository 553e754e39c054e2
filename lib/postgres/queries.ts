import type { PostgresDriver } from '../options/postgres.js';
import { isObject } from '../runtime/objects.js';
import { type Client, intercept, type Interceptor, type Method, type Result } from './driver.js';
import { type LoadOfQueries, observe, type Query } from './query.js';
import { Session, type SessionListener, type Transaction } from './session.js';
import { effectsOf, mayWrite } from './statement.js';
import { Turns } from './turns.js';
import type { Writes } from './writes.js';

type Config = Record<string, unknown>;
type Callback = (error: unknown, result?: Result | Result[]) => void;

/** An application, which hears of all that the process commits. */
export type WriteListener = Pick<SessionListener, 'committed' | 'catchUp'>;

/** What pg reads of a query object, which may inherit these or give them by getters. */
const OPTIONS = 'text name rows types queryMode binary portal rowMode query_timeout'.split(' ');

const isFunction = (value: unknown): value is Method => typeof value === 'function';

/** The caller may use its arrays for something else while the query runs. */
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

/**
 * Sees each query of the process. It holds a result back until its writes are evicted, and hands it
 * over in a turn of its own. Applications in one process share their drivers, and so this object.
 */
export class Queries implements SessionListener {
  readonly turns = new Turns<LoadOfQueries, Transaction>();
  readonly listeners = new Set<WriteListener>();
  readonly zones = new Set<string | undefined>();
  private readonly sessions = new WeakMap<Client, Session>();

  static get ofProcess(): Queries {
    const key = Symbol.for('nestjs-cache-guard:queries');
    return ((globalThis as { [key]?: Queries })[key] ??= new Queries());
  }

  get isOpen(): boolean {
    return this.listeners.size > 0;
  }

  watch({ Client, Pool }: PostgresDriver): void {
    intercept(Client, 'query', this.query);
    intercept(Client, 'connect', this.openOrClose);
    intercept(Client, 'end', this.openOrClose);
    intercept(Pool, 'connect', this.takeFromPool);
  }

  committed(writes: Writes, isWhole: boolean): Promise<unknown> {
    return Promise.all(Array.from(this.listeners, (it) => it.committed(writes, isWhole)));
  }

  catchUp(): Promise<unknown> {
    return Promise.all(Array.from(this.listeners, (it) => it.catchUp()));
  }

  countTransactions(change: 1 | -1): void {
    this.turns.countTransactions(change);
  }

  /** `Client.query`, in each of its forms. */
  private readonly query: Interceptor = (client: Client, args, proceed) => {
    const [first, second, third] = args;
    const session = this.sessionOf(client);
    const given = typeof first === 'string' ? { text: first } : first;
    if (!session || !isObject(given)) return proceed(...args);
    if (isFunction(given.submit)) {
      this.watchStream(given, session);
      session.inOrder(() => (session.settings.forget(), proceed(...args)));
      return given;
    }
    const callback = third || (isFunction(second) ? second : given.callback);
    if (callback && !isFunction(callback)) return proceed(...args);
    const values = second && !isFunction(second) ? second : given.values;
    const config: Config = { ...given, values };
    if (given === first) for (const option of OPTIONS) config[option] = given[option];
    const send = (done: Method): void => this.send(session, config, proceed, done);
    return callback ? send(this.turns.bind(callback as Method)) : promised(send);
  };

  /** A load that opens or closes a connection has read nothing by that. */
  private readonly openOrClose: Interceptor = (_client, [callback], proceed) => {
    const { turns } = this;
    if (!this.isOpen) return proceed(callback);
    const start = (done: Method): unknown =>
      turns.run(undefined, () => proceed((...args: unknown[]) => (turns.claim(), done(...args))));
    return isFunction(callback) ? start(turns.bind(callback)) : promised(start);
  };

  /** A pool calls back in the context of whoever freed the connection. */
  private readonly takeFromPool: Interceptor = (_pool, [callback], proceed) =>
    proceed(isFunction(callback) && this.isOpen ? this.turns.bind(callback) : callback);

  private sessionOf(client: Client): Session | undefined {
    let session = this.sessions.get(client);
    if (session?.isListening) return session;
    if (!client.connection || !this.isOpen) return undefined;
    session = new Session(client, this);
    this.sessions.set(client, session);
    return session;
  }

  private send(session: Session, config: Config, proceed: Method, callback: Callback): void {
    const { turns } = this;
    const text = typeof config.text === 'string' ? config.text : '';
    const given = Array.isArray(config.values) ? config.values : [];
    const effects = effectsOf(text);
    // A batch for many loads runs in the context of the first, which may get its answer and end.
    const load = turns.load ?? (effects.some(mayWrite) ? undefined : turns.startedBy?.goOn());
    const values = load ? given.map(copy) : given;
    const query: Query = { session, text, values, load, effects };

    const deliver: Callback = (error, result) => {
      const { transaction, evicting } = session;
      const answer = (): void => callback(error, result);
      if (!evicting && !transaction && !turns.isWatching) return answer();
      const handOver = (): void => turns.handOver(answer, query, transaction);
      if (evicting) turns.run(undefined, () => void evicting.then(handOver));
      else handOver();
    };
    const send = (): void => {
      let note: Callback | undefined = observe(query);
      const ended: Callback = (error, result) => {
        // After a value that it cannot send, the driver calls back twice.
        note?.(error, result);
        note = undefined;
        deliver(error, result);
      };
      proceed({ ...config, ...(given.length > 0 && { values }), callback: ended });
    };
    if (load) turns.run(undefined, () => session.inOrder(send, () => load.prepare(query)));
    else session.inOrder(send);
  }

  /** A cursor, a COPY stream, or a `Query` object. The driver ends each through this method. */
  private watchStream(stream: Config, session: Session): void {
    const { text } = isObject(stream.cursor) ? stream.cursor : stream;
    this.turns.load?.streaming(String(text));
    const end = stream.handleReadyForQuery;
    if (!isFunction(end)) return;
    stream.handleReadyForQuery = (...args: unknown[]): void => {
      const finish = (): unknown => end.apply(stream, args);
      // What a listener throws must stay an uncaught exception.
      if (session.evicting) void session.evicting.then(() => process.nextTick(finish));
      else finish();
    };
  }
}
