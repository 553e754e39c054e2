import { HOST, RedisServer } from './redis-server.js';

/** The commands that each user is denied. */
const USERS = {
  mute: '-publish',
  deaf: '-@pubsub',
  limited: '-keys -config -script -@pubsub',
};

/** A server that has those users beside the default one. */
export const startServer = () =>
  RedisServer.start({
    config: Object.entries(USERS).map(
      ([name, denied]) => `user ${name} on >pw ~* &* +@all ${denied}`,
    ),
  });

export const urlAs = (server: RedisServer, user: keyof typeof USERS) =>
  `redis://${user}:pw@${HOST}:${server.port}`;
