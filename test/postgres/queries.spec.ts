import { beforeAll, describe, expect, it } from '@jest/globals';
import { execFileSync } from 'node:child_process';
import { startBouncer } from '../support/postgres-bouncer.js';
import { BLOG, createDatabase, type ReaderApp, startReader, useServers } from './support.js';

const VERSION = Number(/\d+/.exec(`${execFileSync(process.env.POSTGRES_SERVER!, ['--version'])}`));

const SCHEMA = `${BLOG}
  CREATE TABLE score (id int PRIMARY KEY, points int, note text,
    is_high boolean GENERATED ALWAYS AS (points > 100) ${VERSION < 18 ? 'STORED' : 'VIRTUAL'});
  CREATE VIEW byline AS SELECT p.id, author_id, title, name FROM post p JOIN author a ON a.id = author_id;
  CREATE VIEW loud AS SELECT id, author_id, upper(name) AS name FROM byline;
  CREATE TABLE event (id int, kind int, note text, PRIMARY KEY (kind, id)) PARTITION BY LIST (kind);
  CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1);
  CREATE TABLE event_2 (note text, kind int NOT NULL, id int NOT NULL);
  ALTER TABLE event ATTACH PARTITION event_2 FOR VALUES IN (2);
  CREATE TABLE animal (id int PRIMARY KEY, name text);
  CREATE TABLE dog (legs int) INHERITS (animal);
  CREATE EXTENSION citext;
  CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
  CREATE TABLE spelt (
    id uuid PRIMARY KEY, mail citext UNIQUE, amount numeric UNIQUE, nick text COLLATE loose UNIQUE,
    code char(4) UNIQUE, plain text UNIQUE, doc json);
  CREATE INDEX ON post (id) WHERE views > 5;
  CREATE INDEX ON post (id) WHERE views > 100;
  CREATE FUNCTION is_hot(post) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1.views > 100';
  CREATE FUNCTION comments_of(post int) RETURNS bigint STABLE LANGUAGE sql
    AS 'SELECT count(*) FROM comment WHERE post_id = $1';
  CREATE FUNCTION replies(post) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT comments_of($1.id)';
  CREATE FUNCTION titles() RETURNS SETOF text LANGUAGE sql AS 'SELECT title FROM post';
  CREATE FUNCTION answer() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
  CREATE TABLE listing (channel_id int, post_id int, PRIMARY KEY (channel_id, post_id));
  CREATE INDEX ON listing (post_id);
  INSERT INTO listing SELECT 1, generate_series(1, 20); ANALYZE listing;`;

const RESET = `TRUNCATE author, event, animal, spelt, listing, score CASCADE; INSERT INTO listing VALUES (1, 1); ${BLOG.slice(BLOG.indexOf('INSERT'))}
  INSERT INTO event VALUES (1, 1, 'a'), (2, 2, 'b'); INSERT INTO dog VALUES (1, 'Rex', 4);
  INSERT INTO score VALUES (1, 0)`;

const ID = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11';
const SPELT = `INSERT INTO spelt VALUES ('${ID}', 'A@x', 1.0, 'Al', 'ab', 'it''s "Ü", {x}', '{}')`;
const RENAME = `UPDATE author SET name = 'Anna' WHERE id = 1`;
const RETITLE = `UPDATE post SET title = 'Uno' WHERE id = 1`;
const VIEW = 'UPDATE post SET views = 9 WHERE id = 1';
const NEW_POST = `INSERT INTO post VALUES (3, 1, 'three', 'Three')`;
const OTHER_POST = `UPDATE post SET title = 'Dos' WHERE id = 2`;
const OTHER_AUTHOR = `UPDATE author SET name = 'Bo' WHERE id = 2`;
const JOINED = 'FROM post p JOIN author a ON a.id = author_id';
const BYLINE = `SELECT title, author_id, name ${JOINED} WHERE p.id = 1`;
const RELATED = `FROM post p LEFT JOIN comment c ON c.post_id = p.id
  LEFT JOIN author a ON a.id = c.post_id`;
const PAGE = 'SELECT * FROM post ORDER BY id LIMIT 1';
const NEW_AUTHOR = `INSERT INTO author VALUES (3, 'Cy')`;

