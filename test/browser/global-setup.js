import findServers from '../support/global-setup.js';
import { chromiumBinary } from './chromium-binary.js';

export default function globalSetup() {
  findServers();
  process.env.CHROMIUM = chromiumBinary();
}
