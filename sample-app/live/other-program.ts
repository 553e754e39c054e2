// Stands for psql or another service: a process that writes to the database and has no cache.
import pg from 'pg';

/** What it is asked to run. It answers with the first row. */
export interface Statement {
  url: string;
  sql: string;
}

process.once('disconnect', () => process.exit());
process.once('message', (statement: Statement) => void run(statement));
process.send?.('ready');

async function run({ url, sql }: Statement): Promise<void> {
  const client = new pg.Client(url);
  await client.connect();
  const { rows } = await client.query<object>(sql);
  process.send?.(rows[0] ?? {});
  await client.end();
}
