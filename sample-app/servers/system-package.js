// Plain JavaScript, as the tests' set-up and the benchmarks run it without a compiler.
import { spawnSync } from 'node:child_process';

/**
 * Whether a command is there and starts.
 * @param {string} command
 */
export const runs = (command) => spawnSync(command, ['--version']).status === 0;

const INSTALLERS = [
  { tool: 'apt-get', root: true, steps: (names) => ['update', `install -y ${names}`] },
  { tool: 'dnf', root: true, steps: (names) => [`install -y ${names}`] },
  { tool: 'apk', root: true, steps: (names) => [`add ${names}`] },
  { tool: 'pacman', root: true, steps: (names) => [`-S --noconfirm ${names}`] },
  { tool: 'brew', root: false, steps: (names) => [`install ${names}`] },
];

/**
 * The binary that the environment's `variable` names, or the one that `find` finds. If there is
 * none, the machine's package manager is asked for its entry in `packages`.
 * @param {{ name: string, variable: string, packages: Record<string, string>, find: () => string | undefined }} server
 * @returns {string}
 */
export function serverBinary(server) {
  const given = process.env[server.variable];
  if (given && !runs(given)) {
    throw new Error(`${server.variable} is ${given}, which does not run. Correct it or unset it.`);
  }
  return given || server.find() || install(server);
}

function install({ name, variable, packages, find }) {
  const installer = INSTALLERS.find(({ tool }) => packages[tool] && runs(tool));
  if (!installer) throw new Error(`Install ${name}, or set ${variable} to its binary.`);
  const { tool, root } = installer;
  const steps = installer.steps(packages[tool]);
  const sudo = root && process.getuid() !== 0;
  const line = steps.map((step) => `${sudo ? 'sudo ' : ''}${tool} ${step}`).join(' && ');

  console.log(`\n${name} is needed, and was not found. Running: ${line}`);
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  // With -n, sudo fails where it would ask for a password that nobody is there to type.
  const asRoot = process.stdin.isTTY ? ['sudo'] : ['sudo', '-n'];
  for (const step of steps) {
    const [command, ...args] = [...(sudo ? asRoot : []), tool, ...step.split(' ')];
    spawnSync(command, args, { env, stdio: ['ignore', 'ignore', 'inherit'] });
  }
  const installed = find();
  if (installed) return installed;
  throw new Error(`Could not install ${name}. Run this, then try again:\n\n  ${line}\n`);
}
