import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Arguments } from './arguments.js';
import { type Check, checksAmong, isSimulation } from './checks/checks.js';
import { Copy, sourcesIn } from './checks/copy.js';
import { runCheck } from './checks/run-check.js';
import { edited, type Sources } from './mutants/mutant.js';
import { Order, selectionsFor } from './order.js';
import { outcomeOf, placeOf } from './report.js';
import { saveState, type State } from './state.js';
import { withProbes } from './survey/probes.js';
import { survey } from './survey/survey.js';
import { verdictOf } from './verdict.js';

/** Does whatever the state still lacks: first the survey of each check, and then the trial of each mutant. */
export class MutationRun {
  readonly sources: Sources;
  private readonly checks: Check[];
  private readonly order: Order;
  private readonly copies: Copy[];

  constructor(
    private readonly state: State,
    private readonly args: Arguments,
    snapshot: string,
  ) {
    this.sources = sourcesIn(snapshot, state.files);
    this.checks = checksAmong(state.files);
    const specs = this.checks.filter((check) => !isSimulation(check));
    this.order = new Order(new Map(specs.map((spec) => [spec, readFileSync(join(snapshot, spec), 'utf8')])));
    this.copies = Array.from({ length: args.jobs }, (_, job) => new Copy(snapshot, `${snapshot}-${job}`, args.wrapper));
    process.once('exit', () => this.copies.forEach((copy) => copy.remove()));
  }

  async finish(): Promise<void> {
    const { mutants, surveys } = this.state;
    const unsurveyed = this.checks.filter((check) => !surveys[check]);
    if (unsurveyed.length > 0) for (const copy of this.copies) copy.change(withProbes(this.sources, mutants, copy.log));
    await this.shareOut(unsurveyed, (copy, check) => this.survey(copy, check));
    if (Object.values(surveys).every(({ tests }) => tests.length === 0))
      throw new Error(`No test passes without a mutant. Mend that, and delete ${this.args.folder}.`);
    const chosen = [...mutants.keys()].filter((index) => this.args.only?.includes(index + 1) ?? true);
    await this.shareOut(chosen, (copy, index) => this.try(copy, index));
  }

  private async shareOut<Task>(tasks: Task[], work: (copy: Copy, task: Task) => Promise<void>): Promise<void> {
    const left = tasks.values();
    await Promise.all(
      this.copies.map(async (copy) => {
        for (const task of left) await work(copy, task);
      }),
    );
  }

  private async survey(copy: Copy, check: Check): Promise<void> {
    const { mutants, surveys } = this.state;
    const { tests, failed } = (surveys[check] = await survey(copy, check, mutants));
    saveState(this.args.folder, this.state);
    console.log(`check ${Object.keys(surveys).length}/${this.checks.length} ${check}: ${tests.length} passed`);
    for (const name of failed) console.log(`  Left out, since it fails without a mutant: ${name}`);
  }

  private async try(copy: Copy, index: number): Promise<void> {
    const { mutants, surveys, trials } = this.state;
    const [mutant, trial] = [mutants[index], trials[index]];
    const text = this.sources.get(mutant.file)!;
    const mutated = new Map([[mutant.file, edited(text, [mutant])]]);
    const catchers = trials.flatMap(({ caught }, other) =>
      caught && mutants[other].file === mutant.file ? caught.check : [],
    );
    const selections = selectionsFor(index, surveys);

    for (const selection of this.order.sort(selections, mutant, text, catchers)) {
      if (trial.caught || trial.seconds >= this.args.budget) break;
      const { check, name } = selection;
      if (trial.passed.includes(name)) continue;
      const verdict = await verdictOf(selection, (code, options) => {
        copy.change(code === 'mutated' ? mutated : undefined);
        return runCheck(copy, check, options);
      });
      trial.seconds += verdict.seconds;
      trial.unsteady.push(...verdict.unsteady);
      if (verdict.catch) trial.caught = { check, ...verdict.catch };
      else trial.passed.push(name);
      trial.testsRun += selection.tests.length;
      trial.isUnderWay = !trial.caught;
      saveState(this.args.folder, this.state);
    }
    trial.isUnderWay = false;
    saveState(this.args.folder, this.state);
    console.log(`mutant ${index + 1}/${mutants.length} ${placeOf(mutant, text)}: ${outcomeOf(this.state, index)}`);
  }
}
