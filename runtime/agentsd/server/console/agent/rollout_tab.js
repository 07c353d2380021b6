// A change that is being rolled out: who gets it, how both sides score, how near a verdict is, and what differs.

import { viewState } from "../address.js";
import { agentPath, get } from "../api.js";
import { button, endRollout } from "../parts/actions.js";
import { changeView } from "../parts/diff.js";
import { badge, commitLink, count, empty, h, section, when } from "../parts/dom.js";
import { interval, percent } from "../parts/figures.js";
import { definitions, legendKey, simple } from "../parts/parts.js";
import { can } from "../session.js";
import { nullIfEnded } from "./config_tab.js";
import { scoreChart, SIDES } from "./score_chart.js";

const METRICS = {
  errors: { title: "No errors", meaning: "The share of conversations in which no turn failed." },
  feedback: {
    title: "Feedback",
    meaning: "Each conversation counts with its lowest rating, and as 100% if nobody rated it.",
  },
  judge: { title: "Judge", meaning: "The share of conversations that the judging model passed." },
};
const FINDING_TONES = { worse: "bad", "within the tolerance": "good" };
const ABOUT_BANDS =
  "A line is the score of all conversations so far, by when each began. Its band is a 95% interval for that " +
  "moment alone. If you keep looking, two equal sides will now and then seem to differ, so the verdict does not " +
  "go by the bands, but by a test that allows for that. A dashed line marks a new share. " +
  "A named user counts once, however many conversations they have.";
const WITHOUT_VERDICT = { hold: "it waits for a person", finish: "it is finished", abort: "it is aborted" };

// In the address, `ended` is the commit of an earlier rollout's verdict.
export function rolloutTab(name) {
  const ended = viewState().get("ended");
  const details = (commit) => get(agentPath(name, "commits", commit));

  async function load(status) {
    const rollout = status.rollout || status.held ? await get(agentPath(name, "rollout")).catch(nullIfEnded) : null;
    const { commits } = await get(agentPath(name, "commits"));
    if (rollout?.state === "running") {
      const candidate = commits.find((commit) => commit.side === "candidate")?.commit ?? rollout.candidate;
      return { rollout: { ...rollout, candidate } };
    }
    const verdict = commits.find((commit) => commit.verdict);
    return { rollout, verdict: verdict && !rollout ? await details(verdict.commit) : verdict };
  }

  if (ended) return simple(() => details(ended), (verdict) => endedRollout(name, verdict, "This rollout"));
  return simple(load, ({ rollout, verdict }) => {
    if (!rollout) {
      return [empty("No change is being rolled out."), verdict && endedRollout(name, verdict, "The last rollout")];
    }
    return [
      rollout.state === "held" ? held(name, rollout, verdict) : running(name, rollout),
      section(rollout.state === "held" ? "What is held" : "What the candidate changes", changeView(rollout)),
    ];
  });
}

function endButton(name, rollout, label, verdict) {
  const ending = label.toLowerCase();
  const ask = () => endRollout(name, rollout, ending, verdict && reasons(verdict));
  return can(`POST /api/agents/{name}/rollout/${ending}`) && button(label, ask);
}

function reasons({ body }) {
  const [why, ...scores] = body.split(/\s(?=(?:Free of errors|Errors|Feedback|Judge): )/);
  return h("div.verdict", {}, h("p", {}, why), scores.length > 0 && h("ul", {}, scores.map((it) => h("li", {}, it))));
}

function endedRollout(name, verdict, which) {
  if (!verdict.verdict) return empty("No rollout has ended with that change.");
  const title = verdict.verdict === "finished" ? "What everyone then got" : "What was taken back";
  return [verdictSection(name, verdict, which), section(title, changeView(verdict))];
}

function verdictSection(name, commit, which) {
  return section(`${which} was ${commit.verdict}`,
    h("div.card", {},
      h("div.muted", {},
        commitLink(name, commit.commit),
        " at ", when(commit.time),
        commit.by === "person" && commit.requested_by ? `, by ${commit.requested_by}` : ", on the evidence"),
      reasons(commit)));
}

