// All that a user of Vendure writes to cache its catalogue: no line of Vendure is changed.
import vendure from '@vendure/core';
import { CacheGuardModule, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import pg from 'pg';

const { RequestContext, VendureEntity, VendurePlugin } = vendure;

/** The catalogue's read methods that the storefront calls most. */
const METHODS = Object.entries({
  AssetService: ['getEntityAssets'],
  CollectionService: [
    'findAll',
    'findOne',
    'findOneBySlug',
    'getAncestors',
    'getBreadcrumbs',
    'getCollectionsByProductId',
    'getProductVariantCounts',
  ],
  FacetService: ['findAll', 'findOne'],
  FacetValueService: ['findByFacetIdList', 'findByIds'],
  GlobalSettingsService: ['getSettings'],
  ProductOptionGroupService: ['getOptionGroupsByProductId'],
  ProductService: ['findAll', 'findOne', 'findOneBySlug', 'getFacetValuesForProduct'],
  ProductVariantService: [
    'getDisplayStockLevel',
    'getFacetValuesForVariant',
    'getProductForVariant',
    'getSaleableStockLevel',
    'getVariantsByCollectionId',
    'getVariantsByProductId',
  ],
  StockLevelService: ['getAvailableStock'],
}).flatMap(([service, names]) => names.map((name) => `${service}.${name}`));

const ENTITIES = Object.values(vendure).filter((type) => type?.prototype instanceof VendureEntity);

function partOfKey(argument) {
  if (argument instanceof RequestContext) {
    return [argument.apiType, argument.channelId, argument.languageCode, argument.currencyCode];
  }
  return argument instanceof VendureEntity ? [argument.constructor.name, argument.id] : argument;
}

function decorate(method, decorator) {
  const [service, name] = method.split('.');
  const { prototype } = vendure[service];
  const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, decorator(prototype, name, descriptor) ?? descriptor);
}

/** Decorates the methods, and returns the plugin that holds the module. */
export function cachePlugin({ url, database, namespace }, advice = {}) {
  const { undecorated = [], policies = {}, evictions = {} } = advice;
  for (const method of METHODS.filter((name) => !undecorated.includes(name))) {
    const key = (...args) => method + JSON.stringify(args.map(partOfKey));
    decorate(method, HotCache({ key, ...policies[method] }));
  }
  for (const [method, options] of Object.entries(evictions))
    decorate(method, HotCacheEvict(options));
  const cache = CacheGuardModule.forRoot({
    redis: url,
    namespace,
    postgres: { url: database, driver: pg },
    defaults: { ttl: '10m', types: ENTITIES },
  });
  class CachePlugin {}
  VendurePlugin({ imports: [cache], compatibility: '^3.5.0' })(CachePlugin);
  return CachePlugin;
}
