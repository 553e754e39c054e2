// Saves the docs' picture of the live page.
import { fileURLToPath } from 'node:url';
import { cleanUp } from '../support/cleanup.js';
import { startSite } from './live-page.js';

const path = fileURLToPath(new URL('../../docs/images/live-page.png', import.meta.url));
try {
  const tab = await (await startSite()).open({ deviceScaleFactor: 1.5, colorScheme: 'dark' });
  console.log(await tab.run('Changed row'));
  await tab.page.screenshot({ path, fullPage: true });
} finally {
  await cleanUp();
}
