import { type CacheType, EnvelopeSerializer } from 'nestjs-cache-guard';

export { advisedTypes, refusalOf } from '../../test/values/follow-advice.js';

export function roundTrip<T>(value: T, types: CacheType[] = []) {
  const serializer = new EnvelopeSerializer();
  return serializer.decode(serializer.encode(value, types), types) as T;
}
