import { Body, Controller, Get, NotFoundException, Param, Post, Put, Query } from '@nestjs/common';
import { cartIds, category, newPrice, newProduct, productId } from './product.js';
import type { Cart, Category, NewPrice, NewProduct, Product } from './product.js';
import { ProductService } from './product.service.js';
import { VisitorLeft } from './visitor-left.js';

@Controller()
export class ProductController {
  constructor(private readonly products: ProductService) {}

  @Get('products/:id')
  async findOne(
    @Param('id', { schema: productId }) id: number,
    @VisitorLeft() signal: AbortSignal,
  ): Promise<Product> {
    return (await this.products.findOne(id, signal)) ?? notFound(id);
  }

  @Get('cart')
  async cart(@Query('ids', { schema: cartIds }) ids: number[]): Promise<Cart> {
    const products = await this.products.findByIds(ids);
    return { products, totalCents: products.reduce((sum, { priceCents }) => sum + priceCents, 0) };
  }

  @Get('sale/:id')
  async findOnSale(@Param('id', { schema: productId }) id: number): Promise<Product> {
    return (await this.products.findOnSale(id)) ?? notFound(id);
  }

  @Get('products')
  latest(@Query('category', { schema: category }) name: Category): Promise<Product[]> {
    return this.products.latest(name);
  }

  @Post('products')
  create(@Body({ schema: newProduct }) product: NewProduct): Promise<Product> {
    return this.products.create(product);
  }

  @Put('products/:id/price')
  async setPrice(
    @Param('id', { schema: productId }) id: number,
    @Body({ schema: newPrice }) { priceCents }: NewPrice,
  ): Promise<Product> {
    return (await this.products.setPrice(id, priceCents)) ?? notFound(id);
  }
}

export function notFound(id: number): never {
  throw new NotFoundException(`There is no product ${id}.`);
}
