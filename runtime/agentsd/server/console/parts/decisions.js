// Proposals and tool calls: what each asks for, the buttons that decide it, and what was decided.

import { get, post } from "../api.js";
import { proposalChatAddress } from "../conversation/chat_address.js";
import { mayTryProposals } from "../conversation/versions.js";
import { can, me } from "../session.js";
import { button, BY, confirm } from "./actions.js";
import { diffView } from "./diff.js";
import { badge, h, href, link, when } from "./dom.js";
import { evidenceView, verdictLine } from "./evidence.js";
import { reachView } from "./reach.js";
import { source, userLink } from "./parts.js";

const THE_USER = "the user"; // who has decided a confirmation
const STATE_TONES = { approved: "good", rejected: "bad" };
const OUTCOMES = { ok: ["ran", "good"], error: ["failed", "bad"], unknown: ["outcome unknown", "warn"] };
// Characters that show as nothing, or that reorder the text around them.
const INVISIBLE = /[\p{Default_Ignorable_Code_Point}\p{Cf}\u007f-\u009f\u2028\u2029]/gu;

// `open` are those that wait, oldest first. `decided` are the others, newest first, if the query asks for them.
export async function loadRequests(query = {}) {
  const search = new URLSearchParams(query);
  const [proposals, calls] = await Promise.all([get(`api/proposals?${search}`), get(`api/calls?${search}`)]);
  const all = [
    ...proposals.map((each) => ({ ...each, kind: "proposals", isOpen: !each.decided })),
    ...calls.map((each) => ({ ...each, kind: "calls", time: each.created, isOpen: each.waits })),
  ];
  const timeOf = (each) => Date.parse(each.decided ?? each.time);
  all.sort((a, b) => timeOf(a) - timeOf(b));
  return { open: all.filter((each) => each.isOpen), decided: all.filter((each) => !each.isOpen).reverse() };
}

const isCall = (request) => request.kind === "calls";
const isDraft = (request) => request.action === "draft"; // a person's proposal
const isMine = (request) => isDraft(request) && request.author === me.name;
const titleOf = (request) => (isCall(request) ? `Tool call: ${request.tool}` : `Proposal: ${request.summary}`);
const escaped = (text) => text.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const argumentsView = (json) =>
  h("pre.arguments", { dir: "ltr" }, json.replace(INVISIBLE, (character) => escaped(character).join("")));

const content = (request) => (isCall(request) ? argumentsView(request.arguments_text) : diffView(request.diff));

function origin(request) {
  const proposer = isDraft(request) ? request.author : request.action === "improve" && "improve";
  return h("div.muted", {},
    link(href("agents", request.agent), request.agent),
    proposer ? [", proposed by ", h("bdi", {}, proposer), " at "] : " asked at ", when(request.time),
    request.user && [", for ", userLink(request.user)],
    source(request.agent, request),
    isCall(request) && request.isOpen && [". It expires at ", when(request.expires)]);
}

// A person's reason for her proposal, and the other agents that it changes.
function grounds(request) {
  const others = request.agents?.filter((each) => each !== request.agent) ?? [];
  return isDraft(request) && [
    request.why && h("p.why", {}, h("span.muted", {}, "Why: "), h("bdi", {}, request.why)),
    others.length > 0 && h("p.note", {}, `Other agents that it changes: ${others.join(", ")}`),
  ];
}

// What whoever is signed in may do to a request. Only an admin approves her own proposal.
function verbsFor(request) {
  const mayDecide = can(isCall(request) ? "POST /api/calls/{call}/approve" : "POST /api/proposals/{proposal}/approve");
  const mayApprove = mayDecide && request.state === "pending" && (!isMine(request) || me.role === "admin");
  const mayWithdraw = isMine(request) && can("POST /api/proposals/{proposal}/reject");
  return [mayApprove && "Approve", mayWithdraw ? "Withdraw" : mayDecide && "Reject"].filter(Boolean);
}

