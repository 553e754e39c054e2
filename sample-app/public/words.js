import { count } from './dom.js';

const FEWER = 'Fire fewer requests, or start the app with a lower QUERY_LATENCY_MS.';

/**
 * For each kind of trouble: the `cause` that the status gives, and the `advice` of the notice, made
 * from the app's detail and its set-up. One that `lasts` is shown until the app says that it is over.
 */
export const TROUBLES = {
  busy: {
    cause: 'another run was going on',
    advice: () =>
      'Another run is under way, perhaps in another tab. This notice goes when it ends.',
    lasts: true,
  },
  redis: {
    cause: 'Redis did not answer',
    advice: () =>
      'Redis does not answer. The shop goes on without it, but a run needs it. Check the server at REDIS_URL.',
    lasts: true,
  },
  database: {
    cause: 'PostgreSQL did not answer',
    advice: (outage) => `${outage} A run needs it. This notice goes when it is back.`,
    lasts: true,
  },
  locked: {
    cause: 'a query waited too long for a lock',
    advice: () =>
      'Another transaction holds a lock on the product or its table. Commit it or roll it back, and fire again.',
  },
  missing: {
    cause: 'a product was deleted',
    advice: (which) => `${which} This run needs it. Restart the app to put it back.`,
  },
  late: {
    cause: 'it took too long',
    advice: (limit, { latencyMs, connections }) =>
      `The run did not end within ${limit}. Each query takes at least ${count(latencyMs)} ms, and at most ${connections} run at once. ${FEWER}`,
  },
  unreachable: {
    cause: 'the app could not be reached',
    advice: () => 'The app cannot be reached. Check that “npm start” is still running.',
    lasts: true,
  },
  frozen: {
    cause: 'the app did not answer',
    advice: () => 'The app does not answer. If its process is stuck, restart it.',
    lasts: true,
  },
  cut: {
    cause: 'the app ended it early',
    advice: () => 'The app ended the run early. If it has stopped, run “npm start” again.',
    lasts: true,
  },
  pause: {
    cause: 'the app did not answer for a moment',
    advice: () =>
      'The app did not answer for a moment: its process stood still. That is no fault of a guard, so the figures were dropped. Fire again.',
  },
  error: { cause: 'of an error', advice: (error) => `The app could not do this: ${error}.` },
};

const PHASES = {
  draining: (step) => `waiting for the database to finish the last run’s queries, before ${step}`,
  refusing: (step) => `waiting until the cache takes loads again, before ${step}`,
  starting: (step) => `starting ${step}`,
  running: (step) => `running ${step}`,
};

const HEADLINES = { queries: 'Queries', peak: 'Most queries at once' };

export const nameOf = ({ scenario, requests }) =>
  `${scenario.title}, ${count(requests)} ${requests === 1 ? 'request' : 'requests'}`;

export function describeProgress(run, phase, index) {
  const { variants, together } = run.scenario;
  const step = together
    ? variants.map(({ name }) => name).join(' and ')
    : `${variants[index].name} (${index + 1} of ${variants.length})`;
  return `${nameOf(run)}: ${PHASES[phase](step)}…`;
}

export function describeResults(run) {
  const { headline, variants } = run.scenario;
  const totals = run.samples.map((samples) => samples.at(-1));
  if (totals.some(({ failed }) => failed > 0)) return `${nameOf(run)}: ended with failures.`;
  if (headline === 'stale') return `${nameOf(run)}: done.`;
  const figures = variants.map(({ name }, index) => `${name} ${count(totals[index][headline])}`);
  return `${nameOf(run)}: done. ${HEADLINES[headline]}: ${figures.join(', ')}.`;
}

export function describeTrouble(run, kind) {
  const what = run.samples.length > 0 ? 'interrupted' : 'not started';
  return `${nameOf(run)}: ${what}, because ${TROUBLES[kind].cause}.`;
}

export function describeFailures(run, { latencyMs, maxConcurrentLoads }) {
  const totals = run.samples.map((samples) => samples.at(-1));
  const failed = totals.reduce((sum, total) => sum + total.failed, 0);
  if (failed === 0) return '';
  const reasons = [...new Set(totals.flatMap((total) => total.reasons))];
  const advice = reasons.includes('CACHE_WAIT_TIMEOUT')
    ? `They waited too long for a load: each query takes at least ${count(latencyMs)} ms, and maxConcurrentLoads is ${maxConcurrentLoads}. ${FEWER}`
    : 'Fire fewer requests.';
  return `${count(failed)} of the requests failed (${reasons.join(', ')}). ${advice}`;
}
