import { dummyPaymentHandler, DefaultLogger, LogLevel } from '@vendure/core';

/** The shop's API gives only the names of images, so their bytes are written to no file. */
function assetOptions() {
  const files = new Map();
  const write = async (name, bytes) => (files.set(name, bytes), name);
  return {
    assetPreviewStrategy: { generatePreviewImage: async (_ctx, _type, bytes) => bytes },
    assetStorageStrategy: {
      writeFileFromBuffer: write,
      writeFileFromStream: async (name, from) => write(name, Buffer.concat(await from.toArray())),
      readFileToBuffer: async (name) => files.get(name),
      fileExists: async (name) => files.has(name),
      toAbsoluteUrl: (_request, name) => `/assets/${name}`,
    },
  };
}

/** Vendure's defaults, but for what it needs to run here. */
export function configOf(database, more) {
  return {
    apiOptions: { hostname: '127.0.0.1', port: 0 },
    authOptions: { tokenMethod: 'bearer' },
    dbConnectionOptions: { type: 'postgres', url: database, synchronize: false },
    assetOptions: assetOptions(),
    paymentOptions: { paymentMethodHandlers: [dummyPaymentHandler] },
    logger: new DefaultLogger({ level: LogLevel.Error }),
    ...more,
  };
}