function tryLink(request) {
  const mayTry = !isCall(request) && request.state === "pending" && mayTryProposals();
  const attributes = { href: proposalChatAddress(request.agent, request.id), "data-key": `try ${request.id}` };
  return mayTry && h("a.button", attributes, "Try it");
}

function staleNote(request) {
  return isDraft(request)
    ? "A file has changed since this was proposed. Its author still has the draft, and can propose it again."
    : "The agent has changed since it asked, so this can only be rejected.";
}

export function requestCard(request) {
  const hasLapsed = request.state !== "pending";
  const action = (verb) => button(verb, () => decide(request, verb), `${verb} ${request.id}`);
  const repeatsReason = isDraft(request) && request.evidence?.evals.length > 0;
  const evidence = repeatsReason ? { evals: request.evidence.evals } : request.evidence;
  return h(`div.request.${isCall(request) ? "held-call" : "proposal"}`, {},
    h("div.heading", {},
      h("div", {}, h("strong", {}, titleOf(request)), " ", hasLapsed && badge(request.state, "bad"), origin(request)),
      h("div.buttons", {}, tryLink(request), verbsFor(request).map(action))),
    request.state === "stale" && h("p.note", {}, staleNote(request)),
    grounds(request),
    content(request),
    evidence && evidenceView(evidence, request.id));
}

function decide(request, verb) {
  const isApproval = verb === "Approve";
  const route = `api/${request.kind}/${request.id}/${isApproval ? "approve" : "reject"}`;
  const explain = isCall(request) && isApproval && "It runs once, with exactly these arguments. It can't be undone.";
  confirm({
    title: `${verb}: ${isCall(request) ? `call ${request.tool}` : request.summary}`,
    body: [
      request.user && h("p", {}, "For ", h("bdi", {}, request.user)),
      isApproval && !isCall(request) && reachView(request),
      grounds(request),
      request.evidence?.evals.map(verdictLine),
      content(request),
      h("p.muted", {}, explain),
    ],
    verb,
    reason: verb === "Reject" ? `Why; ${isDraft(request) ? "its author" : "the agent"} is told` : undefined,
    async act(reason) {
      const outcome = await post(route, { by: BY, reason });
      if (verb === "Withdraw") return { message: "Withdrawn. Its draft is kept" };
      return isDraft(request) && isApproval && !outcome.branch ? { ...outcome, message: "Approved" } : outcome;
    },
  });
}

// An approved call is good news only once it has run.
export function callBadges({ state, outcome }) {
  if (state !== "approved") return badge(state, STATE_TONES[state]);
  return [badge(state), " ", badge(...(OUTCOMES[outcome] ?? ["has not run", "warn"]))];
}

// A proposal's state. One that its own author has rejected is "withdrawn".
export const stateOf = ({ state, by, author }) => (state === "rejected" && by === author ? "withdrawn" : state);

export function whoDecided({ state, by, decided, reason, author }) {
  const refused = by === author ? "Withdrawn" : "Rejected";
  const [yes, no] = by === THE_USER ? ["Confirmed", "Declined"] : ["Approved", refused];
  return by && h("p", {},
    `${state === "rejected" ? no : yes} by ${by}`,
    decided && [" at ", when(decided)],
    reason && [": ", h("bdi", {}, reason)]);
}

export function decidedEntry(request) {
  const badges = isCall(request) ? callBadges(request) : badge(stateOf(request), STATE_TONES[stateOf(request)]);
  return [
    h("div.subject", {}, h("strong", {}, titleOf(request)), " ", badges),
    origin(request),
    grounds(request),
    whoDecided(request),
    request.blocked && h("p.note", {}, `It has not run: ${request.blocked}`),
    (isCall(request) || request.diff) && h("details", { "data-key": `decided ${request.id}` },
      h("summary", {}, isCall(request) ? "Show the call" : "Show what it asked for"),
      content(request),
      request.result && [h("div.muted", {}, "The tool answered:"), h("pre.arguments", {}, request.result)]),
  ];
}
