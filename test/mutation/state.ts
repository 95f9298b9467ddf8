import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Check } from './checks/checks.js';
import type { Failure } from './checks/run-check.js';
import type { Mutant } from './mutants/mutant.js';
import type { Survey } from './survey/survey-log.js';

/** What has been tried on one mutant. */
export interface Trial {
  /** The names of the selections that it has passed. */
  readonly passed: string[];
  testsRun: number;
  readonly unsteady: string[];
  seconds: number;
  /** It stays set if the run is stopped between two checks of this mutant, which then has no verdict yet. */
  isUnderWay?: boolean;
  caught?: Failure & { readonly check: Check };
}

/** All that a run needs to be resumed, beside its snapshot of the project. */
export interface State {
  readonly seed: number;
  readonly sample: number;
  readonly commit: string;
  readonly files: string[];
  /** How many mutants there were to draw from. */
  readonly population: number;
  readonly mutants: Mutant[];
  readonly surveys: Record<Check, Survey>;
  /** One for each mutant. */
  readonly trials: Trial[];
}

const fileIn = (folder: string): string => join(folder, 'state.json');

export const loadState = (folder: string): State | undefined =>
  existsSync(fileIn(folder)) ? (JSON.parse(readFileSync(fileIn(folder), 'utf8')) as State) : undefined;

/** The new state replaces the old by a rename, so a run that is killed never leaves half a file. */
export function saveState(folder: string, state: State): void {
  writeFileSync(`${fileIn(folder)}.new`, JSON.stringify(state));
  renameSync(`${fileIn(folder)}.new`, fileIn(folder));
}
