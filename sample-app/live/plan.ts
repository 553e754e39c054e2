import { z } from 'zod';
import { type Scenario, SCENARIOS, type Variant } from './scenarios.js';

/** What one run fires. */
export interface Plan {
  scenario: Scenario;
  /** Each gets the same crowd. */
  variants: readonly Variant[];
  requests: number;
  /** The browser tab that asks for it. */
  tab?: string;
}

/** Reads a plan that names its scenario, and perhaps a single one of its variants. */
export const plan = z
  .strictObject({
    scenario: z.string(),
    variant: z.string().optional(),
    requests: z.int().min(1),
    tab: z.string().optional(),
  })
  .transform(({ variant, requests, tab, ...body }, context): Plan => {
    const refuse = (field: string, expected: string): never => {
      context.addIssue({ code: 'custom', path: [field], message: `expected ${expected}` });
      return z.NEVER;
    };
    const scenario = SCENARIOS.find(({ name }) => name === body.scenario);
    if (!scenario) return refuse('scenario', oneOf(SCENARIOS));
    const variants = scenario.variants.filter(({ name }) => name === (variant ?? name));
    if (variants.length === 0) return refuse('variant', oneOf(scenario.variants));
    const { max } = scenario.requests;
    if (requests > max) return refuse('requests', `at most ${max}`);
    return { scenario, variants, requests, tab };
  });

function oneOf(choices: readonly { name: string }[]): string {
  return `one of ${choices.map(({ name }) => name).join(', ')}`;
}
