import type { Call } from '../../read/call.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Meter } from '../../telemetry/meter.js';

/** Once a method has given out this many whole rations in a second, a scope gets one id only. */
const WHOLE_RATIONS = 4;

interface Second {
  readonly endsAt: number;
  readonly byScope: Map<string | null, number>;
  total: number;
}

/** Counts loads of unknown ids. Each scope has its own ration, which no other can use up. */
export class Rations {
  private readonly seconds = new Map<Meter, Second>();

  constructor(private readonly runtime: Runtime) {}

  /** Whether the call may load. */
  take({ meter, policy, scope }: Call): boolean {
    const now = this.runtime.now();
    let second = this.seconds.get(meter);
    if (!second || now >= second.endsAt) {
      this.seconds.set(meter, (second = { endsAt: now + 1_000, byScope: new Map(), total: 0 }));
    }
    const whole = policy.knownIds!.unknownPerSecond;
    const used = second.byScope.get(scope) ?? 0;
    if (used >= (second.total < whole * WHOLE_RATIONS ? whole : Math.min(whole, 1))) return false;
    second.byScope.set(scope, used + 1);
    second.total++;
    return true;
  }
}
