import { performance } from 'node:perf_hooks';

const RESYNC_AFTER = 10_000;

/** Redis's time, kept as an offset from the monotonic clock: the host's date plays no part. */
export class RedisClock {
  private offset = performance.timeOrigin;
  private syncedAt = -Infinity;

  now(): number {
    return performance.now() + this.offset;
  }

  /** True once in a while, when the caller should ask Redis for the time. */
  isDue(): boolean {
    const local = performance.now();
    if (local - this.syncedAt < RESYNC_AFTER) return false;
    this.syncedAt = local;
    return true;
  }

  /** Call it before sending a command that returns the time, and give that time to its result. */
  sample(): (redisTime: number) => void {
    const sentAt = performance.now();
    return (redisTime) => {
      this.syncedAt = performance.now();
      // Redis read its clock between the send and now. The offset moves only if that proves it
      // wrong, so a reply that sat behind a blocked event loop cannot drag it. It then goes by
      // the send, which a busy process delays far less than the reply.
      const latest = redisTime + 1 - sentAt;
      const earliest = redisTime - this.syncedAt;
      if (this.offset > latest || this.offset < earliest) this.offset = redisTime - sentAt;
    };
  }
}
