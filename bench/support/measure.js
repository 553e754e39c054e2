export function quantile(values, share) {
  const sorted = values.toSorted((one, other) => one - other);
  const place = (sorted.length - 1) * share;
  const [below, above] = [sorted[Math.floor(place)], sorted[Math.ceil(place)]];
  return below + (above - below) * (place % 1);
}

export const median = (values) => quantile(values, 0.5);

export const range = (length, first = 0) => Array.from({ length }, (_, index) => first + index);

/** Measures each subject once a round, in an order that rotates. Returns each one's samples. */
export async function interleave(subjects, rounds, measure) {
  const samples = subjects.map(() => []);
  for (const round of range(rounds)) {
    for (const turn of range(subjects.length)) {
      const index = (round + turn) % subjects.length;
      samples[index].push(await measure(subjects[index], index));
    }
  }
  return samples;
}

/**
 * Returns a workload with as many calls as take `slice` ms. It first asks for `warmUp` ids at
 * least, as V8 optimises a function by how often it has run.
 */
export async function calibrate(worker, workload, slice, command = 'hits', warmUp = 0) {
  let calls = workload.callers;
  for (let [spent, made] = [0, 0]; spent < 8 * slice || made < warmUp;) {
    const { micros } = await worker.run(command, { ...workload, calls });
    spent += (micros * calls) / 1000;
    made += calls * (workload.batch ?? 1);
    calls = Math.min(calls * 4, Math.ceil((slice * 1000) / micros));
  }
  return { ...workload, calls };
}

/** Has every process make its calls at the same moment. Times are in milliseconds. */
export async function burst(fleet, idsOf) {
  const at = Number(process.hrtime.bigint()) / 1e6 + 50;
  const reports = await Promise.all(
    fleet.map((worker, index) => worker.run('burst', { ids: idsOf(index), at })),
  );
  const spans = reports.flatMap((report) => report.spans);
  const ended = Math.max(...reports.map((report) => report.ended));
  return {
    loads: spans.length,
    peak: peakOf(spans),
    took: ended - Math.min(...reports.map((report) => report.began)),
    lastAnswerAfter: ended - Math.max(...spans.map(([, end]) => end)),
  };
}

export function peakOf(spans) {
  const steps = spans.flatMap(([began, ended]) => [
    { at: began, by: 1 },
    { at: ended, by: -1 },
  ]);
  let [running, peak] = [0, 0];
  for (const { by } of steps.sort((one, other) => one.at - other.at)) {
    peak = Math.max(peak, (running += by));
  }
  return peak;
}
