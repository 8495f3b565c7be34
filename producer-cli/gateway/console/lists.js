// Paged lists of jobs, batches and sessions, and the views that are nothing more.
import { get, getBlob, save } from "./api.js";
import { h } from "./dom.js";
import { NONE, count, duration, percent, score, size, words } from "./format.js";
import * as ui from "./parts.js";

const PAGE = 50;
const FILTERS = ["q", "id", "batch", "session", "status", "cause", "flagged", "episode"];
const STATUSES = [["", "Any status"], ["not-ok", "not ok"], ...Object.keys(ui.TONES).map((name) => [name, words(name)])];
const ORDERS = [
  ["latest", "Latest first"],
  ["earliest", "Earliest first"],
  ["wall", "Slowest first"],
  ["cpu", "Most CPU first"],
  ["memory", "Most memory first"],
  ["score", "Lowest score first"],
];

// One page of /v1/catalog/KIND, as the view's parameters and `fixed` select it.
export async function loadList(kind, place, fixed = {}) {
  const own = [...FILTERS, ...(kind === "jobs" ? ["order"] : [])].filter((name) => place.query[name]);
  const query = { ...fixed, ...Object.fromEntries(own.map((name) => [name, place.query[name]])) };
  const page = Math.max(Number.parseInt(place.query.page) || 1, 1);
  const answer = await get(`catalog/${kind}`, { ...query, offset: (page - 1) * PAGE, limit: PAGE });
  return { ...answer, kind, place, query, page, filters: own.filter((name) => name !== "order") };
}

function pager({ place, page, count: all, cut }) {
  const last = Math.max(Math.ceil(all / PAGE), 1);
  const step = (label, to) =>
    h("a.button", to === page ? { "aria-disabled": "true" } : { href: ui.changed(place, { page: to > 1 && to }) }, label);
  const first = Math.min((page - 1) * PAGE + 1, all);
  return h(
    "nav.pager",
    { "aria-label": "Pages", "data-key": "pager" },
    h("span", `${count(first)}–${count(Math.min(page * PAGE, all))} of ${cut ? "over " : ""}${count(all)}`),
    last > 1 && [step("First", 1), step("Previous", Math.max(page - 1, 1)), step("Next", Math.min(page + 1, last)), step("Last", last)],
  );
}

function nothing(list, whenEmpty) {
  const { place, filters } = list;
  if (list.count) return ui.empty("The list is shorter than that", h("a", { href: ui.changed(place, {}) }, "Go to its first page"));
  if (ui.isReading(list)) return ui.empty("Still reading", "Whatever matches appears here by itself.");
  const cleared = ui.changed(place, Object.fromEntries(filters.map((name) => [name, null])));
  return filters.length ? ui.empty("Nothing matches", h("a", { href: cleared }, "Clear the filters"), ", or search for a shorter part of the name.") : whenEmpty;
}

// `render` shows the page's items.
export function listCard(title, list, tools, render, whenEmpty) {
  const { kind, place, query } = list;
  const chip = (name) =>
    h("a.chip", { href: ui.changed(place, { [name]: null }), title: "Remove this filter" }, name === "q" ? "contains" : name, query[name] !== "true" && `: ${query[name]}`, " ×");
  const saver = (label, format) =>
    ui.button(label, async () => save(`${place.name ?? kind}.${format}`, await getBlob(`catalog/${kind}`, { ...query, save: format })));
  return ui.card(
    title,
    [list.filters.filter((name) => name !== "status").map(chip), ui.choice(place, "status", "Status", STATUSES), tools, list.count > 0 && [saver("Save CSV", "csv"), saver("Save JSON Lines", "jsonl")]],
    list.items.length ? [render(list.items), pager(list)] : nothing(list, whenEmpty),
  );
}

export const jobKey = (job) => JSON.stringify([job.batch, job.id, job.replaced && job.ended]);

export function jobsCard(list, whenEmpty) {
  const columns = [
    ["Job", (job) => ui.link(ui.jobAddress(job), job.id), "lead"],
    !list.query.batch && ["Batch", (job) => ui.batchLink(job.batch), "minor"],
    list.items.some((job) => job.session) && ["Session", (job) => job.session && ui.sessionLink(job.session), "minor"],
    ["Status", (job) => ui.badge(job.status)],
    ["Cause", (job) => h("span.clip", { title: job.detail }, ui.flags(job), job.detail ?? job.cause), "minor wide"],
    list.items.some((job) => job.score != null) && ["Score", (job) => score(job.score), "number minor"],
    ["Time", (job) => duration(job.wall_ms), "number"],
    ["Memory", (job) => size(job.peak_memory_bytes), "number minor"],
    ["Ended", (job) => ui.when(job.ended), "number minor"],
  ];
  return listCard("Jobs", list, ui.choice(list.place, "order", "Order", ORDERS), (jobs) => ui.table(columns, jobs, jobKey), whenEmpty);
}

export function groupTable(groups) {
  const isBatch = "batch" in groups[0];
  const name = (group) => group.batch ?? group.session;
  const columns = [
    [isBatch ? "Batch" : "Session", (group) => (isBatch ? ui.batchLink : ui.sessionLink)(name(group)), "lead"],
    ["Statuses", ui.statusBar, "wide"],
    ["Jobs", (group) => [!group.finished && `${count(group.done)} of `, count(group.total)], "number"],
    ["Passed", (group) => percent(group.passed, group.verdicts), "number minor"],
    isBatch ? ["Score", (group) => score(group.mean_score), "number minor"] : ["Flagged", (group) => (group.refused || group.limit_hits ? ui.flags(group) : NONE), "minor"],
    ["Active", (group) => ui.when(group.last), "number minor"],
  ];
  return ui.table(columns, groups, name);
}

export const NO_JOBS = () => ui.empty("No jobs yet", "Run one with ", h("code", "mayfly run -- echo hello"), ", or a batch with ", h("code", "mayfly submit jobs.jsonl"), ". It appears here by itself.");
const NO_SESSIONS = () => ui.empty("No sessions yet", "Give an agent's jobs one name with ", h("code", "mayfly run --session NAME"), ", or connect it to ", h("code", "mayfly mcp"), ".");

function listView(title, list, ...content) {
  return { title, body: [ui.heading(null, title), ui.readingNotice(list), content, ui.horizon(list)], isLive: true };
}

async function groupsView(title, place, whenEmpty) {
  const list = await loadList(place.view, place);
  return listView(title, list, listCard(`Recent ${place.view}`, list, null, groupTable, whenEmpty));
}

export const batchesView = (place) => groupsView("Batches", place, NO_JOBS());
export const sessionsView = (place) => groupsView("Sessions", place, NO_SESSIONS());

// A search also offers the batches and sessions whose own names match.
export async function jobsView(place) {
  const { q } = place.query;
  const kinds = q ? ["batches", "sessions"] : [];
  const [list, ...others] = await Promise.all([loadList("jobs", place), ...kinds.map((kind) => get(`catalog/${kind}`, { q }))]);
  const cards = others.map(({ items }, i) => {
    const named = items.filter((group) => (group.batch ?? group.session).toLowerCase().includes(q.toLowerCase()));
    return named.length > 0 && ui.card(["Batches", "Sessions"][i], null, groupTable(named.slice(0, 5)));
  });
  return listView(q ? `Search for “${q}”` : "Jobs", list, cards, jobsCard(list, NO_JOBS()));
}
