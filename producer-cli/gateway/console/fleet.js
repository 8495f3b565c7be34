// The fleet: its workers, its backlog and its pace.
import { get } from "./api.js";
import { h } from "./dom.js";
import { count, counted, short, span } from "./format.js";
import { NO_JOBS, groupTable, jobKey } from "./lists.js";
import * as ui from "./parts.js";
import { throughputPlot } from "./plots.js";

const SHOWN = 8;

function workers(fleet) {
  if (!fleet.workers.length)
    return ui.empty("No worker is running", "Jobs wait until one is. Start ", h("code", "mayfly-worker"), ", or look for the cause with ", h("code", "mayfly doctor"), ".");
  const running = (worker) => h("span.clip", worker.running.slice(0, SHOWN).map((job, i) => [i > 0 && ", ", ui.link(ui.jobAddress(job), job.id)]));
  const columns = [
    ["Worker", (worker) => [h("span.name", worker.name), worker.draining && h("span.flag.limit", "draining")], "lead"],
    ["Load", (worker) => ui.bar([["busy", worker.busy, `${worker.busy} busy`]], worker.slots)],
    ["Busy", (worker) => `${worker.busy} of ${worker.slots}`, "number"],
    ["Running", running, "minor wide"],
    ["Up", (worker) => worker.started_ms && span(Date.now() - worker.started_ms), "number minor"],
    ["Version", (worker) => worker.version, "number minor"],
  ];
  return ui.table(columns, fleet.workers, (worker) => worker.name);
}

function episodes({ items }) {
  const columns = [
    ["Episode", (job) => ui.link(ui.jobAddress(job), job.id), "lead"],
    ["Session", (job) => job.session && ui.sessionLink(job.session), "wide"],
    ["Opened", (job) => ui.when(job.submitted), "number"],
  ];
  return ui.table(columns, items, jobKey);
}

export async function fleetView() {
  const OPEN = { episode: true, status: "pending" };
  const [fleet, pace, open, batches] = await Promise.all([
    get("fleet"),
    get("catalog/throughput"),
    get("catalog/jobs", { ...OPEN, limit: SHOWN }),
    get("catalog/batches", { limit: SHOWN }),
  ]);
  const slots = fleet.workers.reduce((sum, worker) => sum + worker.slots, 0);
  const all = (href) => h("a", { href }, "See all");
  const body = [
    ui.heading(null, "Fleet"),
    ui.readingNotice(pace),
    ui.tiles(
      ["Workers", count(fleet.workers.length), counted(slots, "slot")],
      ["Busy slots", count(fleet.running), `of ${count(slots)}`],
      ["Backlog", count(fleet.backlog), `without a result, ${count(fleet.backlog_by_lane.interactive)} interactive`],
      ["Throughput", short(pace.per_second), "jobs a second"],
      ["Open episodes", count(open.count)],
    ),
    ui.card("Last ten minutes", [h("span.badge.good", "ok"), h("span.badge.wrong", "not ok")], h("div.frame", throughputPlot(pace))),
    ui.card("Workers", null, workers(fleet)),
    open.count > 0 && ui.card("Open episodes", all(ui.address("jobs", null, OPEN)), episodes(open)),
    ui.card("Recent batches", all("#/batches"), batches.count ? groupTable(batches.items) : !ui.isReading(batches) && NO_JOBS()),
  ];
  return { title: "Fleet", body, isLive: true };
}
