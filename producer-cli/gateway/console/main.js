// Shows the view that the address names, keeps it fresh, and says what to do when it cannot.
// A view takes a place and gives {title, body, isLive}.
import { Refusal, token } from "./api.js";
import { batchView } from "./batch.js";
import { h, nodes, patch, plain } from "./dom.js";
import { fleetView } from "./fleet.js";
import { clock } from "./format.js";
import { jobView } from "./job.js";
import { batchesView, jobsView, sessionsView } from "./lists.js";
import { TONES, address, empty, heading, notice } from "./parts.js";
import { sessionView } from "./session.js";

const REFRESH_MS = 1500;
const LOADING_AFTER_MS = 250;

// For each first segment of an address: the view without a name, and with one.
const VIEWS = new Map([
  ["", [fleetView]],
  ["batches", [batchesView, batchView]],
  ["sessions", [sessionsView, sessionView]],
  ["jobs", [jobsView, jobView]],
]);

const [main, trouble, search, signOut] = ["main", "#trouble", "#search input", "#sign-out"].map((name) => document.querySelector(name));

let turn = 0; // An answer for an earlier turn is dropped.
let timer;
let shown = {}; // Which view is on the page, and from when.
let cardToShow;

function readPlace() {
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  try {
    return { view, name: decodeURIComponent(name) || null, query: Object.fromEntries(new URLSearchParams(query)) };
  } catch {
    return { view: null, query: {} };
  }
}

// With the same key as before, the page is updated in place.
function show(key, title, body) {
  document.title = `${plain(title)} · Mayfly`;
  signOut.hidden = !token.get();
  if (key === shown.key) {
    patch(main, nodes(body));
  } else {
    main.replaceChildren(...nodes(body));
    scrollTo(0, 0);
    if (document.activeElement !== search) (main.querySelector("input") ?? main.querySelector("h1"))?.focus({ preventScroll: true });
  }
  shown = { key, time: Date.now() };
}

function signIn(wasRefused) {
  token.forget();
  const secret = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
  const lasting = h("input", { type: "checkbox" });
  function onsubmit(event) {
    event.preventDefault();
    token.set(secret.value.trim(), lasting.checked);
    load();
  }
  const form = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    wasRefused && notice("bad", "The gateway does not know that token."),
    h("label", "Token", secret),
    h("label.inline", lasting, "Remember it in this browser"),
    h("button.primary", "Sign in"),
    h("p.aside", "It is the one in your ", h("code", "MAYFLY_TOKEN"), ". Whoever runs the gateway makes one with ", h("code", "mayfly token"), "."),
  );
  show(Symbol(), "Sign in", form);
}

// Returns whether to try again.
function explain(error, key, place) {
  if (!(error instanceof Refusal)) reportError(error);
  if (error.status === 401) return signIn(Boolean(token.get()));
  if (error.status === 0 || error.status >= 500) {
    const [problem, command] = error.status ? [`The gateway cannot answer: ${error.message}. Look for the cause with `, "mayfly doctor"] : ["The connection to the gateway is lost. Check your network, and that this is running: ", "mayfly serve"];
    patch(trouble, nodes(h("p", problem, h("code", command), ". The console keeps trying", shown.key === key && `, and shows how things stood at ${clock(shown.time)}`, ".")));
    if (shown.key !== key) show("away", "No connection", empty("This view appears once the gateway answers"));
    return true;
  }
  const advice = place.name ? h("a", { href: address("jobs", null, { q: place.name }) }, "Search for that name") : h("a", { href: "#/" }, "Go to the fleet");
  show(Symbol(), "Not shown", [heading(null, error.status === 404 ? "Not found" : "This cannot be shown"), empty(error.message, advice)]);
}

async function load() {
  const own = ++turn;
  const place = readPlace();
  const key = JSON.stringify([place.view, place.name, place.view === "jobs" && place.name && place.query.batch]);
  const view = VIEWS.get(place.view)?.[place.name ? 1 : 0] ?? (() => Promise.reject(new Refusal(404, "The console has no such view.")));
  for (const link of document.querySelectorAll("header nav a")) link.ariaCurrent = link.hash === `#/${place.view}` ? "page" : null;
  clearTimeout(timer);
  if (shown.key !== key && shown.key !== "away")
    timer = setTimeout(() => show("loading", "Loading", h("div.loading", empty("Loading…", "An old job can take a while to find. You can go elsewhere meanwhile."))), LOADING_AFTER_MS);
  const started = performance.now();
  const { title, body, isLive, error } = await view(place).catch((error) => ({ error }));
  if (own !== turn) return;
  clearTimeout(timer);
  if (!(error?.status === 0 || error?.status >= 500)) trouble.replaceChildren();
  // What has stopped changing is drawn afresh, since its parts may hold on to their own nodes.
  if (!error) show(isLive ? key : Symbol(), title, body);
  main.querySelector(`section[aria-label="${cardToShow}"]`)?.scrollIntoView({ behavior: "smooth" });
  cardToShow = null;
  if (error ? explain(error, key, place) : isLive) timer = setTimeout(refresh, Math.max(REFRESH_MS, performance.now() - started));
}

// Not for a tab that nobody sees, nor under text that is being selected.
function refresh() {
  if (document.hidden || !getSelection().isCollapsed) timer = setTimeout(refresh, REFRESH_MS / 3);
  else load();
}

// "status:failed", "batch:NAME" and "session:NAME" are exact, as is a status by itself.
function searchQuery(text) {
  const query = {};
  const rest = text.replace(/(?:^|\s)(id|batch|session|status):("[^"]*"|\S+)/g, (_, name, value) => {
    query[name] = value.replace(/^"(.*)"$/, "$1");
    return "";
  });
  const status = rest.trim().toLowerCase().replace(/[ -]/, "_");
  return Object.hasOwn(TONES, status) ? { status, ...query } : { q: rest.trim(), ...query };
}

function stepThroughRows(step) {
  const rows = [...main.querySelectorAll("td.lead a, a.cause, summary")].filter((row) => row.checkVisibility());
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

search.form.onsubmit = (event) => {
  event.preventDefault();
  location.hash = address("jobs", null, searchQuery(search.value));
  search.blur();
};
signOut.onclick = () => {
  token.forget();
  location.reload();
};
main.onclick = ({ target }) => (cardToShow = target.closest("[data-shows]")?.dataset.shows ?? (target.closest(".pager a") && target.closest("section").ariaLabel));
document.onkeydown = (event) => {
  if (event.key === "Escape") search.blur();
  const act = { "/": () => search.select(), j: () => stepThroughRows(1), k: () => stepThroughRows(-1) }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  event.preventDefault();
  if (event.key === "/") search.focus();
  act();
};
onhashchange = load;
load();
