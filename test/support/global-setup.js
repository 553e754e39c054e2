import { postgresBinary } from '../../sample-app/servers/postgres-binary.js';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';

export default function globalSetup() {
  process.env.REDIS_SERVER = redisBinary();
  process.env.POSTGRES_SERVER = postgresBinary();
}
