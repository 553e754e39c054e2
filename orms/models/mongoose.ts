import { model, Schema } from 'mongoose';

export const Product = model(
  'Product',
  new Schema({ name: String, reviews: [new Schema({ writtenAt: Date })] }),
);
