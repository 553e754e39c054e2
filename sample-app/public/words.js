import { count } from './dom.js';

/**
 * For each kind of trouble: the `cause` that the status gives, and the `advice` of the notice.
 * One that `lasts` is shown until the app says that it is over.
 */
export const TROUBLES = {
  busy: {
    cause: 'another run was going on',
    advice: 'Another run is under way, perhaps in another tab. This notice goes when it ends.',
    lasts: true,
  },
  redis: {
    cause: 'Redis did not answer',
    advice:
      'Redis does not answer. The shop goes on without it, but a run needs it. Check the server at REDIS_URL.',
    lasts: true,
  },
  database: {
    cause: 'PostgreSQL did not answer',
    advice: 'PostgreSQL does not answer. The app’s terminal has its address and the error.',
    lasts: true,
  },
  unreachable: {
    cause: 'the app could not be reached',
    advice: 'The app cannot be reached. Check that “npm start” is still running.',
    lasts: true,
  },
  frozen: {
    cause: 'the app did not answer',
    advice: 'The app does not answer. Look at its terminal, and restart it if it is stuck.',
    lasts: true,
  },
  cut: {
    cause: 'the app ended it early',
    advice: 'The app ended the run early. Look at its terminal, and restart it if it has stopped.',
    lasts: true,
  },
  pause: {
    cause: 'the app did not answer for a moment',
    advice:
      'The app did not answer for a moment: its process stood still. That is no fault of a guard, so the figures were dropped. Fire again.',
  },
  error: { cause: 'of an error', advice: 'The app could not do this. Look at its terminal.' },
};

const PHASES = {
  draining: (step) => `waiting for the database to finish the last run’s queries, before ${step}`,
  refusing: (step) => `waiting until the cache takes loads again, before ${step}`,
  starting: (step) => `starting ${step}`,
  running: (step) => `running ${step}`,
};

const HEADLINES = { queries: 'Queries', peak: 'Most queries at once', stale: 'Old prices served' };

export const nameOf = ({ scenario, requests }) =>
  `${scenario.title}, ${count(requests)} ${requests === 1 ? 'request' : 'requests'}`;

export function describeProgress(run, phase, index) {
  const { variants } = run.scenario;
  const step = `${variants[index].name} (${index + 1} of ${variants.length})`;
  return `${nameOf(run)}: ${PHASES[phase](step)}…`;
}

export function describeResults(run) {
  const { headline, variants } = run.scenario;
  const totals = run.samples.map((samples) => samples.at(-1));
  if (totals.some(({ failed }) => failed > 0)) return `${nameOf(run)}: ended with failures.`;
  const figures = variants.map(({ name }, index) => `${name} ${count(totals[index][headline])}`);
  return `${nameOf(run)}: done. ${HEADLINES[headline]}: ${figures.join(', ')}.`;
}

export function describeTrouble(run, kind) {
  const what = run.samples.length > 0 ? 'interrupted' : 'not started';
  return `${nameOf(run)}: ${what}, because ${TROUBLES[kind].cause}.`;
}

export function describeFailures(run) {
  const totals = run.samples.map((samples) => samples.at(-1));
  const failed = totals.reduce((sum, total) => sum + total.failed, 0);
  if (failed === 0) return '';
  const reasons = [...new Set(totals.flatMap((total) => total.reasons))];
  const advice = reasons.includes('CACHE_WAIT_TIMEOUT')
    ? 'They waited too long for a load. Fire fewer, or raise MAX_CONCURRENT_LOADS.'
    : 'Look at the app’s terminal.';
  return `${count(failed)} of the requests failed (${reasons.join(', ')}). ${advice}`;
}
