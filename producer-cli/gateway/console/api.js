// The gateway's /v1 routes. Addresses are relative, so that a prefix such as /t/TOKEN/ holds.

const TOKEN = `mayfly-token ${location.pathname}`;

export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN),
  set: (text, lasting) => (lasting ? localStorage : sessionStorage).setItem(TOKEN, text),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(TOKEN)),
};

// The status is 0 if no answer came.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Not URLSearchParams, whose "+" for a space is not understood everywhere.
export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "" && value !== false);
  return [path, pairs.map((pair) => pair.map(encodeURIComponent).join("=")).join("&")].filter(Boolean).join("?");
}

async function request(method, path, query, read, signal) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response;
  try {
    response = await fetch(withQuery(`v1/${path}`, query), { method, headers, signal });
    if (response.ok) return await read(response);
  } catch {
    throw new Refusal(0, "The gateway does not answer.");
  }
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `The answer was ${response.status}.`);
}

// An integer in a case may have more digits than a number holds.
const exactly = (_, value, { source } = {}) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? JSON.rawJSON(source) : value;
const parse = (text) => JSON.parse(text, exactly);
const json = async (response) => parse(await response.text());

export const get = (path, query) => request("GET", path, query, json, AbortSignal.timeout(30000));
export const post = (path, query) => request("POST", path, query, json);
export const remove = (path, query) => request("DELETE", path, query, () => null);
export const getBlob = (path, query) => request("GET", path, query, (response) => response.blob());
export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;

// No path can name these: a browser takes "." and ".." for folders, and the route needs a batch.
export const isAddressable = (id, batch) => batch != null && !/^\.\.?$/.test(id);

// A job's audit record, or {state: "pending"}.
export async function getAudit(id, batch) {
  if (isAddressable(id, batch)) return get(`${jobPath(id)}/audit`, { batch });
  const lines = await request("GET", "audit", { id, batch }, (response) => response.text());
  const records = lines.split("\n").filter(Boolean).map(parse);
  const own = records.filter(({ result }) => result.batch === (batch ?? null));
  if (!own.length) throw new Refusal(404, `No job with the id '${id}' has ended.`);
  return own.findLast(({ result }) => !result.duplicate && result.reason !== "id_conflict") ?? own[0];
}

// The type is fixed, because the address has the console's origin and must never be rendered.
export function save(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name.replace(/[^\p{L}\p{N}._-]+/gu, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}
