// How a commit did while it served: feedback, errors and cost.

import { agentPath, get } from "../api.js";
import { count, empty, h } from "../parts/dom.js";
import { cost, duration, interval, percent } from "../parts/figures.js";
import { definitions } from "../parts/parts.js";

const FRESH_MILLISECONDS = 2500; // The daemon reads thousands of turns for these, so it is not asked at every turn.

// Returns a function that gives an agent's figures, by commit.
export function statsReader(name) {
  let byCommit;
  let readAt = 0;
  return async function read() {
    if (Date.now() - readAt > FRESH_MILLISECONDS) {
      const all = await get(agentPath(name, "stats", "by-change"));
      byCommit = new Map(all.flatMap((stats) => [stats.commit, ...stats.served_as].map((commit) => [commit, stats])));
      readAt = Date.now();
    }
    return byCommit;
  };
}

export function statsLine({ turns, errors, error_rate: rate, feedback, cost: total }) {
  const rated = feedback.count > 0 && `feedback ${percent(feedback.mean)} from ${count(feedback.count, "rating")}`;
  return h("div.stats-line", {},
    h("span", {}, count(turns, "turn")),
    errors ? h("span.problem", {}, `${count(errors, "error")} (${percent(rate.mean)})`) : h("span", {}, "no errors"),
    h("span", {}, rated || "no ratings"),
    h("span", {}, total === null ? "cost unknown" : `cost ${cost(total)}`));
}

export function statsPanel(stats) {
  if (!stats) return empty("The journal has no turn that was answered with this commit.");
  const { turns, errors, error_rate: rate, feedback, latency, tokens } = stats;
  const figure = (value, remark) => [h("div.figure", {}, value), h("div.muted", {}, remark)];
  const perTurn = turns > 0 && `${cost(stats.cost / turns)} a turn`;
  return [
    definitions("facts", {
      Feedback: feedback.count
        ? figure(percent(feedback.mean), `${count(feedback.count, "rating")}; likely ${interval(feedback)}`)
        : figure("–", "no ratings"),
      Errors: turns > 0 &&
        figure(percent(rate.mean), `${errors} of ${count(turns, "turn")}; likely ${interval(rate)}`),
      Cost: stats.cost === null ? figure("–", "the model's price is unknown") : figure(cost(stats.cost), perTurn),
      "Time to answer": latency && figure(duration(latency.p50), `95% within ${duration(latency.p95)}`),
      Tokens: figure((tokens.input + tokens.output).toLocaleString(), `${tokens.output.toLocaleString()} written`),
    }),
    h("p.muted", {},
      "Feedback is the mean rating, where a thumb up is 100% and a thumb down 0%. “Likely” is a 95% interval. ",
      "Cost is in US dollars, unless the model's price is given in another currency."),
  ];
}
