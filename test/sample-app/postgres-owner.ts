// A program that starts a PostgreSQL as the app does, and then waits to be killed.
import { startTemporaryPostgres } from '../../sample-app/servers/temporary-postgres.js';

console.log((await startTemporaryPostgres()).url);
