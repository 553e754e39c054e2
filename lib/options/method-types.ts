/* eslint-disable @typescript-eslint/no-explicit-any -- with no method in sight, all types fit */
import type { Observable } from 'rxjs';

export type AsyncMethod = (...args: any[]) => PromiseLike<any> | Observable<any>;

export type ArgsOf<Method> = [Method] extends [(...args: infer Args) => unknown] ? Args : any[];

/** A method's arguments, or only the first of them. */
export type Leading<Args extends unknown[]> = number extends Args['length']
  ? Args | []
  : Args extends [...infer Start, unknown?]
    ? Args | (Args['length'] extends 0 ? [] : Leading<Start>)
    : Args;

type ValueOf<Result> = Result extends Observable<infer Value> ? Value : Awaited<Result>;

export type ResultOf<Method> = Method extends (...args: any[]) => infer Result
  ? ValueOf<Result>
  : any;

/** The names of the methods that could be cached. */
export type AsyncMethodName<Instance> = {
  [Name in keyof Instance]-?: Instance[Name] extends AsyncMethod ? Name : never;
}[keyof Instance];

/** A class, which may be abstract or generic. */
export interface ClassOf<Instance> {
  readonly prototype: Instance;
}

/** Whether the class is out of sight. Under `applyDecorators`, it is inferred as a function. */
export type IsUnknown<Instance> = unknown extends Instance
  ? true
  : keyof CallableFunction extends keyof Instance
    ? true
    : false;

/** Inferred through this type, `this` becomes a plain object type, whose methods can be checked. */
export type MembersOf<Instance> = { [Name in keyof Instance]: Instance[Name] };
