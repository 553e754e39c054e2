import { createParamDecorator, RequestTimeoutException } from '@nestjs/common';
import type { ServerResponse } from 'node:http';

/** A signal that aborts if the connection closes before the response is sent. */
export const VisitorLeft = createParamDecorator((_data, context): AbortSignal => {
  const response = context.switchToHttp().getResponse<ServerResponse>();
  const controller = new AbortController();
  response.once('close', () => {
    // The call rejects with this reason, and Nest logs no HTTP exception as a fault.
    if (!response.writableEnded) controller.abort(new RequestTimeoutException());
  });
  return controller.signal;
});
