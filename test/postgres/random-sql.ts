/** Few values, so that writes often meet what queries read. */
const IDS = 9;
const TABLES = ['a', 'b', 'c'];
const NUMBERS = ['id', 'ref', 'n', 'm'];
const COLUMNS = [...NUMBERS, 'code', 'note'];
const DEFINITION = 'id int PRIMARY KEY, ref int, code varchar(9), note text, n int, m int';

export const SCHEMA = `
  CREATE TABLE a (${DEFINITION});
  CREATE TABLE b (${DEFINITION}, FOREIGN KEY (ref) REFERENCES a ON DELETE CASCADE ON UPDATE CASCADE);
  CREATE TABLE c (${DEFINITION}) PARTITION BY RANGE (id);
  CREATE TABLE c_low PARTITION OF c FOR VALUES FROM (0) TO (5);
  CREATE TABLE c_high PARTITION OF c DEFAULT;
  CREATE INDEX ON a (ref); CREATE INDEX ON a (code); CREATE INDEX ON b (code, n);
  CREATE INDEX ON c (ref); CREATE INDEX ON b (id) WHERE m > 3;
  CREATE VIEW joined AS SELECT b.id, a.ref, b.code, a.note, a.n, b.m FROM b JOIN a ON a.id = b.ref;
  CREATE VIEW top AS SELECT * FROM a ORDER BY n, id LIMIT 4;
  CREATE FUNCTION above(least_n int) RETURNS SETOF c STABLE LANGUAGE sql
    AS 'SELECT * FROM c WHERE n > least_n';
  CREATE FUNCTION is_high(a) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1.m > 3';
  CREATE FUNCTION level() RETURNS int STABLE LANGUAGE sql
    AS $$ SELECT current_setting('app.level')::int $$;
  ALTER TABLE b ENABLE ROW LEVEL SECURITY; GRANT SELECT ON ALL TABLES IN SCHEMA public TO tenant;
  CREATE POLICY low ON b USING (m < level() OR EXISTS (SELECT FROM a WHERE a.id = b.ref AND a.n = level()))`;

/** Makes queries and writes from a seed. A query's rows do not depend on its plan. */
export class RandomSql {
  private aliases = 0;

  constructor(private state: number) {}

