// A blog: its tables, its reads and writes, and the tags that a careful author would give them.

const AUTHORS = 50;
export const POSTS = 1_000;

export const SCHEMA = `
  CREATE TABLE author (
    id serial PRIMARY KEY, name text NOT NULL, last_seen timestamptz NOT NULL DEFAULT now());
  CREATE TABLE post (
    id serial PRIMARY KEY, author_id int NOT NULL REFERENCES author, title text NOT NULL,
    body text NOT NULL, views int NOT NULL DEFAULT 0, created_at timestamptz NOT NULL DEFAULT now());
  CREATE TABLE comment (
    id serial PRIMARY KEY, post_id int NOT NULL REFERENCES post,
    author_id int NOT NULL REFERENCES author, body text NOT NULL);
  CREATE INDEX ON post (author_id);
  CREATE INDEX ON post (created_at);
  CREATE INDEX ON comment (post_id);
  INSERT INTO author (name) SELECT 'Author ' || n FROM generate_series(1, ${AUTHORS}) n;
  INSERT INTO post (author_id, title, body, created_at)
    SELECT 1 + n % ${AUTHORS}, 'Post ' || n, repeat('Some words. ', 50), now() - n * interval '1h'
    FROM generate_series(1, ${POSTS}) n;
  INSERT INTO comment (post_id, author_id, body)
    SELECT 1 + n % ${POSTS}, 1 + n % 47, 'Comment ' || n FROM generate_series(1, ${5 * POSTS}) n;
  ANALYZE;`;

// Each turns a number from 0 to 1 into an id.
const anyPost = (chance) => 1 + Math.floor(chance * POSTS);
/** About Zipf's law: a third of the choices go to the ten newest posts. */
const likedPost = (chance) => Math.floor((POSTS + 1) ** chance);
const anyAuthor = (chance) => 1 + Math.floor(chance * AUTHORS);
const page = (chance) => Math.floor(6 ** chance);

const namesIn = (rows) => rows.map((row) => `name:${row.author_id}`);
const titlesIn = (rows) => rows.map((row) => `title:${row.id}`);

/** `$1` is an id from 1 to `ids`. */
export const READS = {
  row: {
    sql: 'SELECT * FROM post WHERE id = $1',
    ids: POSTS,
    tags: (id) => ['posts', `row:${id}`],
  },
  post: {
    sql: `SELECT p.id, p.title, p.body, p.author_id, a.name
      FROM post p JOIN author a ON a.id = p.author_id WHERE p.id = $1`,
    ids: POSTS,
    tags: (id) => [`title:${id}`, `body:${id}`],
    resultTags: namesIn,
  },
  comments: {
    sql: `SELECT c.id, c.body, c.author_id, a.name
      FROM comment c JOIN author a ON a.id = c.author_id WHERE c.post_id = $1 ORDER BY c.id`,
    ids: POSTS,
    tags: (id) => [`comments:${id}`],
    resultTags: namesIn,
  },
  counters: {
    sql: `SELECT views, (SELECT count(*) FROM comment WHERE post_id = p.id) AS comments
      FROM post p WHERE id = $1`,
    ids: POSTS,
    tags: (id) => [`views:${id}`, `comments:${id}`],
  },
  newest: {
    sql: `SELECT p.id, p.title, p.author_id, a.name FROM post p JOIN author a ON a.id = p.author_id
      ORDER BY p.created_at DESC, p.id LIMIT 20 OFFSET 20 * ($1 - 1)`,
    ids: 5,
    tags: () => ['newest'],
    resultTags: (rows) => [...titlesIn(rows), ...namesIn(rows)],
  },
  page: {
    sql: 'SELECT * FROM post ORDER BY created_at DESC, id LIMIT 20 OFFSET 20 * ($1 - 1)',
    ids: 5,
    tags: () => ['newest'],
    resultTags: (rows) => rows.flatMap(({ id }) => [`title:${id}`, `body:${id}`, `views:${id}`]),
  },
  author: {
    sql: `SELECT a.name, p.id, p.title FROM author a LEFT JOIN post p ON p.author_id = a.id
      WHERE a.id = $1 ORDER BY p.created_at DESC, p.id LIMIT 10`,
    ids: AUTHORS,
    tags: (id) => [`name:${id}`, `posts-of:${id}`],
    resultTags: titlesIn,
  },
};

/** `$1` is an id. */
export const WRITES = {
  row: {
    sql: 'UPDATE post SET title = md5(title) WHERE id = $1',
    tags: (id) => [`row:${id}`],
  },
  view: {
    sql: 'UPDATE post SET views = views + 1 WHERE id = $1',
    tags: (id) => [`views:${id}`],
  },
  comment: {
    sql: `INSERT INTO comment (post_id, author_id, body) VALUES ($1, 1 + $1 % 7, 'Thanks')`,
    tags: (id) => [`comments:${id}`],
  },
  visit: { sql: 'UPDATE author SET last_seen = now() WHERE id = $1', tags: () => [] },
  edit: {
    sql: 'UPDATE post SET body = md5(body) WHERE id = $1',
    tags: (id) => [`body:${id}`],
  },
  retitle: {
    sql: 'UPDATE post SET title = md5(title) WHERE id = $1',
    tags: (id) => [`title:${id}`],
  },
  publish: {
    sql: `INSERT INTO post (author_id, title, body) VALUES ($1, 'New', 'Some words.')`,
    tags: (id) => ['newest', `posts-of:${id}`],
  },
  rename: {
    sql: 'UPDATE author SET name = md5(name) WHERE id = $1',
    tags: (id) => [`name:${id}`],
  },
};

/** Each choice is a name, its percentage, and how its id is picked. */
export const WORKLOADS = {
  byKey: { reads: [['row', 100, anyPost]], writes: [['row', 100, anyPost]] },
  pages: {
    reads: [['page', 100, page]],
    writes: [
      ['view', 60, anyPost],
      ['edit', 20, anyPost],
      ['retitle', 20, anyPost],
    ],
  },
  blog: {
    reads: [
      ['post', 30, likedPost],
      ['comments', 20, likedPost],
      ['counters', 15, likedPost],
      ['newest', 25, page],
      ['author', 10, anyAuthor],
    ],
    writes: [
      ['view', 50, likedPost],
      ['comment', 20, likedPost],
      ['visit', 15, anyAuthor],
      ['edit', 6, likedPost],
      ['retitle', 3, likedPost],
      ['publish', 4, anyAuthor],
      ['rename', 2, anyAuthor],
    ],
  },
};

/** Returns a function that picks a name and an id. Every process gets the same sequence. */
export function picker() {
  let state = 20_240_229;
  const random = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
  return (choices) => {
    let left = random() * 100;
    const [name, , idOf] = choices.find(([, share]) => (left -= share) < 0);
    return [name, idOf(random())];
  };
}
