// A mutant may drop the address that a test gave it, and connect to a default port. So each check gets a network of its
// own, with nothing but a loopback, and a process tree of its own, which ends with it.
import { spawnSync } from 'node:child_process';

const AS_THIS_USER = process.getuid?.() === 0 ? [] : ['--map-current-user', '--keep-caps'];

/** The command, made to run in isolation and to be killed after `seconds`. */
export function isolated(command: readonly string[], seconds: number): string[] {
  return [
    ['timeout', '--foreground', '--signal=KILL', String(Math.ceil(seconds))],
    ['unshare', ...AS_THIS_USER, '--net', '--pid', '--mount-proc', '--fork', '--kill-child'],
    // The `exit` keeps the shell from replacing itself with the command. As process 1, the shell must reap orphaned processes.
    ['sh', '-c', 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"; exit $?', 'sh', ...command],
  ].flat();
}

/** Why this machine cannot isolate a check, if it cannot. */
export function isolationProblem(): string | undefined {
  const [program, ...args] = isolated(['true'], 60);
  const { status, stderr, error } = spawnSync(program, args, { encoding: 'utf8' });
  return status === 0 ? undefined : (error?.message ?? stderr.trim());
}
