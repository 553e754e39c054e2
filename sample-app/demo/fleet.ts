import { type ChildProcess, fork } from 'node:child_process';
import { extname } from 'node:path';
import type { AppSettings } from '../settings.js';
import type { Activity, Commands } from './app-process.js';
import { adopt } from './children.js';

const APP_PROCESS = new URL(`app-process${extname(import.meta.url)}`, import.meta.url);

type Result<Name extends keyof Commands> = Awaited<ReturnType<Commands[Name]>>;

/** Processes of the sample app on one database and one cache. */
export class Fleet {
  private origins: string[] = [];

  private constructor(private readonly children: ChildProcess[]) {}

  static async fork(size: number): Promise<Fleet> {
    const children = Array.from({ length: size }, () =>
      adopt(fork(APP_PROCESS, { serialization: 'advanced' })),
    );
    await Promise.all(children.map(reply));
    return new Fleet(children);
  }

  get size(): number {
    return this.children.length;
  }

  /** Starts the app anew in every process. */
  async serve(settings: AppSettings): Promise<void> {
    this.origins = await Promise.all(this.children.map((child) => call(child, 'serve', settings)));
  }

  /** Spreads requests over the processes in turn, as a load balancer would. */
  urls(paths: readonly string[]): string[] {
    return paths.map((path, index) => `${this.origins[index % this.origins.length]}${path}`);
  }

  /** The cache is shared, so one process acts for all. */
  cache<Name extends 'expire' | 'isFresh' | 'evict' | 'clear'>(
    name: Name,
    ...args: Parameters<Commands[Name]>
  ): Promise<Result<Name>> {
    return call(this.children[0]!, name, ...args);
  }

  /** For trouble that the demo causes on purpose: its warnings would break up the table. */
  async muteWarnings(): Promise<void> {
    await Promise.all(this.children.map((child) => call(child, 'muteWarnings')));
  }

  /** Calls in all processes that found no value to serve, since the app started. */
  async misses(): Promise<number> {
    const counts = await Promise.all(this.children.map((child) => call(child, 'misses')));
    return counts.reduce((sum, count) => sum + count);
  }

  /** The queries of all processes since the last call, and the most that were open at once. */
  async takeQueries(): Promise<{ queries: number; peak: number }> {
    const logs = await Promise.all(this.children.map((child) => call(child, 'takeActivity')));
    const activity: Activity[] = logs.flat().sort((a, b) => Number(a.at - b.at));
    let [open, peak] = [0, 0];
    for (const { change } of activity) peak = Math.max(peak, (open += change));
    return { queries: activity.filter(({ change }) => change === 1).length, peak };
  }
}

function call<Name extends keyof Commands>(
  child: ChildProcess,
  name: Name,
  ...args: Parameters<Commands[Name]>
): Promise<Result<Name>> {
  child.send([name, ...args]);
  return reply(child) as Promise<Result<Name>>;
}

function reply(child: ChildProcess): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const ended = (): void => reject(new Error('An app process ended early.'));
    child.once('exit', ended).once('error', ended);
    child.once('message', ({ value, error }: { value?: unknown; error?: string }) => {
      child.off('exit', ended).off('error', ended);
      if (error === undefined) resolve(value);
      else reject(new Error(error));
    });
  });
}
