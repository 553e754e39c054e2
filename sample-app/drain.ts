import { type BeforeApplicationShutdown, Injectable, type OnModuleInit } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import type { Server, ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

const LIMIT_MS = 5_000;

/** Lets requests finish before a shutdown, so that a write still gets its answer. */
@Injectable()
export class Drain implements OnModuleInit, BeforeApplicationShutdown {
  private open = 0;

  constructor(private readonly host: HttpAdapterHost) {}

  onModuleInit(): void {
    const server = this.host.httpAdapter.getHttpServer() as Server;
    server.on('request', (_request, response: ServerResponse) => {
      this.open++;
      response.once('close', () => this.open--);
    });
  }

  async beforeApplicationShutdown(): Promise<void> {
    const deadline = performance.now() + LIMIT_MS;
    while (this.open > 0 && performance.now() < deadline) await sleep(10);
  }
}
