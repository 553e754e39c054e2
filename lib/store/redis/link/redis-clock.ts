import { performance } from 'node:perf_hooks';

/** Redis's time, kept as an offset from the monotonic clock: the host's date plays no part. */
export class RedisClock {
  private offset = performance.timeOrigin;

  now(): number {
    return performance.now() + this.offset;
  }

  /** Call it before sending a command that returns the time, and give that time to its result. */
  sample(): (redisTime: number) => void {
    const sentAt = performance.now();
    return (redisTime) => {
      // Redis read its clock between the send and now. The offset moves only if that proves it
      // wrong, so a reply that sat behind a blocked event loop cannot drag it. It then goes by
      // the send, which a busy process delays far less than the reply.
      const latest = redisTime + 1 - sentAt;
      const earliest = redisTime - performance.now();
      if (this.offset > latest || this.offset < earliest) this.offset = redisTime - sentAt;
    };
  }
}
