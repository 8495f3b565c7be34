// One session: all that an agent ran, in order.
import { get, getAudit } from "./api.js";
import { streams } from "./content.js";
import { h } from "./dom.js";
import { NONE, count, moment, percent, span } from "./format.js";
import { jobKey, listCard, loadList } from "./lists.js";
import * as ui from "./parts.js";
import * as record from "./record.js";

async function detail(row) {
  const open = h("p", row.detail && `${row.detail} `, h("a", { href: ui.jobAddress(row) }, `Open the job ${row.id}`));
  if (row.replaced) return [h("p", "Another job with this id is the one that counts."), open];
  const audit = await getAudit(row.id, row.batch);
  if (!audit.result) return [h("p", "It has not ended yet."), open];
  const { job, result } = audit;
  return [
    job && record.program(job),
    audit.calls?.length ? record.calls(audit.calls) : streams(result),
    record.hosts(result).filter(() => result.connections.length),
    record.collected(result),
    open,
  ];
}

function timeline(rows) {
  const what = (row) => (row.episode ? `episode ${row.id}` : (row.program ?? row.id));
  return h("div.timeline", rows.map((row) => record.event({ ...row, key: jobKey(row), time: row.started ?? row.submitted, what: what(row) }, () => detail(row))));
}

export async function sessionView(place) {
  const session = place.name;
  const [sums, list] = await Promise.all([get("catalog/summary", { session }), loadList("jobs", place, { session, order: "earliest" })]);
  const flagged = h("a.button", { href: ui.changed(place, { flagged: true }) }, "Only limit hits and refusals");
  const body = [
    ui.heading(h("a", { href: "#/sessions" }, "Session"), session),
    ui.readingNotice(sums),
    ui.tiles(
      ["Jobs", count(sums.total), sums.first && `from ${moment(sums.first)}`],
      ["Lasted", sums.first ? span(new Date(sums.last) - new Date(sums.first)) : NONE, sums.last && ["active ", ui.when(sums.last)]],
      ["Passed", percent(sums.passed, sums.verdicts)],
      ["Limit hits", h("span", { class: sums.limit_hits > 0 && "toned limit" }, count(sums.limit_hits))],
      ["Refused connections", h("span", { class: sums.refused > 0 && "toned bad" }, count(sums.refused))],
    ),
    listCard("Timeline", list, !place.query.flagged && flagged, timeline, ui.empty("This session has no jobs", "Check the name, or ", h("a", { href: "#/sessions" }, "pick one from the list"), ".")),
    ui.horizon(sums),
  ];
  return { title: session, body, isLive: true };
}
