import { CacheGuardModule } from 'nestjs-cache-guard';
import { DataSource } from 'typeorm';

export const cacheGuard = CacheGuardModule.forRootAsync({
  inject: [DataSource],
  useFactory: ({ entityMetadatas: all }: DataSource) => ({
    redis: process.env.REDIS_URL,
    defaults: {
      ttl: '10m',
      types: all.map((entity) => entity.target).filter((type) => typeof type === 'function'),
    },
  }),
});
