import { z } from 'zod';

const whole = (min: number, max: number): z.ZodType<number> =>
  z.coerce.number().int().min(min).max(max);

const schema = z.object({
  HOST: z.string().default('127.0.0.1'),
  PORT: whole(0, 65_535).default(3000),
  /** Without it, the app starts a PostgreSQL that ends with it. */
  DATABASE_URL: z.url({ protocol: /^postgres(ql)?$/, error: 'Give a postgres:// URL' }).optional(),
  /** How long a query may wait for a lock, and a check of the server for its answer. */
  DATABASE_TIMEOUT_MS: whole(1, 60_000).default(2_000),
  /** Added to every query, since a table this small answers too fast to need a cache. */
  QUERY_LATENCY_MS: whole(0, 1_000).default(50),
  REDIS_URL: z.string().default('in-process'),
  REDIS_TIMEOUT_MS: whole(1, 60_000).optional(),
  CACHE_NAMESPACE: z.string().optional(),
  /** Half of the connection pool, so that writes find a connection during an avalanche. */
  MAX_CONCURRENT_LOADS: z
    .union([z.literal('off'), whole(1, 10_000)], 'Give a whole number, or "off"')
    .default(10),
  /** Without Redis each process counts alone, so three of them still keep to that limit. */
  MAX_LOADS_IN_OUTAGE: whole(1, 10_000).default(3),
  /** The deadline of one press of Fire. */
  RUN_TIMEOUT_MS: whole(1, 600_000).default(30_000),
});

export type Settings = z.infer<typeof schema>;

/** The settings once there is a database. */
export type AppSettings = Settings & { DATABASE_URL: string };

export const SETTINGS = Symbol('Settings');

/** An empty variable counts as unset. */
export function readSettings(env: NodeJS.ProcessEnv): Settings {
  const given = Object.entries(env).filter(([, value]) => value !== '');
  const { data, error } = schema.safeParse(Object.fromEntries(given));
  if (error) throw new Error(`Bad settings:\n${z.prettifyError(error)}`);
  return data;
}
