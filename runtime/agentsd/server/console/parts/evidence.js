// How a change did on an agent's cases: the verdict, and both replies to each case that it fixed or broke.

import { agentPath, dataLines, request } from "../api.js";
import { button } from "./actions.js";
import { badge, count, empty, h } from "./dom.js";

const TONES = { better: "good", worse: "bad", unclear: "warn" };
const MOST_SHOWN = 50;

// `key` tells it from other evidence on the page.
export function evidenceView({ reason, evals }, key) {
  return h("div.evidence", {},
    reason && h("p.reason", { dir: "auto" }, reason),
    evals.map((each) => evalView(each, `${key} ${each.name}`)));
}

export const verdictLine = (found) => h("p", {},
  h("strong", {}, found.name), " ", badge(found.verdict, TONES[found.verdict]),
  ` ${found.passed} of ${count(found.cases, "case")} pass, and ${found.passed_before} did before`,
  h("span.muted", { title: `p = ${Number(found.p.toPrecision(2))}` }, chance(found)));

function chance({ verdict, fixed, broken }) {
  if (!fixed.length && !broken.length) return "";
  return verdict === "unclear" ? ". That could be chance." : ". That is unlikely to be chance.";
}

function evalView(found, key) {
  return [
    verdictLine(found),
    found.unchecked > 0 && h("p.note", {}, `Could not check ${count(found.unchecked, "case")}: ${found.why_unchecked}`),
    ["broken", "fixed"].map((change) => differencesView(found, change, key)),
  ];
}

function differencesView(found, change, key) {
  const total = found[change].length;
  const shown = found.differences.filter((each) => each.change === change).slice(0, MOST_SHOWN);
  return total > 0 && h(`details.${change}`, { "data-key": `${change} ${key}` },
    h("summary", {}, `${total.toLocaleString()} ${change}`),
    shown.map(differenceView),
    shown.length < total && h("p.muted", {}, `The first ${shown.length} are shown.`));
}

function differenceView({ id, change, input, reply, reply_before: before, reason, held_out: isHeldOut }) {
  const side = (title, text, passes) => h(`div.${passes ? "good" : "bad"}`, {},
    h("div.muted", {}, `${title}: ${passes ? "passes" : "fails"}`),
    h("pre", { dir: "auto" }, text || "(no reply)"));
  return h("div.case", {},
    h("pre.input", { dir: "auto" }, input),
    h("div.replies", {}, side("Before", before, change === "broken"), side("After", reply, change === "fixed")),
    h("p.muted", {}, h("code", {}, id), " ", isHeldOut && [badge("held out"), " "], h("bdi", {}, reason)));
}

// For a commit that has no evidence: a button that compares it with the one `before` on today's cases.
export function comparer(agent, commit, before) {
  const element = h("div", { "aria-live": "polite" });
  const offer = (note) => element.replaceChildren(note, button("Compare with the commit before", compare));
  const tell = (text) => element.replaceChildren(h("p.muted", {}, text));

  async function compare() {
    const found = [];
    let differences = [];
    let plan = "Running the checks.";
    tell(plan);
    try {
      for await (const event of events(agentPath(agent, "test"), { at: commit, against: before })) {
        if (!element.isConnected) return; // Leaving the page ends the run, whose results stay cached.
        if (event.error) throw new Error(event.error.message);
        if (event.event === "not_compared") return element.replaceChildren(empty(`Not compared: ${event.reason}.`));
        if (event.check === "(configuration)") throw new Error(event.reason);
        if (event.event === "comparing") tell((plan = `This takes ${count(event.calls, "model call")}.`));
        if (event.event === "progress") tell(`${plan} ${event.done} of ${count(event.total, "run")} are done.`);
        if (event.event === "difference") differences.push(event);
        if (event.event === "eval") {
          found.push({ ...event, differences });
          differences = [];
        }
      }
      element.replaceChildren(evidenceView({ evals: found }, commit));
    } catch (error) {
      offer(h("p.problem", { role: "alert" }, error.message));
    }
  }

  offer(h("p.muted", {}, "This commit has not been compared. Doing so runs both revisions on the real model."));
  return element;
}

async function* events(path, body) {
  const leaving = new AbortController();
  const response = await request(path, { method: "POST", body: JSON.stringify(body), signal: leaving.signal });
  try {
    for await (const data of dataLines(response)) {
      if (data === "[DONE]") return;
      yield JSON.parse(data);
    }
  } finally {
    leaving.abort();
  }
  throw new Error("The daemon went away.");
}
