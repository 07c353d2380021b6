// One metric of a rollout over time: a line for each side, in the band of its uncertainty.

import { h } from "../parts/dom.js";
import { axisTime, interval, percent } from "../parts/figures.js";

const WIDTH = 1000;
const HEIGHT = 200;
export const SIDES = ["stable", "candidate"];

// `timeline` is a rollout's, and has at least one point.
export function scoreChart(timeline, metric, title) {
  const points = timeline.map((point) => ({ ...point, ...point.metrics[metric], time: Date.parse(point.time) }));
  const from = points[0].time;
  const span = points.at(-1).time - from;
  const lowest = lowestShown(points);
  const x = (point) => (span ? ((point.time - from) / span) * WIDTH : WIDTH / 2);
  const y = (score) => ((1 - score) / (1 - lowest)) * HEIGHT;

  function trace(side, key) {
    const scored = points.filter((point) => point[side].count > 0);
    return scored.map((point) => `${x(point).toFixed(1)},${y(point[side][key]).toFixed(1)}`);
  }

  function band(side) {
    const outline = [...trace(side, "high"), ...trace(side, "low").reverse()];
    return outline.length > 0 && h(`svg:path.band.${side}`, { d: `M${outline.join("L")}Z` });
  }

  function line(side) {
    const means = trace(side, "mean");
    return means.length > 0 && h(`svg:path.mean.${side}`, { d: `M${means[0]}L${means.join("L")}` });
  }

  function stepMark(point, at) {
    const isNewStep = at > 0 && point.percent !== points[at - 1].percent;
    return isNewStep && h("svg:path.mark", { d: `M${x(point)} 0V${HEIGHT}` });
  }

  function tooltip(point, at) {
    const width = (at + 1 < points.length ? x(points[at + 1]) : WIDTH) - x(point);
    const text = [`${axisTime(point.time, span)}, at a share of ${point.percent}%`, ...SIDES.map(sideText(point))];
    const box = { x: x(point), width: Math.max(width, 0), y: 0, height: HEIGHT };
    return h("svg:rect.hover", box, h("svg:title", {}, text.join("\n")));
  }

  const label = `${title} over time. Now ${SIDES.map(sideText(points.at(-1))).join("; ")}`;
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h("div.chart", {},
    h("div.scale", {}, [1, (1 + lowest) / 2, lowest].map((score) => h("span", {}, percent(score)))),
    h("svg:svg", frame,
      h("svg:path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((level) => `M0 ${level}H${WIDTH}`).join("") }),
      SIDES.map(band), points.map(stepMark), SIDES.map(line), points.map(tooltip)),
    h("div.axis", {}, h("span", {}, axisTime(from, span)), h("span", {}, axisTime(from + span, span))));
}

const sideText = (point) => (side) =>
  point[side].count ? `${side}: ${percent(point[side].mean)}, likely ${interval(point[side])}` : `${side}: no score`;

// The first bands span nearly everything. The scale fits the lines and the later bands, and cuts those off.
function lowestShown(points) {
  const values = (some, key) => some.flatMap((point) => SIDES.map((side) => point[side][key] ?? 1));
  const later = points.slice(Math.floor(points.length / 2));
  const lowest = Math.min(...values(points, "mean"), ...values(later, "low"), 0.9);
  return Math.floor(lowest * 10) / 10;
}
