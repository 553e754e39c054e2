#!/usr/bin/env node
import { postgresMigration } from '../postgres/migration.js';
import { HELP, parseInvocation } from './arguments.js';
import { Commands } from './commands.js';
import { connect, explain } from './connect.js';
import { note, print } from './terminal.js';

async function run(): Promise<unknown> {
  const canAsk = process.stdin.isTTY === true && process.stderr.isTTY === true;
  const given = parseInvocation(process.argv.slice(2), process.env, canAsk);
  if (!given) return print(HELP.split('\n'));
  if (given.command === 'sql') {
    return print(postgresMigration(given.tables, { down: given.down }).trimEnd().split('\n'));
  }
  return new Commands(await connect(given.server, given.namespace), given)[given.command]();
}

// Each write hears of its own error.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

void run()
  .catch((error) => {
    const { message, exitCode } = explain(error);
    process.exitCode = exitCode;
    return note(message);
  })
  // The store would go on trying what has failed, after the user was told that it had.
  .then(() => process.exit());
