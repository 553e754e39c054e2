import { z } from 'zod';
import type { Summary } from './crowd.js';
import type { Plan } from './plan.js';
import type { Sample } from './run.service.js';
import { STAMPEDE } from './scenarios.js';

/** Here `answered` counts every request that has ended, the failed ones too. */
type Totals = Omit<Summary, 'refused'>;

interface StampedeSample extends Pick<Sample, 'ms' | 'queries' | 'expiredAt'> {
  total: Totals;
  recent: Totals;
}

/** Reads the body of `POST /stampede`. */
export const stampedePlan = z
  .strictObject({
    guard: z.enum(STAMPEDE.variants.map(({ name }) => name)),
    requests: z.int().min(1).max(STAMPEDE.requests.max),
  })
  .transform(({ guard, requests }): Plan => {
    const variant = STAMPEDE.variants.find(({ name }) => name === guard)!;
    return { scenario: STAMPEDE, variant, requests };
  });

/** The page does not use `POST /stampede`, but other clients rely on this shape. */
export function stampedeSample(sample: Sample): StampedeSample {
  const { ms, queries, expiredAt, recent } = sample;
  return { ms, queries, expiredAt, total: totals(sample), recent: totals(recent) };
}

function totals({ answered, refused, failed, p50, p99 }: Summary): Totals {
  return { answered: answered + refused + failed, failed: refused + failed, p50, p99 };
}