/** A query with its values, a write that changes its result, and one that must leave it cached. */
const CASES: [name: string, query: [string, ...unknown[]], changes: string, spares?: string][] = [
  ['a row by its key', ['SELECT * FROM post WHERE id = $1', 1], RETITLE, OTHER_POST],
  ['a key spelt as text', ['SELECT * FROM post WHERE id = $1::bigint', ' 01'], VIEW, OTHER_POST],
  ['a row that did not exist', ['SELECT * FROM post WHERE id = 3'], NEW_POST, OTHER_POST],
  [
    'a list of keys',
    ['SELECT * FROM post WHERE id = ANY ($1)', [1, 3, null]],
    NEW_POST,
    OTHER_POST,
  ],
  ['keys joined by OR', ['SELECT * FROM post WHERE id = 1 OR id = 3'], NEW_POST, OTHER_POST],
  ['an OR of two columns', [`SELECT * FROM post WHERE id = 1 OR slug = 'three'`], NEW_POST],
  ['a negated key', ['SELECT * FROM post WHERE NOT (id = 1)'], OTHER_POST],
  ['a text key', ['SELECT * FROM post WHERE slug = $1', 'three'], NEW_POST, OTHER_POST],
  [
    'a row that leaves a list',
    ['SELECT id FROM post WHERE author_id = 1'],
    'UPDATE post SET author_id = 2',
    VIEW,
  ],
  [
    'a row that joins a list',
    ['SELECT id FROM post WHERE author_id = 1'],
    'UPDATE post SET author_id = 1',
    OTHER_POST,
  ],
  ['a list without the counter', ['SELECT title FROM post ORDER BY id LIMIT 5'], RETITLE, VIEW],
  ['an order by the counter', ['SELECT id FROM post ORDER BY views DESC, id DESC'], VIEW],
  ['a count', ['SELECT count(*) FROM post'], NEW_POST, VIEW],
  ['a sum', ['SELECT sum(views) FROM post'], VIEW, RENAME],
  ['a whole row', ['SELECT count(*) FILTER (WHERE p::text LIKE $1) FROM post p', '%9%'], VIEW],
  ['a partial index', ['SELECT id FROM post WHERE views > 5'], VIEW],
  [
    'a join',
    [BYLINE],
    RENAME,
    `${OTHER_AUTHOR}; ${NEW_AUTHOR}; ${VIEW}; UPDATE author SET karma = 1`,
  ],
  ['a join with no key in the result', [`SELECT name ${JOINED} WHERE p.id = 1`], RENAME, VIEW],
  [
    'a join by USING',
    ['SELECT body FROM post JOIN comment USING (id) WHERE post.id = 1'],
    `UPDATE comment SET body = 'x'`,
    'DELETE FROM comment WHERE id = 2',
  ],
  [
    'a join that drops a row',
    [`SELECT p.id, author_id ${JOINED} WHERE p.id IN (1, 2) AND name = 'Ann'`],
    `UPDATE author SET name = 'Ann'`,
  ],
  ['a page, in its own rows', [PAGE], VIEW, OTHER_POST],
  ['a page, for a row that joins it', [PAGE], `INSERT INTO post VALUES (0, 1, 'zero')`],
  [
    'a page, in the column of its order',
    ['SELECT * FROM post ORDER BY views DESC, id LIMIT 1'],
    'UPDATE post SET views = 9 WHERE id = 2',
    OTHER_POST,
  ],
  [
    'a page that is ordered by a number',
    ['SELECT id, title FROM post ORDER BY 2 LIMIT 1'],
    OTHER_POST,
  ],
  [
    'a page of a join',
    [`SELECT p.id, a.id AS by, name ${JOINED} ORDER BY p.id LIMIT 1`],
    RENAME,
    OTHER_AUTHOR,
  ],
  [
    'arithmetic in OFFSET',
    ['SELECT title FROM post ORDER BY id LIMIT 1 OFFSET 1 * ($1 - 1)', 1],
    RETITLE,
    VIEW,
  ],
  [
    'a whole row given to a function',
    ['SELECT id FROM post WHERE is_hot(post)'],
    'UPDATE post SET views = 101',
  ],
  ['a generated column', ['SELECT id FROM score WHERE is_high'], 'UPDATE score SET points = 101'],
  [
    'the ids of a page, without the joins that cannot change them',
    [
      `SELECT DISTINCT id FROM (SELECT p.id, name ${RELATED} WHERE p.id = 1) page ORDER BY id LIMIT 1`,
    ],
    'DELETE FROM post WHERE id = 1',
    `${NEW_AUTHOR}; DELETE FROM comment`,
  ],
  [
    'the ids of a page, with a join that selects them',
    [`SELECT DISTINCT p.id ${RELATED} WHERE a.id IS NOT NULL ORDER BY 1`],
    'DELETE FROM comment',
  ],
  [
    'a distinct count of the rows that a join repeats',
    [`SELECT DISTINCT count(*) ${RELATED}`],
    'INSERT INTO comment (id, post_id) VALUES (98, 1), (99, 1)',
  ],
  ['a stable function in SQL', ['SELECT comments_of(1)'], 'DELETE FROM comment', RETITLE],
  [
    'a function of the row, with no brackets',
    ['SELECT p.replies FROM post p WHERE id = 1'],
    'DELETE FROM comment',
    RENAME,
  ],
  ['a function that gives rows', ['SELECT * FROM titles() ORDER BY 1'], RETITLE, VIEW],
  [
    'a function that was replaced',
    ['SELECT answer()'],
    `CREATE OR REPLACE FUNCTION answer() RETURNS int STABLE LANGUAGE sql AS 'SELECT 2'`,
    'CREATE VIEW unused AS TABLE post',
  ],
  [
    'a join table by its narrower key',
    ['SELECT count(*) FROM listing WHERE channel_id = 1 AND post_id = 1'],
    'DELETE FROM listing WHERE post_id = 1',
    'INSERT INTO listing VALUES (1, 2)',
  ],
  ['a join whose other side moves', [BYLINE], 'UPDATE post SET author_id = 2'],
  [
    'a left join to nothing',
    ['SELECT body FROM author a LEFT JOIN comment c ON c.id = a.id + 2 WHERE a.id = 1'],
    `INSERT INTO comment VALUES (3, 2, 'x')`,
  ],
  [
    'the kept side of a left join',
    [
      'SELECT a.name, p.id FROM author a LEFT JOIN post p ON p.author_id = a.id AND p.id = 1 AND a.id = 1 ORDER BY a.id',
    ],
    OTHER_AUTHOR,
  ],
  [
    'a subquery',
    ['SELECT author_id, (SELECT name FROM author WHERE id = author_id) FROM post WHERE id = 1'],
    RENAME,
    OTHER_AUTHOR,
  ],
  [
    'NOT IN',
    ['SELECT count(*) FROM (SELECT * FROM post) s WHERE views NOT IN (SELECT karma FROM author)'],
    VIEW,
  ],
  [
    'a key beside a test of a subquery',
    ['SELECT id FROM post WHERE id = 1 AND views NOT IN (SELECT id FROM author)'],
    'UPDATE post SET views = 2 WHERE id = 1',
    OTHER_POST,
  ],
  [
    'a key that reads like a plan',
    [`SELECT id FROM post WHERE slug = '(SubPlan 1)'`],
    `INSERT INTO post VALUES (3, 1, '(SubPlan 1)')`,
  ],
  [
    'NOT EXISTS',
    ['SELECT id FROM post p WHERE NOT EXISTS (SELECT FROM comment WHERE post_id = p.id)'],
    'DELETE FROM comment WHERE id = 1',
  ],
  [
    'a CTE',
    ['WITH c AS MATERIALIZED (SELECT * FROM post) SELECT title FROM c WHERE id = 1'],
    RETITLE,
  ],
  [
    'a recursive CTE',
    [
      'WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT id + 1 FROM post JOIN r ON id = n) SELECT max(n) FROM r',
    ],
    NEW_POST,
  ],
  ['a union', ['SELECT name FROM author UNION ALL SELECT title FROM post ORDER BY 1'], RETITLE],
  ['a window', ['SELECT id, rank() OVER (ORDER BY views) FROM post ORDER BY id'], VIEW],
  [
    'a join with a union',
    [
      `SELECT name FROM (SELECT author_id FROM post WHERE id = 1 UNION ALL SELECT post_id FROM comment WHERE id = 2) u JOIN author ON id = author_id ORDER BY 1`,
    ],
    OTHER_AUTHOR,
  ],
  [
    'a subquery in LIMIT',
    ['SELECT id FROM author ORDER BY id LIMIT (SELECT max(views) FROM post)'],
    VIEW,
  ],
  [
    'a key outside a LIMIT',
    ['SELECT id FROM (SELECT * FROM post ORDER BY id DESC LIMIT 1) s WHERE id = 2'],
    NEW_POST,
  ],
  [
    'a key outside a window',
    ['SELECT n FROM (SELECT id, count(*) OVER () n FROM post) s WHERE id = 2'],
    NEW_POST,
  ],
  [
    'a key outside DISTINCT ON',
    [
      'SELECT id FROM (SELECT DISTINCT ON (author_id) * FROM post ORDER BY author_id, id DESC) s WHERE id = 1',
    ],
    NEW_POST,
  ],
  ['a view of a view', ['SELECT * FROM loud WHERE id = 1'], RENAME, OTHER_AUTHOR],
  ['columns under other names', ['SELECT title FROM post p(author_id, id) WHERE id = 1'], NEW_POST],
  ['a partitioned table', ['SELECT * FROM event ORDER BY id'], `UPDATE event_2 SET note = 'c'`],
  ['a partition', ['SELECT * FROM event_2 ORDER BY id'], 'UPDATE event SET kind = 2'],
  ['a truncated partition', ['SELECT * FROM event ORDER BY id'], 'TRUNCATE event_1'],
  ['a parent table', ['SELECT * FROM animal WHERE id = 1'], `UPDATE dog SET name = 'Max'`],
  ['a child table', ['SELECT * FROM dog'], `UPDATE animal SET name = 'Max'`],
  [
    'a cascade',
    ['SELECT * FROM comment WHERE id = 1'],
    'DELETE FROM author WHERE id = 1',
    'DELETE FROM author WHERE id = 2',
  ],
  [
    'an upsert',
    ['SELECT * FROM author WHERE id = 1'],
    `INSERT INTO author VALUES (1, 'x') ON CONFLICT (id) DO UPDATE SET name = 'x'`,
  ],
  [
    'a MERGE',
    ['SELECT * FROM author WHERE id = 1'],
    'MERGE INTO author USING post ON author.id = post.id WHEN MATCHED THEN UPDATE SET name = title',
  ],
  [
    'a write in a CTE',
    ['SELECT * FROM post WHERE id = 1'],
    `WITH w AS (${RETITLE} RETURNING id) SELECT * FROM w`,
  ],
  ['TRUNCATE', ['SELECT * FROM comment WHERE id = 1'], 'TRUNCATE post CASCADE'],
  [
    'very many rows',
    ['SELECT * FROM author WHERE id = 2000'],
    'INSERT INTO author SELECT generate_series(3, 2000)',
  ],
  [
    'a replica role',
    ['SELECT * FROM post WHERE id = 1'],
    `BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL client_min_messages = error; ${RETITLE}; COMMIT`,
  ],
  ['a uuid in capitals', ['SELECT id FROM spelt WHERE id = $1', ID], SPELT],
  ['citext', ['SELECT id FROM spelt WHERE mail = $1', 'a@X'], SPELT],
  ['numeric', ['SELECT id FROM spelt WHERE amount = 1'], SPELT],
  ['a loose collation', ['SELECT id FROM spelt WHERE nick = $1', 'AL'], SPELT],
  [
    'a collation in the query',
    ['SELECT id FROM post WHERE slug COLLATE loose = $1', 'THREE'],
    NEW_POST,
  ],
  ['padded text', ['SELECT id FROM spelt WHERE code = $1', 'ab '], SPELT],
  ['text with quotes', ['SELECT id FROM spelt WHERE plain = $1', `it's "Ü", {x}`], SPELT],
  [
    'such text in a list',
    ['SELECT id FROM spelt WHERE plain = ANY ($1)', [`it's "Ü", {x}`, 'NULL']],
    SPELT,
  ],
];

