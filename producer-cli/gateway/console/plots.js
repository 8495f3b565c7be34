// The two plots.
import { svg } from "./dom.js";
import { clock, count, counted, duration, size, words } from "./format.js";
import { jobAddress, tone } from "./parts.js";

const TIME_TICKS = [1, 10, 100, 1e3, 1e4, 6e4, 6e5, 36e5, 864e5];
const MEMORY_TICKS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10].map((n) => 2 ** 18 * 4 ** n);

// From a value to a share of the axis, with room at both ends.
function logScale(values, floor) {
  const logs = values.map((value) => Math.log2(Math.max(value, floor)));
  const [low, high] = [Math.min(...logs) - 1, Math.max(...logs) + 0.8];
  const share = (value) => (Math.log2(Math.max(value, floor)) - low) / (high - low);
  return Object.assign(share, { has: (value) => share(value) > 0.02 && share(value) < 0.98 });
}

// Positions are percentages, so that text keeps its size in any window.
const across = (share) => `${(100 * share).toFixed(2)}%`;
const up = (share) => across(1 - share);
const upright = (kind, share) => svg(`line.${kind}`, { x1: across(share), x2: across(share), y1: 0, y2: "100%" });
const level = (kind, share) => svg(`line.${kind}`, { x1: 0, x2: "100%", y1: up(share), y2: up(share) });
const leftLabel = (share, text) => svg("text.end", { x: -8, y: up(share), dy: 4 }, text);
const lowLabel = (share, text) => svg("text.middle", { x: across(share), y: "100%", dy: 18 }, text);

export function usagePlot({ usage, timeouts_ms, memory_limits_bytes }) {
  const [timeouts, memories] = [timeouts_ms, memory_limits_bytes].map((limits) => limits.filter(Boolean));
  const x = logScale([...usage.map((cell) => cell.wall_ms), ...timeouts], 1);
  const y = logScale([...usage.map((cell) => cell.peak_memory_bytes), ...memories], 2 ** 18);
  const most = Math.max(...usage.map((cell) => cell.count), 30);
  const dot = (cell) =>
    svg(
      "a",
      { href: jobAddress(cell), tabindex: -1 },
      svg(`circle.${tone(cell.status)}`, { cx: across(x(cell.wall_ms)), cy: up(y(cell.peak_memory_bytes)), r: 3.5 + 8 * Math.sqrt(cell.count / most) }),
      svg("title", `${count(cell.count)} ${words(cell.status)}, such as ${cell.id}: ${duration(cell.wall_ms)}, ${size(cell.peak_memory_bytes)}`),
    );
  return svg(
    "svg.plot.usage",
    { role: "group", "aria-label": "Each job's longest run and peak memory" },
    TIME_TICKS.filter(x.has).map((ms) => [upright("grid", x(ms)), lowLabel(x(ms), duration(ms))]),
    MEMORY_TICKS.filter(y.has).map((bytes) => [level("grid", y(bytes)), leftLabel(y(bytes), size(bytes))]),
    level("axis", 0),
    timeouts.map((ms, i) => [upright("bound", x(ms)), svg("text.bound.end", { x: across(x(ms)), dx: -6, y: "100%", dy: -8 - 15 * i }, `timeout ${duration(ms)}`)]),
    memories.map((bytes) => [level("bound", y(bytes)), svg("text.bound", { x: 6, y: up(y(bytes)), dy: -6 }, `memory ${size(bytes)}`)]),
    usage.map(dot),
  );
}

export function throughputPlot({ steps, step_ms }) {
  const rate = (jobs) => (1000 * jobs) / step_ms;
  const peak = Math.max(...steps.map((step) => rate(step.ended)), 1);
  const unit = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil(peak / unit) * unit;
  const column = (kind, jobs, i) =>
    svg(`rect.${kind}`, { x: across(i / steps.length), width: across(0.8 / steps.length), y: up(rate(jobs) / top), height: across(rate(jobs) / top) });
  const mark = (i) => lowLabel(i / steps.length, clock(steps[i].start));
  return svg(
    "svg.plot.throughput",
    { role: "img", "aria-label": `${counted(steps.reduce((sum, step) => sum + step.ended, 0), "job")} ended in the last ten minutes` },
    [0, 0.5, 1].map((share) => [level(share ? "grid" : "axis", share), leftLabel(share, `${count(share * top)}/s`)]),
    steps.map((step, i) =>
      svg("g", column("wrong", step.ended, i), column("good", step.passed, i), svg("title", `${clock(step.start)}: ${count(step.ended)} ended, ${count(step.passed)} ok`)),
    ),
    [6, 30, 54].map(mark),
  );
}
