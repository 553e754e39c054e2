// Fills the database whose URL is the argument with the sample data of @vendure/create.
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { bootstrap, ConfigService, JobQueueService } from '@vendure/core';
import { populate } from '@vendure/core/cli/index.js';
import { configOf } from './config.js';

const sample = (name) =>
  fileURLToPath(new URL(`node_modules/@vendure/create/assets/${name}`, import.meta.url));

const config = configOf(process.argv[2], {
  importExportOptions: { importAssetsDir: sample('images') },
});
config.dbConnectionOptions.synchronize = true;
const start = () => bootstrap(config);
const app = await populate(start, sample('initial-data.json'), sample('products.csv'));

// Jobs put the products into their collections.
await app.get(JobQueueService).start();
const { jobQueueStrategy } = app.get(ConfigService).jobQueueOptions;
const isBusy = async () => (await jobQueueStrategy.findMany()).items.some((job) => !job.isSettled);
do await sleep(500);
while (await isBusy());
await app.close();
process.exit(0);
