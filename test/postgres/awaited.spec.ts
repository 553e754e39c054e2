import { expect, it } from '@jest/globals';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { rejection } from '../support/async.js';
import { TITLE, useServers } from './support.js';

const { start } = useServers();
const ANN = { id: 1, name: 'Ann', karma: 0 };

it.each<[string, () => Promise<string>]>([
  ['a row', async () => (await Promise.resolve(ANN)).name],
  ['a list of rows', async () => (await Promise.resolve([ANN]))[0]!.name],
  ['a result of pg', async () => (await Promise.resolve({ rows: [ANN] })).rows[0]!.name],
  ['a chain of `then`', () => Promise.resolve(ANN).then(({ name }) => name)],
])('stores no field of a row that it has not read, and got from %s', async (_, name) => {
  const app = await start();
  const work = (text: string) => () => app.pool.query(text).then(name);
  const loadTwice = async (text: string) => (
    await app.load('k', work(text)),
    await app.load('k', work(text))
  );
  expect(await loadTwice(TITLE)).toEqual({ value: 'Ann', ran: true });
  expect(app.errors()[0]).toContain('a row of public.author that no query');
  expect(await loadTwice('SELECT * FROM author WHERE id = 1')).toMatchObject({ ran: false });
});

it('hides no unhandled rejection in a load', async () => {
  const program = `
    import { Turns } from './lib/postgres/turns.ts';
    new Turns().run({ awaited() {} }, async () => {
      await { then: (resolve) => resolve() };
      throw new Error('Nobody handles this');
    });`;
  const flags = ['--import', '@swc-node/register/esm-register', '--input-type=module'];
  const ended = promisify(execFile)(process.execPath, [...flags, '--eval', program]);
  expect((await rejection(ended)).stderr).toContain('Error: Nobody handles this');
});
