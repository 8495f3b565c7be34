// The parts of an audit record.
import { commandLine, exhibit, fileExhibits, streams } from "./content.js";
import { h } from "./dom.js";
import { NONE, clock, count, counted, duration, parseDuration, score, size, words } from "./format.js";
import * as ui from "./parts.js";

const files = (map) => ui.inSteps(Object.entries(map ?? {}), fileExhibits);

export function program(job) {
  const variables = Object.entries(job.env ?? {}).map(([name, value]) => `${name}=${value}`);
  return [
    exhibit("code", job.code, job.language),
    job.argv && exhibit("command", commandLine(job.argv)),
    job.args && exhibit("arguments", commandLine(job.args)),
    exhibit("stdin", job.stdin),
    variables.length > 0 && exhibit("environment", variables.join("\n")),
    files(job.files),
    exhibit("checker", job.checker?.code, job.checker?.language),
  ];
}

export function limits({ job, limits: set, result, calls: made }) {
  if (!set) return ui.empty("It never ran");
  const runs = result.cases.length ? result.cases : [result];
  const most = (measure) => runs.reduce((top, run) => Math.max(top, measure(run)), 0);
  // An episode's timeout is for each call.
  const longest = job?.episode ? made.reduce((top, call) => Math.max(top, call.wall_ms ?? 0), 0) : most((run) => run.wall_ms);
  const rows = [
    ["timeout", longest, parseDuration(set.timeout), duration],
    ["cpu_time", most((run) => run.cpu_ms), parseDuration(set.cpu_time), duration],
    ["memory", most((run) => run.peak_memory_bytes), set.memory, size],
    ["output", most((run) => Math.max(run.stdout_bytes, run.stderr_bytes)), set.output, size],
    ["processes", null, set.processes, count],
    ["scratch", null, set.scratch, size],
    ["disk", null, set.disk, size],
    ["stack", null, set.stack, size],
    ["cpus", null, set.cpus, count],
  ].filter(([, used, limit]) => used != null || limit != null);
  const isHit = (name) => result.limits_hit.includes(name);
  const gauge = ([name, used, limit, format]) =>
    isHit(name) ? h("span.flag.limit", "hit") : used != null && limit > 0 && ui.bar([["busy", used, `${format(used)} of ${format(limit)}`]], limit);
  const columns = [
    ["Limit", ([name]) => name],
    [runs.length > 1 ? "Top case" : "Used", ([, used, , format]) => (used == null ? NONE : format(used)), "number"],
    ["", gauge, "gauge"],
    ["Allowed", ([, , limit, format]) => (limit == null ? "any" : format(limit)), "number"],
  ];
  return ui.table(columns, rows);
}

// A value of a call is JSON, or else in a blob.
const value = (test, name) => (test[`${name}_blob`] ? { blob: test[`${name}_blob`] } : name in test ? JSON.stringify(test[name]) : null);

function caseDetail(run, test = {}) {
  return [
    h("p", run.message),
    h(
      "div.columns",
      test.args && exhibit("arguments", commandLine(test.args)),
      exhibit("stdin", test.stdin),
      exhibit("call", value(test, "call")),
      exhibit("expected", test.expected_stdout ?? value(test, "expected")),
      exhibit("returned", run.returned),
      run.status !== "skipped" && streams(run),
      exhibit("checker's message", run.checker_message),
    ),
    files(test.files),
  ];
}

// In a list too long to see at once, what did not pass comes first.
const failuresFirst = (items, passed) => (items.length > 20 ? items.toSorted((a, b) => passed(a) - passed(b)) : items);

export function cases({ job, result }) {
  const all = failuresFirst([...result.cases.entries()], ([, run]) => run.status === "ok");
  const row = ([i, run]) =>
    ui.fold(
      `case ${i}`,
      [h("span.clip.grow", run.name ?? `Case ${i + 1}`), run.score != null && h("small.minor", score(run.score)), h("small", duration(run.wall_ms)), h("small.minor", size(run.peak_memory_bytes)), ui.badge(run.status)],
      () => caseDetail(run, job?.cases?.[i]),
    );
  return ui.inSteps(all, (some) => some.map(row));
}

export function tests({ tests: all }) {
  const row = (test) => ui.fold(null, [h("span.clip.grow", test.name), ui.badge(test.status)], () => exhibit("message", test.message ?? ""));
  return ui.inSteps(failuresFirst(all, (test) => test.status === "passed"), (some) => some.map(row));
}

export function collected({ files: kept, skipped_files }) {
  const skipped = ({ path, reason }) => h("p.aside", `${path} was not collected: ${words(reason)}`);
  return [ui.inSteps(kept.map((file) => [file.path, file]), fileExhibits), ui.inSteps(skipped_files, (some) => some.map(skipped))];
}

// One row for each host, port and outcome, with the refused ones first.
export function hosts({ connections }) {
  const rows = new Map();
  for (const { host, port, allowed, reason, bytes_sent, bytes_received } of connections) {
    const key = JSON.stringify([host, port, allowed, reason]);
    const { times = 0, sent = 0, received = 0 } = rows.get(key) ?? {};
    rows.set(key, { host, port, allowed, reason, times: times + 1, sent: sent + bytes_sent, received: received + bytes_received });
  }
  const columns = [
    ["Host", (row) => h("span.name", { title: row.host }, row.host, row.port > 0 && `:${row.port}`), "lead"],
    ["Outcome", (row) => [row.allowed ? h("span.badge.good", "reached") : h("span.flag.bad", "refused"), h("small.minor", row.reason && ` ${row.reason}`)], "wide"],
    ["Times", (row) => count(row.times), "number"],
    ["Sent", (row) => size(row.sent), "number minor"],
    ["Received", (row) => size(row.received), "number minor"],
  ];
  return ui.inSteps([...rows.values()].sort((a, b) => a.allowed - b.allowed), (some) => ui.table(columns, some));
}

// One entry of a timeline. Its mark has the colour of the worst that happened in it.
export function event({ key, time, what, status, wall_ms, limits_hit, refused }, detail) {
  const summary = [h("time", time ? clock(time) : NONE), h("code.clip.grow", what), ui.flags({ limits_hit, refused }), h("small.minor", duration(wall_ms)), ui.badge(status)];
  const kind = refused ? "bad flagged" : limits_hit ? "limit flagged" : ui.tone(status);
  return ui.fold(key, summary, detail, `event ${kind}`);
}

const LIMIT_OF_STATUS = { timeout: "timeout", cpu_limit: "cpu_time", memory_limit: "memory" };

// An episode's calls.
export function calls(records) {
  const entry = ([i, record]) => {
    const call = record.call ?? {};
    const kind = call.kind ?? "exec";
    const asked = call.command || call.code || commandLine(call.argv ?? []) || call.path || "";
    const summary = { ...record, key: `call ${i}`, time: record.started_ms, status: record.status ?? "unfinished", limits_hit: LIMIT_OF_STATUS[record.status] };
    return event({ ...summary, what: `${kind === "exec" ? "$" : `${kind}:`} ${asked.slice(0, 300)}` }, () => [
      ui.facts(["Folder", call.cwd], ["User", call.user], ["Exit code", record.exit_code], ["Reason", record.status !== "ok" && record.reason]),
      exhibit(kind, asked),
      exhibit("input", call.data || null),
      streams(record),
    ]);
  };
  return [h("p.aside", counted(records.length, "call")), h("div.timeline", ui.inSteps([...records.entries()], (some) => some.map(entry)))];
}
