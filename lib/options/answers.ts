import { HttpException, NotFoundException } from '@nestjs/common';
import { types } from 'node:util';
import { classNameOf, type Fields, isObject, prototypeOf } from '../runtime/objects.js';

// Errors are told by their shape, as the library depends on none of the packages that throw them.

/** Errors wrap one another, at times in a cycle. */
const MAX_DEPTH = 4;

const NO_ROW = new Set<unknown>([
  'EntityNotFoundError', // TypeORM
  'NotFoundError', // MikroORM, Objection
  'DocumentNotFoundError', // Mongoose
  'SequelizeEmptyResultError',
  'NoResultError', // Kysely
]);

/** The statuses of gRPC that stand for a 4xx, by number. */
const GRPC = new Map<unknown, string>([
  [3, 'INVALID_ARGUMENT'],
  [5, 'NOT_FOUND'],
  [6, 'ALREADY_EXISTS'],
  [7, 'PERMISSION_DENIED'],
  [9, 'FAILED_PRECONDITION'],
  [11, 'OUT_OF_RANGE'],
  [16, 'UNAUTHENTICATED'],
]);

const ANSWER_CODES = new Set([
  ...GRPC.values(),
  ...['BAD_REQUEST', 'BAD_USER_INPUT', 'UNAUTHORIZED', 'FORBIDDEN', 'CONFLICT', 'GONE'],
  ...['P2001', 'P2025'], // Prisma found no row.
]);

const BAD_INPUT = new Set<unknown>([
  ...['CastError', 'BSONError', 'BSONTypeError'], // Mongoose and MongoDB
  ...['PrismaClientValidationError', 'P2007', 'P2020', 'P2023', 'P2033'],
]);
/** SQL's class 22, "data exception": a number out of range, text that is no uuid, a zero byte. */
const DATA_EXCEPTION = /^22[0-9A-Z]{3}$/;
/** A connection that failed or timed out, as Node, SQL's classes 08, 53 and 57, and ORMs say it. */
const OUTAGE = /^E(CONN|PIPE|HOST|NET|NOTFOUND|AI_)|^(08|53|57)\w{3}$|connect|timed? ?out/i;
/** Where ORMs keep the driver's error. */
const WRAPPED = ['cause', 'driverError', 'original', 'meta', 'driverAdapterError'];

/** A subclass would come back from the cache as its base class, so only the class itself counts. */
export function isNotFound(error: unknown): error is NotFoundException {
  return isObject(error) && prototypeOf(error) === NotFoundException.prototype;
}

/** The default of the `isAnswer` option: a missing row, or a 4xx in any protocol. */
export function isAnswer(error: unknown): boolean {
  return isAnswerAt(error, 0);
}

/** Whether the database has refused a value that the caller gave. */
export function isBadInput(error: unknown): boolean {
  return hasMark(error, (mark) => BAD_INPUT.has(mark) || DATA_EXCEPTION.test(mark));
}

/** Whether the origin could not be reached, so that no other input would have done better. */
export function isOutage(error: unknown): boolean {
  return hasMark(error, (mark) => OUTAGE.test(mark)) && !isBadInput(error);
}

/** It does not look at `cause`: code that wraps an error has said what it means. */
function isAnswerAt(error: unknown, depth: number): boolean {
  if (error instanceof HttpException) return isAnswerStatus(error.getStatus());
  // Amazon's clients give 400 for "slow down", and mark it so.
  if (!isObject(error) || depth > MAX_DEPTH || error.retryable === true) return false;
  const isInnerAnswer = (inner: unknown): boolean => isAnswerAt(inner, depth + 1);

  // Nest's `RpcException` and `WsException`.
  if (typeof error.getError === 'function') {
    const reply = (error.getError as () => unknown)();
    if (!isObject(reply)) return isAnswerCode(reply);
    const isGrpc = !types.isNativeError(reply) && GRPC.has(reply.code ?? reply.status);
    return isGrpc || isAnswerStatus(reply.code) || isInnerAnswer(reply);
  }

  const [response, extensions] = [fieldsOf(error.response), fieldsOf(error.extensions)];
  // GraphQL's clients, whose HTTP status is 200.
  const errors = error.graphQLErrors ?? response.errors;
  if (Array.isArray(errors) && errors.length > 0 && errors.every(isInnerAnswer)) return true;

  const status = [error, response, error.output, extensions, extensions.http]
    .map(fieldsOf)
    .flatMap((holder) => [holder.status, holder.statusCode])
    .find((value) => typeof value === 'number' && value >= 400);
  if (status !== undefined) return isAnswerStatus(status);
  // Other errors have small numbers too: MongoDB's 6 is an unreachable host.
  const isGrpc = typeof error.details === 'string' || error.name === 'ConnectError';
  return (
    (isGrpc && GRPC.has(error.code)) ||
    [error.name, classNameOf(error)].some((name) => NO_ROW.has(name)) ||
    [error.code, extensions.code].some(isAnswerCode) ||
    fieldsOf(error.$metadata).httpStatusCode === 404 ||
    [error.originalError, extensions.originalError].some(isInnerAnswer)
  );
}

function isAnswerStatus(status: unknown): boolean {
  const isClientError = typeof status === 'number' && status >= 400 && status < 500;
  return isClientError && status !== 408 && status !== 429;
}

function isAnswerCode(code: unknown): boolean {
  return typeof code === 'string' && ANSWER_CODES.has(code.toUpperCase().replace(/[ -]/g, '_'));
}

/** Whether the name or a code of the error, or of one that it wraps, passes the test. */
function hasMark(error: unknown, test: (mark: string) => boolean, depth = 0): boolean {
  if (!isObject(error) || depth > MAX_DEPTH) return false;
  const marks = [error.name, error.code, error.sqlState, error.originalCode];
  if (marks.some((mark) => typeof mark === 'string' && test(mark))) return true;
  return WRAPPED.some((field) => hasMark(error[field], test, depth + 1));
}

function fieldsOf(value: unknown): Fields {
  return isObject(value) ? value : {};
}
