import { z } from 'zod';
import { type Scenario, SCENARIOS, type Variant } from './scenarios.js';

/** What one run fires. */
export interface Plan {
  scenario: Scenario;
  variant: Variant;
  requests: number;
}

/** Reads a plan that names its scenario and its variant. */
export const plan = z
  .strictObject({ scenario: z.string(), variant: z.string(), requests: z.int().min(1) })
  .transform((body, context): Plan => {
    const refuse = (field: keyof Plan, expected: string): never => {
      context.addIssue({ code: 'custom', path: [field], message: `expected ${expected}` });
      return z.NEVER;
    };
    const scenario = SCENARIOS.find(({ name }) => name === body.scenario);
    if (!scenario) return refuse('scenario', oneOf(SCENARIOS));
    const variant = scenario.variants.find(({ name }) => name === body.variant);
    if (!variant) return refuse('variant', oneOf(scenario.variants));
    const { max } = scenario.requests;
    if (body.requests > max) return refuse('requests', `at most ${max}`);
    return { scenario, variant, requests: body.requests };
  });

function oneOf(choices: readonly { name: string }[]): string {
  return `one of ${choices.map(({ name }) => name).join(', ')}`;
}
