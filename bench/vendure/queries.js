// What a storefront asks for on each of its pages, and what its staff and buyers change.
const IMAGE = '{ id preview }';
const CARD = `{
  id name slug featuredAsset ${IMAGE}
  variants { id priceWithTax currencyCode }
}`;

export const MENU = `{
  collections(options: { topLevelOnly: true }) {
    items { id name slug productVariantCount featuredAsset ${IMAGE} children { id name slug } }
  }
}`;

export const COLLECTION = `query ($slug: String!, $skip: Int!) {
  collection(slug: $slug) {
    id name description featuredAsset ${IMAGE}
    breadcrumbs { id name slug }
    parent { id name slug }
    children { id name slug }
    productVariants(options: { skip: $skip, take: 12, sort: { id: ASC } }) {
      totalItems
      items { id name priceWithTax currencyCode stockLevel product { name slug featuredAsset ${IMAGE} } }
    }
  }
}`;

export const PRODUCTS = `query ($skip: Int!, $sort: ProductSortParameter!) {
  products(options: { skip: $skip, take: 12, sort: $sort }) { totalItems items ${CARD} }
}`;

export const PRODUCT = `query ($slug: String!) {
  product(slug: $slug) {
    id name description featuredAsset ${IMAGE} assets ${IMAGE}
    collections { id name slug breadcrumbs { id name slug } }
    facetValues { id name facet { id name } }
    optionGroups { id name options { id name } }
    variants {
      id name sku price priceWithTax currencyCode stockLevel featuredAsset ${IMAGE}
      options { id name group { id name } }
      facetValues { id name }
    }
  }
}`;

export const FACETS = `{
  facets(options: { sort: { id: ASC } }) { items { id name code values { id name code } } }
}`;

export const FACET = `query ($id: ID!) {
  facet(id: $id) {
    id name valueList(options: { take: 10, sort: { name: ASC } }) { totalItems items { id name } }
  }
}`;

export const UPDATE_TAX_RATE = `mutation ($input: UpdateTaxRateInput!) {
  updateTaxRate(input: $input) { id value }
}`;

export const UPDATE_VARIANT = `mutation ($input: UpdateProductVariantInput!) {
  updateProductVariants(input: [$input]) { id price stockOnHand }
}`;

export const UPDATE_PRODUCT = `mutation ($input: UpdateProductInput!) {
  updateProduct(input: $input) { id name }
}`;

const OUTCOME = '{ ... on Order { state totalWithTax } ... on ErrorResult { errorCode } }';

export const ADD_TO_CART = `mutation ($variant: ID!) {
  addItemToOrder(productVariantId: $variant, quantity: 1) ${OUTCOME}
}`;

/** Each field runs in a transaction of its own, and the last one takes the stock. */
export const CHECK_OUT = `mutation ($email: String!) {
  setCustomerForOrder(input: { emailAddress: $email, firstName: "A", lastName: "Guest" }) ${OUTCOME}
  setOrderShippingMethod(shippingMethodId: [1]) ${OUTCOME}
  transitionOrderToState(state: "ArrangingPayment") ${OUTCOME}
  addPaymentToOrder(input: { method: "standard-payment", metadata: {} }) ${OUTCOME}
}`;

export const LOG_IN = `mutation {
  login(username: "superadmin", password: "superadmin") { __typename }
}`;

export const CATALOGUE = `{
  products(options: { sort: { id: ASC } }) {
    items { id name slug variants { id stockOnHand taxRateApplied { id value } } }
  }
  collections { items { slug productVariantCount } }
  facets(options: { sort: { id: ASC } }) { items { id } }
}`;
