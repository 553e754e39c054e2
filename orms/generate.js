// Generates the Prisma client, with no network.
import { execFileSync } from 'node:child_process';

execFileSync('prisma', ['generate', '--schema', 'models/schema.prisma'], {
  stdio: 'inherit',
  env: {
    ...process.env,
    CHECKPOINT_DISABLE: '1',
    // Prisma downloads its migration engine unless it is given a path. `generate` does not need it.
    PRISMA_SCHEMA_ENGINE_BINARY: process.execPath,
  },
});
