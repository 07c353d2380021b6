// A commit: who made it, what it changed, and how it did. It is an entry in History, and has a page of its own.

import { statsLine, statsPanel, statsReader } from "../agent/commit_stats.js";
import { agentPath, get } from "../api.js";
import { button, rollBack } from "../parts/actions.js";
import { changeView } from "../parts/diff.js";
import { badge, commitLink, fill, h, section, short, when } from "../parts/dom.js";
import { comparer, evidenceView } from "../parts/evidence.js";
import { callout, source } from "../parts/parts.js";
import { can } from "../session.js";

const MAKERS = { agent: "the agent", person: "a person", runtime: "agentsd" };

// All of a status that a commit's entry depends on.
export const standingOf = ({ name, parent, rollout }) => ({ name, parent, isRollingOut: Boolean(rollout) });

function roleBadge({ isRollingOut }, { side }) {
  if (side === "candidate") return badge("candidate", "person");
  return side && badge(isRollingOut ? "stable" : "serving", "good");
}

function description(standing, commit) {
  const { name } = standing;
  return [
    h("div.subject", {},
      h("strong", {}, commit.subject.replace(`${name}: `, "")), " ",
      badge(MAKERS[commit.by], commit.by),
      roleBadge(standing, commit),
      commit.snapshot && badge("not on the branch")),
    h("div.muted", {},
      commitLink(name, commit.commit), ` ${commit.author}, `, when(commit.time),
      source(name, commit),
      commit.requested_by && commit.requested_by !== commit.author && `, asked for by ${commit.requested_by}`,
      commit.approved_by && `, approved by ${commit.approved_by}`),
    commit.body && h("p", {}, commit.body),
  ];
}

function effect(details, foldKey) {
  if (details.error) return callout("bad", "Not a valid configuration", `: ${details.error.message}`);
  const held = details.held.length > 0 && h("p.muted", {}, `Held then, and so not served: ${details.held.join(", ")}.`);
  return [changeView(details, foldKey), held];
}

function rollBackButton(standing, commit) {
  if (commit.serving || standing.parent || !can("POST /api/agents/{name}/rollback")) return null;
  return button("Roll back to this", () => rollBack(standing.name, { to: commit.commit }), `to${commit.commit}`);
}

// `details` are the commit's diffs, and `stats` are its figures if it has served.
export function commitEntry(standing, commit, details, stats) {
  return h(`li.${commit.by}`, {},
    h("div.heading", {}, h("div", {}, description(standing, commit)), rollBackButton(standing, commit)),
    stats && statsLine(stats),
    effect(details, commit.commit));
}

export function commitPage(name, id) {
  const element = h("div");
  const readStats = statsReader(name);
  let comparing; // It outlasts each redrawing, as it may be under way.

  function onCases({ commit, before, evidence }, evals) {
    if (evidence) return evidenceView(evidence, commit);
    const canCompare = before && evals.length > 0 && can("POST /api/agents/{name}/test");
    return canCompare && (comparing ??= comparer(name, commit, before));
  }

  return {
    element,
    agent: name,
    async refresh() {
      const asked = [[], ["commits", id], ["evals"]].map((rest) => get(agentPath(name, ...rest)));
      const [status, commit, evals, statsByCommit] = await Promise.all([...asked, readStats()]);
      const cases = onCases(commit, evals);
      const standing = standingOf(status);
      const stats = statsByCommit.get(commit.commit);
      fill(element, [standing, commit, stats, Boolean(cases)], () => [
        h("div.heading", {},
          h("h1", {}, "Commit ", h("code", {}, short(commit.commit))),
          rollBackButton(standing, commit)),
        h("section", {}, description(standing, commit)),
        section("How it did", statsPanel(stats)),
        cases && section("On the cases", cases),
        section("What it changed", effect(commit)),
      ]);
    },
  };
}
