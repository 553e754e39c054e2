import { postgresBinary } from '../../sample-app/servers/postgres-binary.js';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { compiled } from './compiled.js';
import { bouncerBinary } from './postgres-bouncer-binary.js';
import { postgresTemplate } from './postgres-template.js';

export default async function globalSetup() {
  process.env.REDIS_SERVER = redisBinary();
  process.env.POSTGRES_SERVER = postgresBinary();
  process.env.PGBOUNCER = bouncerBinary();
  // Here, so that jest's workers share them.
  const { account } = await import(compiled('sample-app/servers/temporary-postgres.ts'));
  process.env.POSTGRES_TEMPLATE = postgresTemplate(process.env.POSTGRES_SERVER, account());
}
