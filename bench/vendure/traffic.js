import { range } from '../support/measure.js';
import * as queries from './queries.js';

const PAGE_SIZE = 12;
const WRITES_IN_100 = 3;
/** The shop shows only whether stock is out, low or plenty, so a write must cross those bounds. */
const STOCKS = [0, 2, 100];
/** Too rare to be timed, so it comes once, in the warm-up. It shows a price that outlives its tax. */
const TAX_CHANGE_AT = 50;

/** A Lehmer generator: the same numbers in [0, 1) for the same seed. */
function randomOf(seed) {
  let state = seed;
  return () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
}

/** `count` requests, the same for the same catalogue. */
export function trafficOf({ products, collections, facets }, count) {
  const random = randomOf(123_456_789);
  const below = (bound) => Math.floor(random() * bound);
  const any = (items) => items[below(items.length)];
  const weighted = (items, weightOf) => {
    let left = random() * items.reduce((sum, item, at) => sum + weightOf(item, at), 0);
    return items.find((item, at) => (left -= weightOf(item, at)) < 0);
  };
  /** Zipf's law: the second item is asked for half as often as the first, and so on. */
  const popular = (items) => weighted(items, (_, at) => 1 / (at + 1));
  const skipOf = (total) => popular(range(Math.ceil(total / PAGE_SIZE))) * PAGE_SIZE;

  const ranked = products.items
    .map((product) => [random(), product])
    .sort(([one], [other]) => one - other)
    .map(([, product]) => product);
  const variants = ranked.flatMap((product) => product.variants);
  const stock = new Map(variants.map(({ id, stockOnHand }) => [id, stockOnHand]));
  const sold = new Map(variants.map(({ id }) => [id, 0]));
  const shop = (query, variables) => ({ api: 'shop', query, variables });
  const admin = (query, input) => ({ api: 'admin', query, variables: { input } });

  const reads = [
    ['Product', 45, () => shop(queries.PRODUCT, { slug: popular(ranked).slug })],
    ['Collection', 20, collection],
    ['Product list', 15, productList],
    ['Menu', 12, () => shop(queries.MENU)],
    ['Facets', 5, () => shop(queries.FACETS)],
    ['Facet', 3, () => shop(queries.FACET, popular(facets.items))],
  ];
  // Staff edit any product, and buyers order the popular ones.
  const writes = [
    ['New price', price],
    ['New stock', restock],
    ['Order', order],
    ['New name', rename],
  ];

  function collection() {
    const { slug, productVariantCount } = popular(collections.items);
    return shop(queries.COLLECTION, { slug, skip: skipOf(productVariantCount) });
  }
  function productList() {
    const sort = popular([{ id: 'DESC' }, { name: 'ASC' }]);
    return shop(queries.PRODUCTS, { skip: skipOf(ranked.length), sort });
  }
  function price() {
    return admin(queries.UPDATE_VARIANT, { id: any(variants).id, price: 500 + below(100_000) });
  }
  function restock() {
    const { id } = any(variants);
    stock.set(id, sold.get(id) + any(STOCKS));
    return admin(queries.UPDATE_VARIANT, { id, stockOnHand: stock.get(id) });
  }
  function rename(at) {
    const { id, name } = any(ranked);
    const translations = [{ languageCode: 'en', name: `${name} ${at}` }];
    return admin(queries.UPDATE_PRODUCT, { id, translations });
  }
  function raiseTax() {
    const { id, value } = variants[0].taxRateApplied;
    return admin(queries.UPDATE_TAX_RATE, { id, value: value + 1 });
  }
  function order(at) {
    const { id } = popular(variants.filter(({ id }) => stock.get(id) > sold.get(id)));
    sold.set(id, sold.get(id) + 1);
    const next = shop(queries.CHECK_OUT, { email: `guest${at}@example.com` });
    return { ...shop(queries.ADD_TO_CART, { variant: id }), next };
  }

  // Writes come at even steps, and their kinds in turn, so that a short run has the same mix.
  const writesBefore = (at) => Math.floor((at * WRITES_IN_100) / 100);
  return range(count).map((at) => {
    if (at === TAX_CHANGE_AT) return { kind: 'New tax', ...raiseTax() };
    const isWrite = writesBefore(at + 1) > writesBefore(at);
    const row = isWrite
      ? writes[writesBefore(at) % writes.length]
      : weighted(reads, ([, share]) => share);
    return { kind: row[0], ...row.at(-1)(at) };
  });
}
