import { HttpException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { GraphQLError } from 'graphql';

/** For `defaults.isAnswer`. It replaces the default, so the last lines keep that for HTTP errors. */
export function isAnswer(error: unknown): boolean {
  if (error instanceof GraphQLError) return error.extensions.code === 'NOT_FOUND';
  if (error instanceof RpcException) {
    const reply = error.getError();
    return typeof reply === 'object' && 'code' in reply && reply.code === 'NOT_FOUND';
  }
  const status = error instanceof HttpException ? error.getStatus() : 0;
  return status >= 400 && status < 500 && status !== 408 && status !== 429;
}
