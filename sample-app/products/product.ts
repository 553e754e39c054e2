import { z } from 'zod';

export const SEEDED_PRODUCTS = 500;

/** The only table that the app touches, named so that it meets none of yours. */
export const TABLE = 'cache_guard_sample_products';

/** Cached at boot. */
export const HOT_PRODUCTS = [1, 2, 3] as const;

export interface Product {
  id: number;
  name: string;
  category: Category;
  priceCents: number;
  updatedAt: Date;
}

export interface Cart {
  products: Product[];
  totalCents: number;
}

export const category = z.enum(['audio', 'cameras', 'games', 'phones']);
export type Category = z.infer<typeof category>;

/** As large as PostgreSQL's `integer`, and no larger: a query would fail. */
const priceCents = z.int32().nonnegative();

export const productId = z
  .string()
  .refine((id) => /^[1-9]\d*$/.test(id) && Number(id) < 2 ** 31, {
    error: 'id: expected a whole number from 1 to 2147483647',
  })
  .transform(Number);

/** Such as `3,1,2`. */
export const cartIds = z
  .string()
  .transform((text) => text.split(','))
  .pipe(z.array(productId).max(100, 'ids: expected at most 100'));

export const newProduct = z.strictObject({
  name: z
    .string()
    .trim()
    .min(1)
    .max(100)
    .regex(/^\P{Cc}*$/u, 'expected no control characters'),
  category,
  priceCents,
});
export type NewProduct = z.infer<typeof newProduct>;

export const newPrice = z.strictObject({ priceCents });
export type NewPrice = z.infer<typeof newPrice>;
