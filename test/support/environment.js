import { TestEnvironment } from 'jest-environment-node';
import { runInContext } from 'node:vm';

/** Built-ins that no test replaces. Fake timers replace `Date`, `performance` and the timers. */
const BUILT_INS = `Array, ArrayBuffer, BigInt, Boolean, Buffer, Error, Function, JSON, Map, Math,
  Number, Object, Promise, Reflect, RegExp, Set, String, Symbol, Uint8Array, WeakMap, WeakSet`;

/**
 * In Jest's sandbox each use of a global passes through a proxy, which makes busy code several
 * times slower. A constant of the same name is found first, and costs nothing.
 */
export default class Environment extends TestEnvironment {
  constructor(...args) {
    super(...args);
    runInContext(`const { ${BUILT_INS} } = globalThis;`, this.context);
  }
}
