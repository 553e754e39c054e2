import { postgresBinary } from '../../sample-app/servers/postgres-binary.js';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { compiled } from './compiled.js';
import { bouncerBinary } from './postgres-bouncer-binary.js';

export default function globalSetup() {
  process.env.REDIS_SERVER = redisBinary();
  process.env.POSTGRES_SERVER = postgresBinary();
  process.env.PGBOUNCER = bouncerBinary();
  // Here, so that jest's workers share it.
  compiled('lib');
}
