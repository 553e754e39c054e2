/** TypeScript's own `NoInfer` came in 5.4, and an application on Nest 10 may have 5.1. */
export type NoInfer<T> = [T][T extends unknown ? 0 : never];
