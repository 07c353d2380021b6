// Turns, errors and latency over time, with a line at each commit.

import { count, empty, h, href, short } from "../parts/dom.js";
import { axisTime, duration } from "../parts/figures.js";
import { legendKey } from "../parts/parts.js";

const WIDTH = 1000;
const HEIGHT = 100;
const HEADROOM = 10;

const y = (share) => HEIGHT - share * (HEIGHT - HEADROOM);

export function plot(agent, { start, end, buckets }, commits) {
  const total = (key) => buckets.reduce((sum, bucket) => sum + bucket[key], 0);
  if (!total("turns")) return empty("No turns in this period.");
  const from = Date.parse(start);
  const span = Date.parse(end) - from;
  const slowest = Math.max(...buckets.map((bucket) => bucket.seconds ?? 0), 0.001);
  const turns = count(total("turns"), "turn");
  const errors = count(total("errors"), "error");
  const label = `${turns}, ${errors}, ${count(commits.length, "commit")}`;
  return h("figure.plot", {},
    h("svg:svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      bars(buckets),
      latencyLine(buckets, slowest),
      commits.map((commit) => mark(agent, commit, (Date.parse(commit.time) - from) / span))),
    h("div.axis", {}, h("span", {}, axisTime(from, span)), h("span", {}, "now")),
    h("figcaption", {},
      legendKey("turns", turns),
      legendKey("errors", errors),
      legendKey("latency", `latency, up to ${duration(slowest)}`),
      legendKey("person", "a person's commit"),
      legendKey("agent", "the agent's")));
}

function bars(buckets) {
  const step = WIDTH / buckets.length;
  const mostTurns = Math.max(...buckets.map((bucket) => bucket.turns));

  function bar(at, size, tone) {
    const top = y(size / mostTurns);
    return h(`svg:rect.${tone}`, { x: at * step + 1, width: step - 2, y: top, height: HEIGHT - top });
  }

  return buckets.map(({ turns, errors, seconds }, at) => {
    const latency = seconds === null ? "" : `, ${duration(seconds)} on average`;
    const label = h("svg:title", {}, `${count(turns, "turn")}, ${count(errors, "error")}${latency}`);
    return turns > 0 && h("svg:g", {}, label, bar(at, turns, "turns"), bar(at, errors, "errors"));
  });
}

function latencyLine(buckets, slowest) {
  const step = WIDTH / buckets.length;
  const points = buckets.flatMap(({ seconds }, at) =>
    seconds === null ? [] : [`${(at + 0.5) * step},${y(seconds / slowest)}`]);
  return points.length > 0 && h("svg:path.latency", { d: `M${points[0]}L${points.join("L")}` });
}

// `place` goes from 0 at the plot's start to 1 at its end.
function mark(agent, commit, place) {
  const x = Math.min(WIDTH - 2, place * WIDTH);
  return h("svg:a", { href: href("agents", agent, "commits", commit.commit), tabindex: -1 },
    h("svg:title", {}, `${short(commit.commit)} ${commit.author}: ${commit.subject}`),
    h(`svg:path.mark.${commit.by}`, { d: `M${x} 0V${HEIGHT}` }));
}
