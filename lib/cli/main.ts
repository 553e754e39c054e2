#!/usr/bin/env node
import { postgresMigration } from '../postgres/migration.js';
import { HELP, parseInvocation } from './arguments.js';
import { Commands } from './commands.js';
import { connect, explain } from './connect.js';
import { Terminal } from './terminal.js';

async function run(terminal: Terminal): Promise<void> {
  const invocation = parseInvocation(process.argv.slice(2), process.env, terminal.canAsk);
  if (!invocation) return void (await terminal.print(HELP.split('\n')));
  if (invocation.command === 'sql') {
    const { tables, down } = invocation;
    return void (await terminal.print(postgresMigration(tables, { down }).trimEnd().split('\n')));
  }
  const store = await connect(invocation.server, invocation.namespace);
  await new Commands(store, invocation, terminal)[invocation.command]();
}

async function main(): Promise<void> {
  const terminal = new Terminal();
  try {
    await run(terminal);
  } catch (error) {
    const { message, exitCode } = explain(error);
    await terminal.note(message);
    process.exitCode = exitCode;
  }
  // The store would go on trying what has failed, after the user was told that it had.
  process.exit();
}

void main();
