// Writes a line to MUTATION_LOG as each test starts and ends. With MUTATION_BAIL it ends Jest at the first test that fails,
// since Jest's own `--bail` waits for the end of the file.
import { appendFileSync } from 'node:fs';

const write = (event) => appendFileSync(process.env.MUTATION_LOG, `${JSON.stringify(event)}\n`);

export default class Reporter {
  onTestCaseStart(_file, { fullName }) {
    write({ status: 'started', name: fullName, seconds: 0 });
  }

  onTestCaseResult(_file, { status, fullName, duration, failureMessages }) {
    write({ status, name: fullName, seconds: duration / 1000, message: failureMessages[0]?.slice(0, 500) });
    if (status === 'failed' && process.env.MUTATION_BAIL) process.exit(1);
  }

  onTestResult(_file, { testExecError }) {
    if (testExecError) console.error(testExecError.message);
  }
}
