import { CacheUnavailableError } from '../../../errors.js';
import type { Backlog, Task } from './backlog.js';
import type { Argument, Connection, Keys } from './connection.js';
import type { Script } from '../scripts/script.js';
import type { Access, Transport } from './transport.js';

/** A script blocks Redis while it runs, and a command that fails takes all its members with it. */
const MEMBERS_PER_COMMAND = 500;
const CHARACTERS_PER_COMMAND = 256 * 1024;

/** One member's part of a command. Its keys are in one Cluster slot. */
export interface Member {
  readonly keys: Keys;
  readonly args: readonly Argument[];
  /** The length of the value that it carries, if any. */
  readonly size?: number;
}

export interface SetCommand {
  readonly script: Script;
  readonly access: Access;
  /** Arguments that come once, before the members'. */
  readonly shared?: readonly Argument[];
  /** An eviction is sent even if another of its key is pending. */
  readonly isEviction?: boolean;
  /** It evicts, so a server that has lost it must not be believed. */
  readonly isCounted?: boolean;
  /** The script adds Redis's time after its replies. */
  readonly returnsTime?: boolean;
}

export type Reply<T> = T | CacheUnavailableError;

export function isFailure(reply: unknown): reply is CacheUnavailableError {
  return reply instanceof Error;
}

/** Runs scripts for sets of keys, in as few commands as the server allows. */
export class SetSender {
  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    private readonly backlog: Backlog,
    private readonly count: (key: string) => Promise<void>,
  ) {}

  /** Gives each member's reply, or why it has none. Never rejects. */
  async send<T>(command: SetCommand, members: readonly Member[]): Promise<Reply<T>[]> {
    try {
      if (!this.transport.isOpen) await this.transport.open();
    } catch (error) {
      return members.map(() => error as CacheUnavailableError);
    }
    const replies = new Array<Reply<T>>(members.length);
    const groups: number[][] = [];
    const limit = this.connection.enforcesSlots ? 1 : MEMBERS_PER_COMMAND;
    let [characters, pending] = [Infinity, undefined as CacheUnavailableError | undefined];

    members.forEach(({ keys, size = 0 }, index) => {
      if (!command.isEviction && !this.isBelieved(keys[0])) {
        replies[index] = pending ??= evictionPending();
      } else if ((characters += size) > CHARACTERS_PER_COMMAND || groups.at(-1)!.length === limit) {
        characters = size;
        groups.push([index]);
      } else {
        groups.at(-1)!.push(index);
      }
    });
    const sendGroup = async (group: number[]): Promise<void> => {
      const own = group.map((index) => members[index]!);
      const reply = await this.run<T>(command, own).catch((error: CacheUnavailableError) => error);
      group.forEach((index, at) => (replies[index] = isFailure(reply) ? reply : reply[at]!));
    };
    await Promise.all(this.connection.inOneWrite(() => groups.map(sendGroup)));
    return replies;
  }

  /** Runs a script for one member, and rejects if that fails. */
  async sendOne<T>(command: SetCommand, member: Member): Promise<T> {
    const [reply] = await this.send<T>(command, [member]);
    if (isFailure(reply)) throw reply;
    return reply!;
  }

  /** Has `task` run once the server of `key` is back. A later task of that `name` replaces it. */
  retryLater(key: string, name: string, task: Task, error: CacheUnavailableError): void {
    this.backlog.addRelease(key, name, task);
    this.transport.startRecovery(error);
  }

  /** Not while Redis may hold, under this key, what was evicted. A user's lock is never evicted. */
  private isBelieved(key: string): boolean {
    if (this.backlog.hasPendingEviction(key)) return false;
    return !this.transport.shards.of(key).doubt || key.endsWith(':lock');
  }

  private async run<T>(command: SetCommand, members: readonly Member[]): Promise<T[]> {
    const keys: string[] = [];
    const args: Argument[] = [...(command.shared ?? [])];
    for (const member of members) {
      keys.push(...member.keys);
      args.push(...member.args);
    }
    const setClock = command.returnsTime ? this.transport.clock.sample() : undefined;
    const replies = await this.transport.run<T[]>(
      command.script,
      keys as Keys,
      args,
      command.access,
      command.isCounted ? this.count : undefined,
    );
    setClock?.(Number(replies.at(-1)));
    return replies;
  }
}

export function evictionPending(): CacheUnavailableError {
  return new CacheUnavailableError('An eviction of this key has not reached Redis yet.');
}
