/** About 1 KB of JSON. It holds only JSON's types, so that every contender returns it unchanged. */
export function product(id, version = 1) {
  const image = (view) => ({
    url: `https://cdn.example.com/products/${id}/${view}.webp`,
    width: 1200,
    height: 900,
  });
  return {
    id,
    version,
    sku: `SKU-${String(id).padStart(8, '0')}`,
    name: `Trail running shoe, model ${id}`,
    description:
      'A light trail shoe with a rock plate, a quick-drying mesh upper and 4 mm lugs for loose ' +
      'ground. The wide toe box leaves room on long descents, and the heel locks without pressure. ' +
      'Made with 40% recycled material. Runs small, so order half a size up from your usual one.',
    price: { amount: 129.95, currency: 'EUR', discounted: false },
    stock: 1000 + (id % 97),
    rating: 4.6,
    reviews: 1843,
    active: true,
    categories: ['shoes', 'running', 'trail', 'outdoor'],
    images: [image('front'), image('side'), image('sole')],
    attributes: { colour: 'slate blue', material: 'mesh', weight: 278, drop: 6, waterproof: false },
    seller: { id: 77, name: 'Northern Outfitters', country: 'SE' },
    createdAt: '2024-03-18T09:30:00.000Z',
    updatedAt: '2025-11-02T16:45:12.000Z',
  };
}

export class Product {}
export class Review {}

/** About 1 KB of JSON, as an ORM returns it: an instance with 8 more in it, and a Date. */
export function entity(id) {
  const { sku, name, stock, rating, active } = product(id);
  const reviews = Array.from({ length: 8 }, (_, n) => ({
    id: id * 8 + n,
    stars: 1 + (n % 5),
    author: `customer-${n}`,
    text: 'Grips well on wet rock, and dries within the hour.',
  }));
  return revive({ id, sku, name, stock, rating, active, createdAt: 1_710_754_200_000, reviews });
}

export function revive(data) {
  const revived = Object.assign(new Product(), data);
  revived.createdAt = new Date(data.createdAt);
  revived.reviews = data.reviews.map((review) => Object.assign(new Review(), review));
  return revived;
}

/** A list of products of about this many bytes of JSON. */
export function catalogue(bytes) {
  const length = Math.round(bytes / JSON.stringify(product(1)).length);
  return Array.from({ length }, (_, id) => product(id));
}

export const small = (id) => ({ id, name: `Product ${id}` });

export const chinese = (id) => ({ id, text: `${id} ${'轻量越野跑鞋，鞋面透气快干。'.repeat(70)}` });

export const points = (id) =>
  Array.from({ length: 100 }, (_, x) => ({ x, y: id + x + 0.5, at: new Date(x) }));

export const dictionary = (id) =>
  Object.fromEntries(Array.from({ length: 200 }, (_, n) => [`user-${id}-${n}`, n]));

export const collections = (id) => ({
  stock: new Map(Array.from({ length: 50 }, (_, n) => [`size ${n}`, id])),
  stores: new Set(Array.from({ length: 50 }, (_, n) => n)),
  thumbnail: Buffer.alloc(2_000, id),
});
