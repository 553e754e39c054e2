import { DataTypes, Model, type Sequelize } from 'sequelize';

export class Product extends Model {}
export class Review extends Model {}

export function defineModels(sequelize: Sequelize) {
  Product.init({ name: DataTypes.TEXT }, { sequelize });
  Review.init({ writtenAt: DataTypes.DATE }, { sequelize });
  Product.hasMany(Review, { as: 'reviews' });
}
