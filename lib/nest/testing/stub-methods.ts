import { ModulesContainer } from '@nestjs/core';
import { evaluate } from '../../options/parsers.js';
import { Settings } from '../../options/settings.js';
import { prototypeOf } from '../../runtime/objects.js';
import { IN_PROCESS } from '../../store/redis/redis-source.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { defaultKeys } from '../../values/default-key.js';
import { idsOf } from '../batches.js';
import { cachedMethodsOf, labelOf } from '../decorators/declaration.js';
import { Methods, runOriginal } from '../decorators/methods.js';
import { declarationOf } from '../handles/method-finder.js';
import { Instances } from '../wiring/instances.js';

/** A cached method, or one of a test's mock that stands for it. */
export interface StubMethod {
  /** `PriceService.find` */
  readonly label: string;
  key(args: unknown[]): string;
  run(args: unknown[]): unknown;
}

/** Finds the methods that a stub is asked about. Their keys are those that the module would make. */
export class StubMethods {
  /** Where to look for the instance of a class. */
  readonly finders: ((type: abstract new () => object) => object | undefined)[] = [];
  private readonly methods = new Methods(
    new Settings({ redis: IN_PROCESS, defaults: { ttl: '1m' } }),
    new Telemetry(),
    new Instances(new ModulesContainer()),
  );

  find(holder: unknown, name: PropertyKey, owner: string): StubMethod {
    const type = typeof holder === 'function' ? (holder as abstract new () => object) : undefined;
    const prototype = (type?.prototype ?? prototypeOf(holder as object) ?? {}) as object;
    const instance = (): object | undefined =>
      type ? this.finders.map((find) => find(type)).find(Boolean) : (holder as object);
    const label = labelOf(prototype, String(name));
    const isMock = cachedMethodsOf(prototype).length === 0;
    const declaration = isMock ? undefined : declarationOf(prototype, name, owner);
    const target = declaration && this.methods.targetOf(declaration, prototype);

    return {
      label,
      key: (args) => {
        const own = target?.batch ? [idsOf(args[0], owner)[0], ...args.slice(1)] : args;
        return evaluate(target?.key ?? defaultKeys(label), instance(), own);
      },
      run: (args) => {
        const self = instance();
        if (declaration && self && prototypeOf(self) === prototype) {
          return runOriginal(declaration, self, args);
        }
        const method: unknown = self && Reflect.get(self, name);
        return typeof method === 'function'
          ? (Reflect.apply(method, self, args) as unknown)
          : undefined;
      },
    };
  }
}