  below(limit: number) {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * limit);
  }

  pick<T>(choices: readonly T[]) {
    return choices[this.below(choices.length)]!;
  }

  query() {
    return this.below(3) ? this.anyQuery() : this.page();
  }

  /** Rows of tables with their keys, as an ORM reads a list or a row with its relations. */
  private page() {
    const seen = Array.from({ length: this.pick([1, 2, 2, 3]) }, () => this.alias());
    const joins = seen.slice(1).map((alias, at) => {
      const link = this.link(alias, this.pick(seen.slice(0, at + 1)));
      return `${this.pick(['', 'LEFT', 'LEFT', 'RIGHT'])} JOIN ${this.pick(TABLES)} ${alias} ON ${link}`;
    });
    const columns = seen.flatMap((alias) =>
      COLUMNS.filter(() => this.below(3)).map((name) => `${alias}.${name} AS ${alias}_${name}`),
    );
    const where = this.one(
      () => 'true',
      () => this.byKey(seen[0]!),
      () => this.byKey(seen[0]!),
      () => this.condition(seen, 1),
    );
    const first = this.below(2) ? `${this.pick(seen)}.${this.pick(COLUMNS)},` : '';
    const order = `ORDER BY ${first} ${seen.map((alias) => `${alias}.id`)}`;
    const limit = this.pick(['', 'LIMIT 2', 'LIMIT 2 OFFSET 1']);
    const from = `${this.pick(TABLES)} ${seen[0]} ${joins.join(' ')}`;
    const rest = `FROM ${from} WHERE ${where}`;
    if (this.below(3)) return `SELECT ${[0, ...columns]} ${rest} ${order} ${limit}`;
    // As TypeORM finds the ids of a page.
    const inner = `SELECT ${[`${seen[0]}.id`, ...columns]} ${rest}`;
    const shown = ['id', ...columns.filter(() => !this.below(8)).map((it) => it.split(' ')[2])];
    const ids = `SELECT DISTINCT ${shown} FROM (${inner}) page ORDER BY ${shown} ${limit}`;
    return this.pick([ids, ids, ids, `SELECT DISTINCT count(*) FROM (${inner}) page`]);
  }

  private anyQuery() {
    const [first, ...others] = Array.from({ length: this.pick([1, 1, 2, 2, 2, 3]) }, () =>
      this.alias(),
    );
    const seen = [first!];
    let from = `${this.source()} ${first}`;
    for (const alias of others) {
      const kind = this.pick(['', '', 'LEFT', 'LEFT', 'RIGHT', 'FULL']);
      const more = this.below(3) ? '' : ` AND ${this.condition([...seen, alias], 0)}`;
      from += ` ${kind} JOIN ${this.source()} ${alias} ON ${this.link(alias, this.pick(seen))}${more}`;
      seen.push(alias);
    }
    const column = (names = COLUMNS) => `${this.pick(seen)}.${this.pick(names)}`;
    const rest = `FROM ${from} WHERE ${this.below(3) ? this.byKey(first!) : 'true'} AND ${
      this.below(2) ? this.condition(seen, 2) : 'true'
    }`;
    return this.one(
      () => `SELECT ${column()} x, ${column()} y ${rest}`,
      () => `SELECT ${column()} x ${rest}`,
      () => `SELECT DISTINCT ${first}.n ${rest}`,
      () => `SELECT ${this.pick(seen)}.* ${rest}`,
      () => `SELECT to_json(${this.pick(seen)}) ${rest}`,
      () => `SELECT count(*), sum(${column(NUMBERS)}) ${rest}`,
      () => `SELECT ${column()} x, max(${column(NUMBERS)}) ${rest} GROUP BY 1`,
      () => `SELECT ${column()} x ${rest} ORDER BY ${column()}, 1 LIMIT 2`,
      () => `SELECT ${column()} x, rank() OVER (ORDER BY ${column()}) ${rest}`,
      () => `SELECT ${column()} x, (${this.subquery(seen, 'max')}) y ${rest}`,
      () => `WITH w AS MATERIALIZED (SELECT ${column()} x ${rest}) SELECT DISTINCT * FROM w`,
      () =>
        `SELECT ${column(NUMBERS)} x ${rest} ${this.pick(['UNION', 'EXCEPT'])} ${this.subquery([])}`,
    );
  }

  write(table = this.pick(TABLES)) {
    const set = (name = this.pick(COLUMNS)) => `${name} = ${this.value(name, true)}`;
    const update = () => `UPDATE ${table} SET ${set()} WHERE id = ${this.below(IDS)}`;
    return this.one(
      ...[
        update,
        update,
        update,
        update,
        update,
        () => this.insert(table),
        () => this.insert(table),
      ],
      () => `UPDATE ${table} t SET ${set()} WHERE ${this.condition(['t'], 0)}`,
      () =>
        this.below(30) ? `DELETE FROM ${table} WHERE id = ${this.below(IDS)}` : 'TRUNCATE c_low',
    );
  }

  insert(table = this.pick(TABLES)) {
    const values = COLUMNS.map((name) => this.value(name, true));
    return `INSERT INTO ${table} (${COLUMNS}) VALUES (${values}) ON CONFLICT (id) DO UPDATE SET n = excluded.n`;
  }

  private one(...makers: (() => string)[]) {
    return this.pick(makers)();
  }

  private alias() {
    return `t${++this.aliases}`;
  }

  private value(column: string, mayBeNull = false) {
    if (mayBeNull && column !== 'id' && this.below(8) === 0) return 'NULL';
    return NUMBERS.includes(column) ? String(this.below(IDS)) : `'v ${this.below(4)}'`;
  }

  private source() {
    const table = () => this.pick(TABLES);
    return this.one(
      ...Array<typeof table>(12).fill(table),
      () => this.pick(['joined', 'top', 'c_low']),
      () => `(SELECT * FROM ${table()} s WHERE ${this.byKey('s')} OFFSET 0)`,
      () => `(SELECT * FROM ${table()} UNION ALL SELECT * FROM ${table()})`,
      () => this.pick(['above(3)', '(SELECT * FROM a WHERE is_high(a))']),
      () => `(SELECT * FROM ${table()} ORDER BY ${this.pick(COLUMNS)}, id LIMIT 3)`,
      () => {
        const name = table();
        return `(SELECT public.${name}.* FROM public.${name} WHERE ${this.byKey(`public.${name}`)})`;
      },
      () =>
        `(SELECT s.* FROM ${table()} s JOIN ${table()} u USING (${this.pick(['id', 'ref', 'code'])}))`,
      () =>
        `(SELECT l.* FROM ${table()} s LEFT JOIN LATERAL (SELECT u.id, s.ref, u.code, s.note, u.n, u.m
          FROM ${table()} u WHERE ${this.link('u', 's')} ORDER BY u.id LIMIT 1) l ON true)`,
      () => `(SELECT DISTINCT ON (ref) * FROM ${table()} ORDER BY ref, id)`,
    );
  }

  private link(left: string, right: string) {
    const pairs = [
      ['id', 'ref'],
      ['id', 'ref'],
      ['ref', 'id'],
      ['id', 'id'],
      ['code', 'code'],
      ['id', 'n'],
    ];
    const [own, other] = this.pick(pairs);
    return `${left}.${own} = ${right}.${other}`;
  }

  private byKey(alias: string) {
    const name = this.pick(['id', 'id', 'ref', 'code']);
    const value = () => this.value(name);
    return `${alias}.${name} ${this.below(3) ? `= ${value()}` : `IN (${value()}, ${value()})`}`;
  }

  private subquery(outer: string[], aggregate = '') {
    const alias = this.alias();
    const where =
      outer.length > 0 && this.below(3) ? this.link(alias, this.pick(outer)) : this.byKey(alias);
    return `SELECT ${aggregate}(${alias}.${this.pick(NUMBERS)}) FROM ${this.source()} ${alias} WHERE ${where}`;
  }

  private condition(aliases: string[], depth: number): string {
    const number = () => `${this.pick(aliases)}.${this.pick(NUMBERS)}`;
    const simple = [
      () => this.byKey(this.pick(aliases)),
      () => `${number()} ${this.pick(['<', '>', '<>', '='])} ${this.below(IDS)}`,
      () => `${number()} IS ${this.pick(['', 'NOT'])} NULL`,
    ];
    if (depth === 0) return this.one(...simple);
    const inner = () => this.condition(aliases, depth - 1);
    return this.one(
      ...simple,
      () => `(${inner()} ${this.pick(['OR', 'OR', 'AND'])} ${inner()})`,
      () => `NOT (${inner()})`,
      () => `CASE WHEN ${inner()} THEN ${inner()} ELSE ${inner()} END`,
      () => `${this.pick(['', 'NOT'])} EXISTS (${this.subquery(aliases)})`,
      () => `${number()} ${this.pick(['', 'NOT'])} IN (${this.subquery(aliases)})`,
    );
  }
}
