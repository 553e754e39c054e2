import { ForbiddenException } from '@nestjs/common';
import { types } from 'node:util';
import {
  CacheLoadRefusedError,
  CacheLoadTimeoutError,
  CacheUnavailableError,
  CacheWaitTimeoutError,
} from '../../../lib/errors.js';
import type { CacheEvent } from '../../../lib/telemetry/telemetry.js';
import { DatabaseError, DEFAULT_LOAD_TIMEOUT, isUnknownId } from '../database.js';
import { type CallRecord, endOf, type Row, type WriteRecord } from '../history.js';
import type { World } from '../world.js';

export function checkRow(world: World, call: CallRecord, row: Row) {
  const got = (what: string) => () => `${call.id} got #${row.source}, ${what}.`;
  world.check('a value is of its key', row.key === call.key, got(`a row of ${row.key}`));
  world.check('version', row.version === call.version, got('which is of another version'));
  const hasTypes = types.isDate(row.madeAt) && types.isSet(row.readers);
  world.check('hit equals miss', hasTypes, got('with other types'));
  if (!hasTypes) return;
  world.check('hit equals miss', row.readers.size === 0, got('which another caller has changed'));
  row.readers.add(call.began.order);
}

/** Every error needs a cause that the caller could know of. Trouble with Redis is none. */
export function checkError(
  world: World,
  call: CallRecord,
  { type, error }: { type: 'error' | 'fallback'; error: unknown },
  together: CallRecord[],
) {
  const detail = () => `${call.id} got ${String(error)}, for no reason.`;
  world.check('reads outlive Redis', !(error instanceof CacheUnavailableError), detail);
  const hasCause = together.some((one) => isCaused(world, one, error));
  world.check('an error has a cause', hasCause, detail);

  const tells = (name: string, isNews: (event: CacheEvent) => boolean, log = '') => {
    const isEmitted = together.some((one) => world.history.eventsOf(one).some(isNews));
    const isLogged = call.process.logs.some((line) => line.includes(log));
    world.check('never silent', isEmitted && isLogged, () => `${call.id} got ${name} in silence.`);
  };
  if (type === 'fallback') tells('its fallback', (event) => event.type === 'fallback', 'fallback');
  if (error instanceof CacheLoadRefusedError)
    tells('a refusal', (event) => event.type === 'refused');
  if (error instanceof CacheWaitTimeoutError) {
    tells('a timeout', (event) => event.type === 'error' && event.phase === 'wait', 'gave up');
  }
}

function isCaused(world: World, call: CallRecord, error: unknown) {
  const { policy, module } = world.scenario;
  const loads = world.history.loadsOf(call.key).filter(({ run }) => run.process === call.process);
  if (call.signal?.aborted && error === call.signal.reason) return true;
  if (error instanceof DatabaseError) return loads.some(({ run }) => run.hasFailed);
  if (error instanceof ForbiddenException) return loads.some(({ gives }) => gives === 'forbidden');
  if (error instanceof CacheLoadTimeoutError) {
    const timedOut = world.history.runs.filter(
      (run) => endOf(run) === run.timesOutAt && run.timesOutAt <= world.now,
    );
    return loads.some(({ run }) => timedOut.some(({ turn }) => turn === run.turn));
  }
  if (error instanceof CacheWaitTimeoutError) {
    const { loadTimeout = DEFAULT_LOAD_TIMEOUT, waitTimeout } = policy;
    return world.now - call.began.time >= (waitTimeout ?? loadTimeout + module.lock.lease);
  }
  if (!(error instanceof CacheLoadRefusedError)) return false;
  if (error.reason === 'unknown-id') return isUnknownId(call.key);
  const failures = world.history.runs.filter(
    (run) => run.process === call.process && (run.hasFailed || endOf(run) === run.timesOutAt),
  );
  return failures.length >= (policy.breaker?.failures ?? Infinity);
}

export function checkWrite(world: World, write: WriteRecord, result: PromiseSettledResult<void>) {
  if (result.status === 'fulfilled') return;
  const { process, kind } = write;
  const isAway = !world.isSoundSince(process, world.now);
  const hasCause = isAway && result.reason instanceof CacheUnavailableError;
  const detail = () => `${kind} in ${process.name} rejected with ${String(result.reason)}.`;
  world.check('an error has a cause', hasCause, detail);
}
