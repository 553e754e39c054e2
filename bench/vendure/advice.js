/** What the second cached variant changes. Each change answers a line of the first one's log. */
export const ADVICE = {
  // They take an entity, of which their key has only the id. The methods that they call stay cached.
  undecorated: [
    'AssetService.getEntityAssets',
    'CollectionService.getBreadcrumbs',
    'ProductVariantService.getDisplayStockLevel',
    'ProductVariantService.getProductForVariant',
    'ProductVariantService.getSaleableStockLevel',
  ],
  // Prices use tax rates and a tax zone that Vendure keeps in memory, where no query shows them.
  policies: {
    'ProductVariantService.getVariantsByCollectionId': { tags: ['tax'] },
    'ProductVariantService.getVariantsByProductId': { tags: ['tax'] },
  },
  evictions: {
    'ChannelService.update': { tags: ['tax'] },
    'TaxRateService.create': { tags: ['tax'] },
    'TaxRateService.delete': { tags: ['tax'] },
    'TaxRateService.update': { tags: ['tax'] },
  },
  // Statements to run before the migration.
  indexes: [],
};
