import { HttpException } from '@nestjs/common';

/** The default of the `isAnswer` option. */
export function isAnswer(error: unknown): boolean {
  const status = error instanceof HttpException ? error.getStatus() : 0;
  return status >= 400 && status < 500 && status !== 408 && status !== 429;
}
