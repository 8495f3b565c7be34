// One batch: how far it has got, how it scored, and why its jobs failed.
import { get, getBlob, remove, save } from "./api.js";
import { h } from "./dom.js";
import { NONE, count, counted, percent, score, short, span, words } from "./format.js";
import { jobsCard, loadList } from "./lists.js";
import * as ui from "./parts.js";
import { usagePlot } from "./plots.js";

// The label that most likely names a problem, for each batch that has been opened.
const guesses = new Map();

async function loadSummary(batch, by = guesses.get(batch)) {
  const summary = await get("catalog/summary", { batch, by });
  const guess = summary.labels.find((name) => /task|problem|question|instance/i.test(name)) ?? summary.labels[0];
  if (by || !guess) return summary;
  guesses.set(batch, guess);
  return loadSummary(batch);
}

function timing(summary) {
  if (ui.isReading(summary)) return ["Time left", NONE];
  if (summary.finished) return ["Took", span(new Date(summary.last) - new Date(summary.first)), ["ended ", ui.when(summary.last)]];
  if (!summary.seconds_left) return ["Time left", NONE, summary.done < summary.total ? h("a", { href: "#/" }, "None has ended lately: see the fleet") : "its sender has more"];
  return ["Time left", span(1000 * summary.seconds_left), `at ${short(summary.per_second)} jobs a second`];
}

function passAtK(place, summary) {
  if (!summary.labels.length) return ["pass@k", NONE, "needs a label that names each job's problem"];
  const [best, ...rest] = Object.entries(summary.pass_at_k).reverse();
  const menu = ui.choice(place, "by", "The label that names a problem", summary.labels.map((name) => [name, name]), summary.by);
  const others = rest.reverse().map(([k, value]) => h("span", `pass@${k} ${percent(value)}`));
  return [`pass@${best?.[0] ?? "k"}`, best ? percent(best[1]) : NONE, [others, h("span", `${counted(summary.groups, "problem")}, by `, menu)]];
}

const toJobs = (place, filters) => ({ href: ui.changed(place, { cause: null, ...filters }), "data-shows": "Jobs" });

function progress(place, summary) {
  const waiting = summary.total - summary.done;
  const entry = ([status, n]) => h(`a.badge.${ui.tone(status)}`, toJobs(place, { status }), h("b", count(n)), words(status));
  const legend = ui.statusCounts({ ...summary.counts, pending: ui.isReading(summary) ? 0 : waiting });
  return h("section.progress", { "aria-label": "Statuses", "data-key": "progress" }, ui.statusBar(summary), h("p", legend.map(entry)));
}

function failures(place, { failures: all, causes, finished }) {
  if (!all.length) return ui.empty(finished ? "No job failed" : "No job has failed so far");
  const row = ({ status, cause, count: n, example }) =>
    h(
      "a.cause",
      { ...toJobs(place, { status, cause }), "data-key": `${status} ${cause}`, "aria-current": place.query.cause === cause && place.query.status === status && "true" },
      h("b", count(n)),
      h("span.what", h("span.clip", cause), h("small.clip", example)),
      ui.badge(status),
    );
  return h("div.causes", all.map(row), causes > all.length && h("p.aside", `and ${counted(causes - all.length, "rarer cause")}`));
}

function actions(batch, summary) {
  const path = `batches/${encodeURIComponent(batch)}`;
  async function cancel() {
    if (!confirm(`Cancel the ${counted(summary.total - summary.done, "job")} that this batch has left?`)) return;
    await remove(path);
    ui.toast("The batch is being cancelled.");
  }
  return [
    ui.button("Save full results", async () => save(`${batch}.results.jsonl`, await getBlob(`${path}/results`))),
    !summary.finished && !ui.isReading(summary) && ui.button("Cancel batch", cancel, "danger"),
  ];
}

export async function batchView(place) {
  const batch = place.name;
  const [summary, list] = await Promise.all([loadSummary(batch, place.query.by), loadList("jobs", place, { batch })]);
  const { since } = summary.catalog;
  const kind = h("a", { href: "#/batches" }, "Batch");
  if (!summary.total && !ui.isReading(summary)) {
    const advice = ["Check the name, or ", h("a", { href: "#/batches" }, "pick one from the list"), ". If it is about to be sent, it appears here by itself."];
    return { title: batch, body: [ui.heading(kind, batch), ui.empty("There is no such batch", advice), ui.horizon(summary)], isLive: true };
  }
  const unscored = summary.done - summary.verdicts;
  const body = [
    ui.heading(kind, batch, actions(batch, summary)),
    ui.readingNotice(summary),
    since && summary.first <= since && ui.notice("limit", "Only the later part of this batch is counted here. For all of it, run ", h("code", "mayfly results --summary"), "."),
    ui.tiles(
      ["Done", count(summary.done), `of ${counted(summary.total, "job")}`],
      timing(summary),
      ["Passed", percent(summary.passed, summary.verdicts), `${count(summary.passed)} of ${counted(summary.verdicts, "verdict")}${unscored ? `; ${count(unscored)} got none` : ""}`],
      ["Mean score", score(summary.mean_score), summary.mean_score == null && "nothing was judged"],
      passAtK(place, summary),
    ),
    progress(place, summary),
    h(
      "div.pair",
      { "data-key": "pair" },
      ui.card("Failures by cause", null, failures(place, summary)),
      ui.card("Time and memory", h("small", "A dot opens one of its jobs"), summary.usage.length ? h("div.frame", usagePlot(summary)) : ui.empty("No job has run yet")),
    ),
    jobsCard(list, ui.empty("No job has ended yet", "Each appears here by itself.")),
    ui.horizon(summary),
  ];
  return { title: batch, body, isLive: true };
}
