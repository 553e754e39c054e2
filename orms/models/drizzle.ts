import { bigint, integer, numeric, pgTable, timestamp } from 'drizzle-orm/pg-core';

export const products = pgTable('products', {
  id: integer().primaryKey(),
  price: numeric(),
  views: bigint({ mode: 'bigint' }),
  added: timestamp({ withTimezone: true }),
});
