import { Exclude } from 'class-transformer';
import {
  Column,
  Entity,
  JoinTable,
  ManyToMany,
  ManyToOne,
  OneToMany,
  PrimaryColumn,
  type Relation,
} from 'typeorm';

export class Size {
  @Column() litres!: number;
}

@Entity()
export class Label {
  @PrimaryColumn() name!: string;
}

@Entity()
export class Product {
  @PrimaryColumn() id!: number;
  @Column() name!: string;
  @Column() @Exclude() supplierPassword!: string;
  @Column(() => Size) size!: Size;
  @OneToMany(() => Review, (review) => review.product) reviews!: Review[];
  @ManyToMany(() => Label) @JoinTable() labels!: Label[];
}

@Entity()
export class Review {
  @PrimaryColumn() id!: number;
  @Column('timestamptz') writtenAt!: Date;
  @ManyToOne(() => Product, (product) => product.reviews) product!: Relation<Product>;
}
