// One job, from its audit record.
import { get, getAudit, isAddressable, jobPath, post, remove, save } from "./api.js";
import { streams } from "./content.js";
import { h, nodes } from "./dom.js";
import { count, duration, moment, score, size } from "./format.js";
import * as ui from "./parts.js";
import * as record from "./record.js";

function comparison({ match, image_changed, differences, result }) {
  const difference = ({ what, before, after }) => h("div.difference", h("b", what), h("del", before), h("ins", after));
  const hasVerdict = !["error", "rejected", "cancelled"].includes(result.status);
  return [
    h("p", h("strong", !hasVerdict ? `The replay got no verdict: ${result.message}` : match ? "Status and output match." : "The replay differs."), " ", h("a", { href: ui.jobAddress(result) }, "Open the new job")),
    image_changed && h("p", "The image has changed since the first run."),
    hasVerdict && ui.inSteps(differences, (some) => some.map(difference)),
  ];
}

function replayer(id, batch, box) {
  const show = (...content) => box.replaceChildren(ui.card("Replay", null, h("div.inside", { "aria-live": "polite" }, nodes(content))));
  return ui.button("Replay", async () => {
    show(h("p", "Running it again…"));
    try {
      show(comparison(await post(`${jobPath(id)}/replay`, { batch })));
    } catch (error) {
      show(h("p", `It could not be replayed: ${error.message}`));
    }
  });
}

function about({ result, policy, started_ms, finished_ms, attempts }) {
  return ui.facts(
    ["Session", result.session && ui.sessionLink(result.session)],
    ["Replay of", result.replay_of && ui.link(ui.address("jobs", null, { id: result.replay_of }), result.replay_of)],
    ["Labels", Object.keys(result.labels).length > 0 && Object.entries(result.labels).map(([name, text]) => h("span.chip", `${name}: ${text}`))],
    ["Started", started_ms && moment(started_ms)],
    ["Ended", finished_ms && moment(finished_ms)],
    ["Waited", duration(result.queue_ms)],
    ["Worker", result.worker],
    ["Image", policy?.image],
    ["Runtime", `${result.runtime}${result.warm ? ", warm" : ""}`],
    ["Allowed hosts", policy && (policy.allow_hosts.join(", ") || "none")],
    ["Secrets", policy?.secrets.join(", ")],
    ...attempts.map((attempt) => [`Attempt ${attempt.attempt}`, `${attempt.worker}: ${attempt.message ?? attempt.reason}`]),
  );
}

const inside = (...content) => h("div.inside", content);

function ended(audit, kind) {
  const { job, result } = audit;
  const { id, batch, build } = result;
  const replay = h("div.stack");
  const canReplay = job && !job.episode && !audit.shell && isAddressable(id, batch);
  const program = nodes(job && record.program(job));
  return [
    ui.heading(kind, id, canReplay && replayer(id, batch, replay), ui.button("Save record", () => save(`${id}.json`, `${JSON.stringify(audit)}\n`))),
    h("p.verdict", ui.badge(result.status), h("span", result.message)),
    replay,
    ui.tiles(
      result.score != null && ["Score", score(result.score), result.cases_judged > 0 && `${count(result.cases_passed)} of ${count(result.cases_judged)} cases passed`],
      result.exit_code != null && ["Exit code", result.exit_code],
      result.signal != null && ["Signal", result.signal],
      ["Time", duration(result.wall_ms)],
      ["CPU", duration(result.cpu_ms)],
      ["Peak memory", size(result.peak_memory_bytes)],
    ),
    h(
      "div.sided",
      h(
        "div.stack",
        job?.episode && result.connections.length > 0 && ui.card("Hosts", null, record.hosts(result)),
        audit.calls?.length > 0 && ui.card("Timeline", null, record.calls(audit.calls)),
        build && (build.stdout || build.stderr) && ui.card("Build", ui.badge(build.status), inside(streams(build))),
        !result.cases.length && !job?.episode && result.status !== "build_failed" && ui.card("Output", null, inside(streams(result))),
        result.cases.length > 0 && ui.card("Cases", null, record.cases(audit)),
        result.tests.length > 0 && ui.card("Tests", null, record.tests(result)),
        !job?.episode && result.connections.length > 0 && ui.card("Hosts", null, record.hosts(result)),
        result.files.length + result.skipped_files.length > 0 && ui.card("Collected files", null, inside(record.collected(result))),
        program.length > 0 && ui.card("Program and input", null, inside(program)),
      ),
      h("div.stack", ui.card("Limits", null, record.limits(audit)), ui.card("About", null, inside(about(audit)))),
    ),
  ];
}

async function waiting({ id, batch }, kind) {
  const { workers } = await get("fleet");
  const worker = workers.find(({ running }) => running.some((job) => job.id === id && job.batch === batch));
  async function cancel() {
    await remove(jobPath(id), { batch });
    ui.toast("The job is being cancelled.");
  }
  return [
    ui.heading(kind, id, ui.button("Cancel job", cancel, "danger")),
    h("p.verdict", ui.badge("pending"), h("span", worker ? `It is running on ${worker.name}.` : "It has no result yet.")),
    ui.empty("Its record appears here when it ends", workers.length ? "There is no need to reload." : ["No worker is running. Start ", h("code", "mayfly-worker"), "."]),
  ];
}

export async function jobView({ name: id, query: { batch } }) {
  const audit = await getAudit(id, batch);
  const kind = [audit.job?.episode ? "Episode" : "Job", batch != null && [" in ", ui.batchLink(batch)]];
  const isLive = audit.state === "pending";
  return { title: id, body: isLive ? await waiting(audit, kind) : ended(audit, kind), isLive };
}
