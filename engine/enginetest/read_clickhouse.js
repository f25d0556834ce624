// Runs each job's query in ClickHouse's engine, and writes the result to a file.
const { writeFileSync } = require("node:fs");
const [modulePath, jobs] = process.argv.slice(1);
const chdb = require(modulePath);

async function main() {
  for (const job of JSON.parse(jobs)) {
    const result = await chdb.queryAsync(job.query, { format: job.format });
    writeFileSync(job.output, result.bytes());
  }
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
