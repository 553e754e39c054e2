import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { compiled, V8_FLAGS } from '../support/compiled.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** A busy machine must not pass for an outage. */
export const PATIENT = {
  DATABASE_TIMEOUT_MS: '20000',
  REDIS_TIMEOUT_MS: '10000',
  RUN_TIMEOUT_MS: '120000',
};

/** Whatever the developer's shell holds, a test reaches only the servers that it started. */
const SETTINGS = {
  ...PATIENT,
  HOST: '',
  PORT: '0',
  DATABASE_URL: '',
  QUERY_LATENCY_MS: '',
  REDIS_URL: '',
  CACHE_NAMESPACE: '',
  MAX_CONCURRENT_LOADS: '',
  MAX_LOADS_IN_OUTAGE: '',
  NO_COLOR: '1',
};

/** Runs a program of the sample app in a process group of its own, as a shell would. */
export function run([file, ...args]: [string, ...string[]], env: NodeJS.ProcessEnv = {}) {
  const program = file.endsWith('.ts') ? compiled(file) : file;
  const child = spawn(process.execPath, [...V8_FLAGS, program, ...args], {
    cwd: ROOT,
    env: { ...process.env, ...SETTINGS, ...env },
    detached: true,
  });
  let output = '';
  let ended = false;
  child.stdout.on('data', (chunk) => (output += chunk));
  child.stderr.on('data', (chunk) => (output += chunk));
  const exited = once(child, 'close').then(([code, signal]) => ((ended = true), code ?? signal));

  /** Whether there was any process left to signal. */
  const signalGroup = (signal: NodeJS.Signals | 0) => {
    try {
      return process.kill(-child.pid!, signal);
    } catch {
      return false;
    }
  };
  onCleanUp(() => (signalGroup('SIGKILL'), exited));

  return {
    /** Resolves to the exit code, or to the signal that ended it. */
    exited,
    signal: (signal: NodeJS.Signals) => child.kill(signal),
    signalGroup,
    output: () => output,
    printed: (pattern: RegExp) =>
      until(() => {
        const match = pattern.exec(output);
        if (!match && ended) throw new Error(`It ended without printing ${pattern}:\n${output}`);
        return match;
      }, 120_000),
  };
}

export async function serve(file: string, env?: NodeJS.ProcessEnv) {
  const program = run([file], env);
  const [, origin] = await program.printed(/Open (http:\S+) /);
  return { ...program, origin: origin! };
}