function held(name, rollout, verdict) {
  const abort = verdict?.verdict === "aborted" && verdict; // A later rollout may have been finished beside the hold.
  return [
    h("section", {},
      h("div.heading", {}, h("h2", {}, "Aborted, and held back"), endButton(name, rollout, "Finish", abort)),
      h("p.card", {},
        "Nobody gets the edit below. It is still saved, but everyone gets the stable version, ",
        commitLink(name, rollout.stable), ". Each of these stays held until it is edited again: ",
        `${rollout.held.join(", ")}. Other changes go on without them. Finish gives it to everyone all the same.`)),
    verdict && verdictSection(name, verdict, "The last rollout"),
  ];
}

function running(name, rollout) {
  const { settings, progress } = rollout;
  const steps = [...settings.steps.map((step) => `${step}%`), "everyone"].join(", then ");
  const deadline = new Date(Date.parse(rollout.began) + settings.max_hours * 3600_000).toISOString();
  const wanted = progress.wanted_on_candidate.toLocaleString();
  const scored = `${progress.on_candidate.toLocaleString()}; finishing takes ${wanted} or more`;
  return [
    h("section", {},
      h("div.heading", {},
        h("h2", {}, `${rollout.percent}% of conversations get the change`),
        h("div.buttons", {}, endButton(name, rollout, "Finish"), endButton(name, rollout, "Abort"))),
      h("p.muted", {}, "The candidate is the version with the change. All others get the stable version, without it."),
      definitions("facts", {
        Stable: commitLink(name, rollout.stable),
        Candidate: commitLink(name, rollout.candidate),
        Began: when(rollout.began),
        Steps: steps,
        "Held, and on neither side": rollout.held.join(", "),
        "Scored on the candidate": [scored, bar("person", progress.on_candidate / progress.wanted_on_candidate)],
      }),
      h("p.muted", {},
        "No verdict yet. If both are equally good, it takes about ",
        `${count(rollout.conversations_needed, "more conversation")}. `,
        rollout.inconclusive ? "It was due at " : "Without one by ", when(deadline),
        `, ${rollout.inconclusive ? "so " : ""}${WITHOUT_VERDICT[settings.if_inconclusive]}.`)),
    section("Scores", rollout.timeline.length ? scores(rollout) : nothingScored(settings)),
  ];
}

function nothingScored({ score_after: seconds }) {
  const wait = seconds >= 120 ? count(Math.round(seconds / 60), "minute") : count(seconds, "second");
  return empty(`Nothing is scored yet. A conversation is scored ${wait} after its first turn.`);
}

function scores(rollout) {
  const cards = Object.keys(rollout.metrics).map((metric) => metricCard(rollout, metric));
  return [h("div.metrics", {}, cards), h("p.muted", {}, ABOUT_BANDS)];
}

function metricCard(rollout, metric) {
  const { title, meaning } = METRICS[metric];
  const { finding, tolerance, ...tallies } = rollout.metrics[metric];
  const { safe, worse } = rollout.progress.metrics[metric];
  const points = Number((tolerance * 100).toPrecision(2));
  const safeLabel = `Evidence that it is good enough: at most ${points} points worse`;
  return h("figure.card.metric", {},
    h("figcaption", {},
      h("strong", {}, title), " ", badge(finding, FINDING_TONES[finding]), h("div.muted", {}, meaning)),
    scoreChart(rollout.timeline, metric, title),
    h("div.sides", {}, SIDES.map((side) => sideScore(side, tallies[side]))),
    safe !== null && h("label.evidence", {}, safeLabel, bar("good", safe)),
    h("label.evidence", {}, "Evidence that it is worse; a full bar aborts", bar("bad", worse)));
}

function sideScore(side, tally) {
  const remark = tally.count ? `likely ${interval(tally)}, from ${tally.count.toLocaleString()}` : "nothing scored";
  return h("div", {},
    legendKey(side, side),
    h("div.figure", {}, tally.count ? percent(tally.mean) : "–"),
    h("div.muted", {}, remark));
}

const bar = (tone, share) => h(`progress.${tone}`, { max: 1, value: Math.min(share, 1) });
