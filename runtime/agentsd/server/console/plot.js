// Turns, errors and latency over time, with a line at each commit.

import { count, empty, h, href, short } from "./dom.js";

const [WIDTH, TOP, FLOOR] = [1000, 10, 100];

export function plot(agent, { start, end, buckets }, commits) {
  const total = (key) => buckets.reduce((sum, bucket) => sum + bucket[key], 0);
  if (!total("turns")) return empty("No turns in this period.");
  const [from, to] = [Date.parse(start), Date.parse(end)];
  const step = WIDTH / buckets.length;
  const mostTurns = Math.max(...buckets.map((bucket) => bucket.turns));
  const slowest = Math.max(...buckets.map((bucket) => bucket.seconds ?? 0), 0.001);
  const y = (share) => FLOOR - share * (FLOOR - TOP);
  const bar = (at, n, tone) => h(`svg:rect.${tone}`, { x: at * step + 1, width: step - 2, y: y(n / mostTurns), height: FLOOR - y(n / mostTurns) });
  const bars = buckets.map((bucket, at) => {
    const latency = bucket.seconds === null ? "" : `, ${duration(bucket.seconds)} on average`;
    const label = h("svg:title", {}, `${count(bucket.turns, "turn")}, ${count(bucket.errors, "error")}${latency}`);
    return bucket.turns > 0 && h("svg:g", {}, label, bar(at, bucket.turns, "turns"), bar(at, bucket.errors, "errors"));
  });
  const points = buckets.flatMap((bucket, at) => (bucket.seconds === null ? [] : [`${(at + 0.5) * step},${y(bucket.seconds / slowest)}`]));
  const marks = commits.filter((commit) => Date.parse(commit.time) >= from).map((commit) => {
    const x = Math.min(WIDTH - 2, ((Date.parse(commit.time) - from) / (to - from)) * WIDTH);
    const label = h("svg:title", {}, `${short(commit.commit)} ${commit.author}: ${commit.subject}`);
    const line = h(`svg:path.mark.${commit.by}`, { d: `M${x} 0V${FLOOR}` });
    return h("svg:a", { href: href("agents", agent, "commits", commit.commit), tabindex: -1 }, label, line);
  });
  const summary = `${count(total("turns"), "turn")}, ${count(total("errors"), "error")}`;
  const box = { viewBox: `0 0 ${WIDTH} ${FLOOR}`, preserveAspectRatio: "none", role: "img", "aria-label": summary };
  const clock = (time) => new Date(time).toLocaleString([], { ...(to - from > 9e7 && { weekday: "short" }), hour: "2-digit", minute: "2-digit" });
  const key = (tone, text) => h("span", {}, h(`i.${tone}`), text);
  return h("figure.plot", {},
    h("svg:svg", box, bars, points.length > 0 && h("svg:path.latency", { d: `M${points[0]}L${points.join("L")}` }), marks),
    h("div.axis", {}, h("span", {}, clock(from)), h("span", {}, "now")),
    h("figcaption", {},
      key("turns", count(total("turns"), "turn")), key("errors", count(total("errors"), "error")),
      key("latency", `latency, up to ${duration(slowest)}`), key("person", "a person's commit"), key("agent", "the agent's")));
}

const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
