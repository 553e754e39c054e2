import { Body, ConflictException, Controller, Get, Inject, Post, Res } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import { isIPv6 } from 'node:net';
import { type Settings, SETTINGS } from '../settings.js';
import { Events } from './events.js';
import { type Plan, plan } from './plan.js';
import { type Report, Run } from './run.js';
import { Servers } from './servers.js';
import type { Trouble } from './trouble.js';
import { Turns } from './turns.js';
import { Volleys } from './volleys.js';
import { Watch } from './watch.js';

const HEARTBEAT_MS = 500;

/** Fires the live page's runs. */
@Controller()
export class RunController {
  constructor(
    private readonly turns: Turns,
    private readonly volleys: Volleys,
    private readonly events: Events,
    private readonly servers: Servers,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {}

  /** What would keep a run from starting now. */
  @Get('status')
  async status(): Promise<{ trouble: Trouble['kind'] | 'busy' | null; detail?: string }> {
    if (this.turns.isTaken) return { trouble: 'busy' };
    const trouble = await this.servers.check();
    return { trouble: trouble?.kind ?? null, detail: trouble?.message };
  }

  /** What a visitor asks for to open its connection. */
  @Get('ping')
  ping(): void {}

  /** Sends one line of JSON for each report, and stops if the client leaves. */
  @Post('runs')
  async fire(@Body({ schema: plan }) body: Plan, @Res() response: ServerResponse): Promise<void> {
    if (response.closed) return;
    const turn = this.turns.take(body.tab);
    if (!turn) throw new ConflictException('Another run is under way. Wait for its end.');
    response.on('close', () => turn.abort());
    response.writeHead(200, { 'Content-Type': 'application/x-ndjson' }).flushHeaders();
    // Empty lines let the page tell a run that is slow to start from an app that is frozen.
    const heartbeat = setInterval(() => response.write('\n'), HEARTBEAT_MS);
    const write = (line: Report): void => void response.write(`${JSON.stringify(line)}\n`);
    const report = (line: Report): void => void (turn.signal.aborted || write(line));
    const watch = new Watch(this.servers, turn);
    const { volleys, events } = this;
    const run = new Run(body, { origin: ownOrigin(response), report }, { volleys, events, watch });
    const trouble = await watch.over(() => run.perform(), this.settings.RUN_TIMEOUT_MS);
    if (trouble) write({ trouble: trouble.kind, detail: trouble.message });
    clearInterval(heartbeat);
    response.end();
  }
}

/** From the socket, not the Host header: no client can aim a run elsewhere. */
function ownOrigin({ req }: ServerResponse): string {
  const { localAddress = '', localPort } = req.socket;
  return `http://${isIPv6(localAddress) ? `[${localAddress}]` : localAddress}:${localPort}`;
}
