import { describe, expect, it } from '@jest/globals';
import { ENDLESS_LEASE } from '../support/app.js';
import { a, b, boot, c, each, fleetOptions, useFleet } from '../support/members.js';
import { server } from '../support/stores.js';

useFleet(3);

describe("a user's lock", () => {
  it('never has two holders among 3 processes', async () => {
    await boot([a, b, c], fleetOptions(ENDLESS_LEASE));

    const holders = await each([a, b, c], (call) => call.countUnderLock(server.url, 'sum', 5, 15));

    expect(holders).toEqual([1, 1, 1]);
    expect(await server.admin.get('sum')).toBe(String(3 * 5 * 15));
  });

  it('passes on when its holder is stopped past the lease, and the holder is told', async () => {
    await boot([a, b], fleetOptions(ENDLESS_LEASE));
    await a.call.acquire('job', { lease: 1_000 });
    a.freeze();
    await b.call.acquire('job');

    a.thaw();

    expect(await a.call.lockState()).toEqual({ isHeld: false, lost: 'LOCK_LOST' });
    expect(await a.call.release()).toBe(false);
    expect(await b.call.lockState()).toEqual({ isHeld: true });
  });
});
