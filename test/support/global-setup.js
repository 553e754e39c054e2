import { postgresBinary } from '../../sample-app/servers/postgres-binary.js';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { bouncerBinary } from './postgres-bouncer-binary.js';

export default function globalSetup() {
  process.env.REDIS_SERVER = redisBinary();
  process.env.POSTGRES_SERVER = postgresBinary();
  process.env.PGBOUNCER = bouncerBinary();
}
