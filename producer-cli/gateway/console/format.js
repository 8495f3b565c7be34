// Numbers and times, for people.

export const NONE = "–";

export const count = (n) => n.toLocaleString("en");
export const counted = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
export const short = (n) => count(n < 100 ? Number(n.toPrecision(3)) : Math.round(n));
export const score = (value) => (value == null ? NONE : value.toFixed(3));

// Never "100%" while something is lacking, nor "0%" while there is something.
export function percent(part, whole = 1) {
  if (!whole) return NONE;
  if (part <= 0 || part >= whole) return part > 0 ? "100%" : "0%";
  return `${Math.min(Math.max((100 * part) / whole, 0.1), 99.9).toFixed(1)}%`;
}

export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59500) return `${short(ms / 1000)} s`;
  const seconds = Math.round(ms / 1000);
  const [size, unit, lesserSize, lesser] =
    seconds < 3600 ? [60, "min", 1, "s"] : seconds < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((seconds % size) / lesserSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${lesser}` : ""}`;
}

// A limit in a record is text such as "30s".
export function parseDuration(text) {
  const units = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 };
  const parts = [...(text ?? "").matchAll(/([\d.]+)(ms|[smhd])/g)];
  return parts.length ? parts.reduce((sum, [, n, unit]) => sum + n * units[unit], 0) : null;
}

export function size(bytes) {
  if (bytes == null) return NONE;
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${short(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const span = (ms) => duration(Math.max(Math.round(ms / 1000), 1) * 1000);
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export function ago(time) {
  const ms = Date.now() - new Date(time);
  return ms < 5000 ? "just now" : `${span(ms).split(" ", 2).join(" ")} ago`;
}

export const words = (name) => name.replaceAll("_", " ");
