import findServers from '../support/global-setup.js';
import { chromiumBinary } from './chromium-binary.js';

export default async function globalSetup() {
  await findServers();
  process.env.CHROMIUM = chromiumBinary();
}
