import type { Command, Redis } from 'ioredis';
import { gate } from './async.js';

/** The library leaves a script's arguments out of `args`, so that no trace has them. */
export const argsOf = (command: Command): string[] =>
  (command as any).allArgs ?? command.args.map(String);

/** Delays the first command that passes `test`, as a slow network would. */
export function delay(client: Redis, test: (name: string, args: string[]) => boolean) {
  const slow = gate();
  const send = client.sendCommand.bind(client);
  client.sendCommand = (command: Command, stream?: any) => {
    if (slow.arrivals > 0 || !test(command.name, argsOf(command))) return send(command, stream);
    slow
      .pass()
      .then(() => send(command, stream))
      .catch(() => {});
    return command.promise;
  };
  return slow;
}

/** Delays the first reply, other than an error, to a command that passes `test`. */
export function delayReply(client: Redis, test: (name: string, args: string[]) => boolean) {
  const slow = gate();
  const send = client.sendCommand.bind(client);
  client.sendCommand = (command: Command, stream?: any) => {
    const sent = send(command, stream) as Promise<unknown>;
    if (slow.arrivals > 0 || !test(command.name, argsOf(command))) return sent;
    return sent.then((reply) => slow.pass().then(() => reply));
  };
  return slow;
}
