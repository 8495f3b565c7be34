// usage: call.cjs FILE NAME <ARGUMENTS
// Calls a function of the job's, and leaves its value as JSON for the worker to compare. This runs
// with the job's code and is not trusted: it does not know the answer, so it has nothing to give away.
"use strict";
const fs = require("fs");

// Taken before the job's code can replace them.
const { writeFileSync } = fs, { stringify, parse } = JSON, { isArray } = Array, { entries } = Object;
const { toString } = Object.prototype;
const path = require("path").resolve(process.argv[2]), [first, ...rest] = process.argv[3].split(".");
process.argv.splice(1, 3, path);

const TAGS = {
  $tuple: (items) => items,
  $set: (items) => new Set(items),
  $dict: (items) => Object.fromEntries(items),
  $number: (text) => (/\d/.test(text) && !Number.isSafeInteger(+text) ? BigInt(text) : +text),
};

function readArguments() {
  const text = fs.readFileSync(0, "utf8");
  if (!/"\$|\d{16}|NaN|Infinity/.test(text)) return parse(text);
  const tagged = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|[-+.\w]+/g, (word) =>
    /^-?(\d{16,}|NaN|Infinity)$/.test(word) ? `{"$number":"${word}"}` : word);
  return parse(tagged, (_, value) => {
    const keys = value && typeof value === "object" && !isArray(value) ? Object.keys(value) : [];
    return keys.length === 1 && Object.hasOwn(TAGS, keys[0]) ? TAGS[keys[0]](value[keys[0]]) : value;
  });
}

const ascending = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

function encode(value) {
  if (value === null || value === undefined) return "null";
  if (typeof value === "string") return stringify(value);
  // From 2^53 up, JavaScript would print zeros in place of an integer's last digits.
  if (Number.isInteger(value) && Math.abs(value) < 1e21) return `${BigInt(value)}`;
  if (["number", "bigint", "boolean"].includes(typeof value)) return `${value}`;
  if (typeof value !== "object") throw new TypeError(`it holds a ${typeof value}`);
  if (value instanceof Set) value = [...value].sort(ascending);
  if (isArray(value) || ArrayBuffer.isView(value)) return `[${Array.from(value, encode).join()}]`;
  const kind = toString.call(value).slice(8, -1);
  if (kind !== "Object" && !(value instanceof Map)) throw new TypeError(`it holds a ${kind}`);
  const name = (key) => stringify(typeof key === "string" ? key : encode(key));
  const members = value instanceof Map ? [...value] : entries(value);
  return `{${members.map(([key, item]) => `${name(key)}:${encode(item)}`).join()}}`;
}

// The function may be exported, or only declared.
async function load() {
  const source = fs.readFileSync(path, "utf8"), declared = `typeof ${first} < "u" && ${first}`;
  const own = { exports: {} }, names = ["exports", "require", "module", "__filename", "__dirname"];
  const builtIn = globalThis[first], theJobs = (...all) => all.find((one) => one && one !== builtIn);
  let script;
  try {
    const body = `${source.replace(/^#!/, "//")}\n;return () => ${declared}`;
    if (!path.endsWith(".mjs")) script = require("vm").compileFunction(body, names, {
      filename: path, importModuleDynamically: require("vm").constants?.USE_MAIN_CONTEXT_DEFAULT_LOADER,
    });
  } catch (error) {
    if (path.endsWith(".cjs")) throw error;
  }
  if (script) {
    const load = require("module").createRequire(path);
    const find = script.call(own.exports, own.exports, load, own, path, "/scratch");
    return theJobs(own.exports[first], find?.(), own.exports);
  }
  const twin = `/scratch/.main-${process.pid}.mjs`;
  writeFileSync(twin, `${source}\n;export const declared$ = ${declared}`);
  const found = await import(twin).finally(() => fs.rmSync(twin, { force: true }));
  return theJobs(found[first], found.declared$, found.default);
}

const isClass = (value) => typeof value === "function" && /^class\b/.test(`${value}`);

async function main() {
  const given = readArguments();
  let owner, found = await load();
  for (const name of rest) {
    owner = found && !found[name] && (isClass(found) || found.prototype?.[name]) ? new found() : found;
    found = owner?.[name];
  }
  if (typeof found !== "function") throw new TypeError(`${[first, ...rest].join(".")} is not a function`);
  const value = await found.apply(owner, given);
  let text = "";
  try {
    text = encode(value);
  } catch (error) {
    console.error(`The value has no JSON form: ${error.message}`);
  }
  writeFileSync("/scratch/.returned", text);
}

main();
