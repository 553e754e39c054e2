import { postgresBinary } from './postgres-binary.js';
import { redisBinary } from './redis-binary.js';

export default function globalSetup() {
  process.env.REDIS_SERVER = redisBinary();
  process.env.POSTGRES_SERVER = postgresBinary();
}
