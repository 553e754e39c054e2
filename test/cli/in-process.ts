import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { type Invocation, parseInvocation } from '../../lib/cli/arguments.js';
import { Commands } from '../../lib/cli/commands.js';
import { connect } from '../../lib/cli/connect.js';

/** Runs a command without a child process, which costs half a second. One that fails rejects. */
export async function runHere(args: string[], url: string) {
  const given = parseInvocation(args, { REDIS_URL: url }, false) as Invocation;
  const store = await connect(given.server, given.namespace);
  const [stdout, stderr] = [new PassThrough(), new PassThrough()];
  const [out, err] = [text(stdout), text(stderr)];
  // Jest gives each test file a `process` of its own, so its reporter is not affected.
  const real = Object.getOwnPropertyDescriptors(process);
  Object.defineProperties(process, { stdout: { value: stdout }, stderr: { value: stderr } });
  try {
    await new Commands(store, given)[given.command]();
  } finally {
    Object.defineProperties(process, { stdout: real.stdout, stderr: real.stderr });
    stdout.end();
    stderr.end();
    await store.close();
  }
  return { out: (await out).split('\n').slice(0, -1), err: await err };
}
