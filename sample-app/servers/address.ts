import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';

/** A server that the sample app starts can be reached from this machine alone. */
export const HOST = '127.0.0.1';

/** Never a default port: what listens there is someone else's. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
