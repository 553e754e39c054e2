import {
  Collection,
  Entity,
  ManyToOne,
  OneToMany,
  PrimaryKey,
  Property,
  type Rel,
} from '@mikro-orm/core';

@Entity()
export class Product {
  @PrimaryKey() id!: number;
  @Property() name!: string;
  @OneToMany(() => Review, 'product') reviews = new Collection<Review>(this);
}

@Entity()
export class Review {
  @PrimaryKey() id!: number;
  @Property() writtenAt!: Date;
  @ManyToOne(() => Product) product!: Rel<Product>;
}

/** It has no collection, so it can be listed in `types`. */
@Entity()
export class Label {
  @PrimaryKey() id!: number;
  @Property() name!: string;
  @ManyToOne(() => Label, { nullable: true }) parent?: Label;
}
