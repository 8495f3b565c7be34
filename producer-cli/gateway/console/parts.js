// What several views show.
import { withQuery } from "./api.js";
import { h, nodes, plain, svg } from "./dom.js";
import { NONE, ago, count, counted, moment, words } from "./format.js";

// The colour of each status.
export const TONES = {
  ok: "good",
  wrong_answer: "wrong",
  failed: "bad",
  signaled: "bad",
  build_failed: "build",
  timeout: "limit",
  cpu_limit: "limit",
  memory_limit: "memory",
  error: "bad",
  rejected: "idle",
  cancelled: "idle",
  pending: "busy",
};

export const tone = (status) => TONES[status] ?? (status === "passed" ? "good" : "idle");

export const address = (view, name, query) =>
  withQuery(`#/${view}${name == null ? "" : `/${encodeURIComponent(name)}`}`, query);
export const jobAddress = ({ id, batch }) => address("jobs", id, { batch });

// The present view with some of its parameters changed, from its first page.
export const changed = (place, changes) => address(place.view, place.name, { ...place.query, page: null, ...changes });

export const link = (href, text) => h("a.name", { href, title: plain(text) }, text);
export const batchLink = (name) => (name == null ? NONE : link(address("batches", name), name));
export const sessionLink = (name) => link(address("sessions", name), name);
export const badge = (status) => h(`span.badge.${tone(status)}`, words(status));
export const when = (time) => (time ? h("time", { title: moment(time) }, ago(time)) : NONE);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const notice = (kind, ...content) => h(`p.notice.${kind}`, { "data-key": kind }, content);

export function flags({ limits_hit, limit_hits, refused }) {
  return [
    limits_hit && h("span.flag.limit", `hit ${limits_hit}`),
    limit_hits > 0 && h("span.flag.limit", counted(limit_hits, "limit hit")),
    refused > 0 && h("span.flag.bad", `${count(refused)} refused`),
  ];
}

export function heading(kind, title, ...actions) {
  return h(
    "div.heading",
    { "data-key": "heading" },
    h("div", kind && h("p.kind", kind), h("h1", { tabindex: -1 }, title)),
    h("div.actions", actions),
  );
}

export function card(title, tools, ...content) {
  return h(
    "section.card",
    { "aria-label": title, "data-key": title },
    h("div.top", h("h2", title), h("div.actions", tools)),
    content,
  );
}

// Each figure is [label, value, note].
export function tiles(...figures) {
  const tile = ([label, value, note]) => h("div", h("dt", label), h("dd", value), note && h("dd.note", note));
  return h("dl.tiles", { "data-key": "tiles" }, figures.filter(Boolean).map(tile));
}

export function facts(...pairs) {
  const known = pairs.filter((pair) => pair && pair[1] != null && pair[1] !== false && pair[1] !== "");
  return h("dl.facts", known.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

// Each column is [title, cell, class]. A "minor" one is left out of a narrow window.
export function table(columns, rows, key = () => null) {
  const shown = columns.filter(Boolean);
  const line = (row) => h("tr", { "data-key": key(row) }, shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row))));
  const head = h("tr", shown.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)));
  return h("div.scroll", h("table", h("thead", head), h("tbody", rows.map(line))));
}

// Each share is [tone, amount, label].
export function bar(shares, whole) {
  let start = 0;
  const parts = shares.map(([kind, amount, label]) => {
    const width = Math.min((100 * amount) / (whole || 1), 100);
    start += width;
    return svg(`rect.${kind}`, { x: `${start - width}%`, width: `${width}%`, height: "100%" }, svg("title", label));
  });
  return svg("svg.bar", { role: "img", "aria-label": shares.map((share) => share[2]).join(", ") }, parts);
}

export const statusCounts = (counts) => Object.keys(TONES).filter((status) => counts[status]).map((status) => [status, counts[status]]);

export function statusBar({ counts, total }) {
  return bar(statusCounts(counts).map(([status, n]) => [tone(status), n, `${count(n)} ${words(status)}`]), total);
}

// A menu that sets a parameter of the view. Each choice is [value, label].
export function choice(place, name, label, choices, value = place.query[name] ?? choices[0][0]) {
  const all = choices.some(([known]) => known === value) ? choices : [...choices, [value, value]];
  const onchange = ({ target }) => (location.hash = changed(place, { [name]: target.value }));
  const options = all.map(([own, text]) => h("option", { value: own, selected: own === value }, text));
  return h("select", { "aria-label": label, onchange }, options);
}

let toastTimer;

export function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = plain(text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), 8000);
}

// It ignores clicks while `act` is at work, and tells of a failure.
export function button(label, act, kind) {
  async function onclick({ currentTarget: self }) {
    if (self.isBusy) return;
    self.isBusy = true;
    document.body.classList.add("waiting");
    try {
      await act(self);
    } catch (error) {
      toast(`${label}: ${error.message}`);
    }
    self.isBusy = false;
    document.body.classList.remove("waiting");
  }
  return h("button", { type: "button", class: kind, onclick }, label);
}

// `content` is made each time that it is unfolded, and may be a promise.
export function fold(key, summary, content, kind) {
  async function ontoggle({ currentTarget: self }) {
    if (!self.open) return;
    const body = h("div.folded", "Loading…");
    self.replaceChildren(self.firstChild);
    self.append(body);
    try {
      body.replaceChildren(...nodes(await content()));
    } catch (error) {
      body.replaceChildren(notice("bad", `${error.message} Fold this and open it to try again.`));
    }
  }
  return h("details", { class: kind, "data-key": key, ontoggle }, h("summary", summary));
}

// A long list, a hundred items at a time. `render` makes the nodes for some items.
export function inSteps(items, render, start = 0) {
  const rest = items.length - start - 100;
  const more = (self) => self.replaceWith(...nodes(inSteps(items, render, start + 100)));
  return [render(items.slice(start, start + 100)), rest > 0 && button(`Show more (${count(rest)} left)`, more, "more")];
}

export const isReading = (answer) => answer.catalog.percent_read < 100;

export function readingNotice(answer) {
  const done = answer.catalog.percent_read;
  return isReading(answer) && notice("busy", `The gateway is reading the records (${done}%). These figures are incomplete, and fill in by themselves.`);
}

export function horizon({ catalog: { since } }) {
  return (
    since &&
    h("p.aside", `Jobs that ended before ${moment(since)} are not listed or counted. `, h("code", "mayfly results"), " and ", h("code", "mayfly log"), " read all that is stored.")
  );
}
