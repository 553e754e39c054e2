// Stands for psql or another service: a process that writes to the database and has no cache.
import pg from 'pg';

process.once('disconnect', () => process.exit());
process.once('message', async (statement) => process.send(await run(statement)));
process.send({});

/** Gives the statement's first row, or why it failed. */
async function run({ connection, sql, values }) {
  const client = new pg.Client(connection).on('error', () => {});
  try {
    await client.connect();
    // In a transaction, so that a statement that still waits when its run is dropped writes nothing.
    await client.query('BEGIN');
    const { rows } = await client.query(sql, values);
    await client.query('COMMIT');
    return { row: rows[0] };
  } catch ({ message, code }) {
    return { error: { message, code } };
  } finally {
    void client.end();
  }
}