const { servers } = useServers();

describe.each([
  ['directly', CASES.filter(([name]) => name !== 'a MERGE' || VERSION >= 15)],
  ['behind PgBouncer', CASES.slice(0, 5)],
])('a query that runs %s', (route, cases) => {
  let app: ReaderApp;
  beforeAll(async () => {
    const { name } = await createDatabase(servers.postgres, SCHEMA);
    const host = route === 'directly' ? servers.postgres : await startBouncer(servers.postgres);
    app = await startReader(servers.redis.url, host.urlOf(name));
  });

  it.each(cases)('follows %s', async (...[, [text, ...values], changes, spares]) => {
    await app.pool.query(RESET);
    const before = await app.read(text, ...values);
    if (spares) await app.pool.query(spares);
    // On a busy machine the leader may repeat the eviction of the reset, even after a first hit.
    let isHit = await app.isHit(text, ...values);
    if (!isHit) {
      await app.pool.query(RESET);
      await app.caughtUp();
      await app.read(text, ...values);
      if (spares) await app.pool.query(spares);
      isHit = await app.isHit(text, ...values);
    }
    expect(app.errors()).toEqual([]);
    expect(isHit).toBe(true);

    await app.pool.query(changes);
    const after = await app.read(text, ...values);
    expect(after).toEqual((await app.pool.query(text, values)).rows);
    expect(after).not.toEqual(before);
  });
});
