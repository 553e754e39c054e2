import { HotCache, HotCacheMany } from 'nestjs-cache-guard';

export class Orders {
  readonly role = 'member';

  @HotCache({ session: (tenant, id) => ({ 'app.tenant': tenant.trim(), 'app.id': id, x: null }) })
  async fromArguments(_tenant: string, id: number) {
    return id;
  }

  @HotCache({
    session() {
      return { role: this.role };
    },
  })
  async fromThis() {}

  @HotCacheMany({ key: (id) => `o:${id}`, session: (_id, tenant) => ({ t: tenant.trim() }) })
  async batch(ids: number[], _tenant: string) {
    return new Map(ids.map((id) => [id, id]));
  }

  // @ts-expect-error A tenant that may be missing would fail each such call.
  @HotCache({ session: (tenant) => ({ 'app.tenant': tenant }) })
  async mayBeMissing(_tenant: string | undefined) {}

  // @ts-expect-error The session is part of the key, so it cannot be awaited.
  @HotCache({ session: async () => ({ role: 'member' }) })
  async awaited() {}

  // @ts-expect-error It is a function of the call.
  @HotCache({ session: { role: 'member' } })
  async fixed() {}
}
