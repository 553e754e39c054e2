import { TestEnvironment } from 'jest-environment-node';
import { AsyncLocalStorage } from 'node:async_hooks';
import { setFlagsFromString } from 'node:v8';
import { runInContext } from 'node:vm';
import { V8_FLAGS } from './compiled.js';

for (const flag of V8_FLAGS) setFlagsFromString(flag);

/** Built-ins that no test replaces. Fake timers replace `Date`, `performance` and the timers. */
const BUILT_INS = `Array, ArrayBuffer, BigInt, Boolean, Buffer, Error, Function, JSON, Map, Math,
  Number, Object, Promise, Reflect, RegExp, Set, String, Symbol, Uint8Array, WeakMap, WeakSet`;

/** The async contexts that the running test file has used. Jest itself makes one for each file. */
const storages = new Set();
const { run } = AsyncLocalStorage.prototype;
AsyncLocalStorage.prototype.run = function (...args) {
  storages.add(this);
  return run.apply(this, args);
};

/** Node's environment, without two costs that Jest adds to busy code. */
export default class Environment extends TestEnvironment {
  constructor(...args) {
    super(...args);
    // In the sandbox each use of a global passes through a proxy. A constant is found first.
    runInContext(`const { ${BUILT_INS} } = globalThis;`, this.context);
  }

  async teardown() {
    // Before Node 24, each one that stays enabled slows every promise of the worker's later files.
    for (const storage of storages) storage.disable();
    storages.clear();
    await super.teardown();
  }
}
