import {
  Body,
  ConflictException,
  Controller,
  Get,
  Inject,
  Param,
  Post,
  Redirect,
  Res,
} from '@nestjs/common';
import type { OnModuleDestroy } from '@nestjs/common';
import { CacheGuardService, type CacheStats } from 'nestjs-cache-guard';
import type { ServerResponse } from 'node:http';
import { isIPv6 } from 'node:net';
import { Database, POOL_SIZE } from '../database/database.js';
import { notFound } from '../products/product.controller.js';
import { type Product, productId } from '../products/product.js';
import { ProductRepository } from '../products/product.repository.js';
import { SETTINGS, type Settings } from '../settings.js';
import { type Plan, plan } from './plan.js';
import { RunService, type Sample } from './run.service.js';
import { type Scenario, SCENARIOS } from './scenarios.js';
import { stampedePlan, stampedeSample } from './stampede-format.js';

const HEARTBEAT_MS = 500;

/** Routes for watching the cache at work. A real shop would have none of them. */
@Controller()
export class LiveController implements OnModuleDestroy {
  private running: AbortController | undefined;

  constructor(
    private readonly runs: RunService,
    private readonly products: ProductRepository,
    private readonly database: Database,
    private readonly cache: CacheGuardService,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {}

  onModuleDestroy(): void {
    this.running?.abort();
  }

  @Get()
  @Redirect('/live/')
  livePage(): void {}

  @Get('unguarded/:id')
  async unguarded(@Param('id', { schema: productId }) id: number): Promise<Product> {
    return (await this.products.find(id)) ?? notFound(id);
  }

  @Get('stats')
  stats(): { queries: number; cache: CacheStats } {
    return { queries: this.database.queries, cache: this.cache.stats() };
  }

  /** What the page is built from. */
  @Get('scenarios')
  scenarios(): { scenarios: readonly Scenario[]; setUp: string } {
    const { QUERY_LATENCY_MS, MAX_CONCURRENT_LOADS } = this.settings;
    const database = `${POOL_SIZE} database connections, ${QUERY_LATENCY_MS} ms added to each query`;
    return {
      scenarios: SCENARIOS,
      setUp: `${database}, maxConcurrentLoads: ${MAX_CONCURRENT_LOADS}`,
    };
  }

  @Post('runs')
  async fire(@Body({ schema: plan }) body: Plan, @Res() response: ServerResponse): Promise<void> {
    // Empty lines let the page tell a run that is slow to start from an app that is frozen.
    const heartbeat = setInterval(() => response.write('\n'), HEARTBEAT_MS);
    try {
      await this.stream(body, response, (sample) => sample);
    } finally {
      clearInterval(heartbeat);
    }
  }

  @Post('stampede')
  stampede(
    @Body({ schema: stampedePlan }) body: Plan,
    @Res() response: ServerResponse,
  ): Promise<void> {
    return this.stream(body, response, stampedeSample);
  }

  /** Sends one line of JSON for each sample, and stops if the client leaves. */
  private async stream(
    body: Plan,
    response: ServerResponse,
    format: (sample: Sample) => object,
  ): Promise<void> {
    if (this.running) throw new ConflictException('Another run is under way. Wait for its end.');
    if (response.closed) return;
    const running = (this.running = new AbortController());
    response.on('close', () => running.abort());
    response.writeHead(200, { 'Content-Type': 'application/x-ndjson' }).flushHeaders();
    const report = (sample: Sample): void => {
      response.write(`${JSON.stringify(format(sample))}\n`);
    };

    try {
      await this.runs.run(ownOrigin(response), body, report, running.signal);
    } finally {
      this.running = undefined;
      response.end();
    }
  }
}

/** From the socket, not the Host header: no client can aim a run elsewhere. */
function ownOrigin({ req }: ServerResponse): string {
  const { localAddress = '', localPort } = req.socket;
  return `http://${isIPv6(localAddress) ? `[${localAddress}]` : localAddress}:${localPort}`;
}
