import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';

class Receipt {}

/** One method that pays, one that is evicted by a tag, and one that cannot be stored. */
@Injectable()
export class Shop {
  @HotCache({ ttl: '1h' })
  async product(id: number) {
    return { id };
  }

  @HotCache({ ttl: '1h', tags: (user: string) => [`user:${user}`] })
  async cart(user: string) {
    return [user];
  }

  @HotCache({ ttl: '1h' })
  async receipts(user: string) {
    return { [user]: new Receipt() };
  }
}
