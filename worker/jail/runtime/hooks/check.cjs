// Exits with 1, and says why, if a file is neither CommonJS nor an ES module that Node can parse.
// `node --check` alone passes a broken module on some versions, and refuses a sound one on others.
"use strict";

const file = process.argv[2];
const source = require("fs").readFileSync(file, "utf8");

function asCommonJs() {
  try {
    const names = ["exports", "require", "module", "__filename", "__dirname"];
    require("vm").compileFunction(source, names, { filename: file });
    return "";
  } catch (error) {
    return error instanceof SyntaxError ? error.stack : "";
  }
}

function asModule() {
  const words = ["--input-type=module", "--check"];
  const done = require("child_process").spawnSync(process.execPath, words, { input: source });
  const said = String(done.stderr);
  return done.status === 1 && said.includes("SyntaxError") ? said.replace("[stdin]", file) : "";
}

const brief = (report) => report.split("\n    at ")[0];
let report = brief(file.endsWith(".mjs") ? asModule() : asCommonJs());
if (file.endsWith(".js") && /\b(import|export|await)\b|already been declared/.test(report)) {
  report = brief(asModule());
}
if (report) {
  console.error(report);
  process.exitCode = 1;
}
