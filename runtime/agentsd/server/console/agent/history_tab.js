// An agent's history: what waits to be decided, its activity, and its commits with the rejected proposals among them.

import { keepViewState, viewState } from "../address.js";
import { agentPath, get } from "../api.js";
import { button } from "../parts/actions.js";
import { decidedEntry, loadRequests, requestCard } from "../parts/decisions.js";
import { empty, fill, h, href, link, section } from "../parts/dom.js";
import { listEnd } from "../parts/parts.js";
import { commitEntry, standingOf } from "../views/commit.js";
import { statsReader } from "./commit_stats.js";
import { plot } from "./plot.js";

const PAGE = 15;
const REQUESTS_SHOWN = 3;
const MOST_COMMITS = 2000;
const PERIODS = { 600: "10 minutes", 3600: "hour", 86400: "day", 604800: "week" };
const USUAL_PERIOD = "3600";

export function historyTab(name) {
  const kept = viewState();
  let shown = Math.min(Math.max(Math.trunc(Number(kept.get("shown"))) || 0, PAGE), MOST_COMMITS);
  const waiting = h("div");
  const figure = h("div");
  const timeline = h("div");
  const details = new Map(); // by commit, which never changes
  const readStats = statsReader(name);
  const options = Object.entries(PERIODS).map(([value, text]) => h("option", { value }, `Last ${text}`));
  const period = h("select", { "aria-label": "Period", onchange: () => show(shown) }, options);
  period.value = Object.hasOwn(PERIODS, kept.get("period")) ? kept.get("period") : USUAL_PERIOD;

  function show(commits) {
    shown = Math.min(commits, MOST_COMMITS);
    keepViewState({ shown: shown > PAGE && shown, period: period.value !== USUAL_PERIOD && period.value });
    dispatchEvent(new Event("acted"));
  }

  async function refreshPlot() {
    const activity = await get(`${agentPath(name, "activity")}?seconds=${period.value}`);
    const since = Date.parse(activity.start) / 1000;
    const { commits } = await get(`${agentPath(name, "commits")}?since=${since}&limit=${MOST_COMMITS}`);
    fill(figure, [activity, commits], () => plot(name, activity, commits));
  }

  async function loadDetails({ commit }) {
    if (!details.has(commit)) details.set(commit, await get(agentPath(name, "commits", commit)));
  }

  // Adds the way to a rollout that has ended, and why a commit that was made for another agent is listed.
  function withRemarks(element, { commit, verdict, agent }, { commits }) {
    const newer = commits.slice(0, commits.findIndex((each) => each.commit === commit));
    const isAnothers = agent && agent !== name.split(".")[0] && !newer.some((each) => each.action === "rename");
    const rollout = verdict && link(`${href("agents", name, "rollout")}?ended=${commit}`, "See this rollout");
    const shared = isAnothers && `Saved with ${agent}. It is listed here since it changed a file that both read.`;
    if (rollout || shared) element.firstChild.after(h("p.muted", {}, shared || rollout));
    return element;
  }

  async function refreshTimeline(standing) {
    const [page, requests, stats] = await Promise.all([
      get(`${agentPath(name, "commits")}?limit=${shown}`),
      loadRequests({ agent: name, decided: true }),
      readStats(),
    ]);
    await Promise.all(page.commits.map(loadDetails));
    fill(waiting, requests.open, firstRequests);
    const rejected = requests.decided.filter((each) => each.kind === "proposals" && each.state === "rejected");
    const entry = (each) => each.decided
      ? h("li.rejected", {}, decidedEntry(each))
      : withRemarks(commitEntry(standing, each, details.get(each.commit), stats.get(each.commit)), each, page);
    fill(timeline, [page, rejected, standing, [...stats]], () => {
      if (!page.total) return empty("Nothing has been changed yet.");
      return [
        h("ol.timeline", {}, interleaved(page, rejected).map(entry)),
        listEnd(page.commits.length, page.total, "commits", button("Show older commits", () => show(shown + PAGE))),
        page.has_older && h("p.muted", {}, "These are the newest. The command agentsd log lists older ones too."),
      ];
    });
  }

  return {
    element: h("div", {},
      waiting,
      h("section", {}, h("div.heading", {}, h("h2", {}, "Activity"), period), figure),
      section("Changes", timeline)),
    refresh: (status) => Promise.all([refreshPlot(), refreshTimeline(standingOf(status))]),
  };
}

function firstRequests(requests) {
  const unshown = requests.length - REQUESTS_SHOWN;
  return [
    requests.slice(0, REQUESTS_SHOWN).map(requestCard),
    unshown > 0 && link(href("waiting"), `And ${unshown.toLocaleString()} more under Waiting`),
  ];
}

// Both lists are newest first. Each rejection goes before the first commit that is older. Git knows only whole seconds.
function interleaved({ commits, total }, rejected) {
  const seconds = (time) => Math.floor(Date.parse(time) / 1000);
  const left = [...rejected];
  const entries = [];
  for (const [at, commit] of commits.entries()) {
    const isFirstEver = at === total - 1;
    while (left.length && (isFirstEver || seconds(left[0].decided) > seconds(commit.time))) entries.push(left.shift());
    entries.push(commit);
  }
  return entries;
}
