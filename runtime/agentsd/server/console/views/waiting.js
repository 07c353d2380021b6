// All that waits for a person: conversations, tool calls and proposals. And what was decided lately.

import { get } from "../api.js";
import { button } from "../parts/actions.js";
import { decidedEntry, loadRequests, requestCard } from "../parts/decisions.js";
import { count, empty, fill, h, section } from "../parts/dom.js";
import { handoffCard, isUntaken } from "../parts/handoffs.js";
import { listEnd, listOf } from "../parts/parts.js";
import { can } from "../session.js";

const OPEN_PAGE = 50;
const DECIDED_PAGE = 10;

export function waitingPage() {
  const summary = h("p.muted");
  const open = growingList(OPEN_PAGE, "that wait", (page) =>
    page.length ? page.map(card) : empty("Nothing waits for a person."));
  const taken = growingList(OPEN_PAGE, "that are taken", (page) => page.map(handoffCard));
  const takenSection = section("Conversations that a person has", taken.element);
  const decided = growingList(DECIDED_PAGE, "recent decisions", (page) =>
    listOf(page.map(decidedEntry), "Nothing has been decided yet."));
  return {
    element: h("div", {},
      h("h1", {}, "Waiting for a person"), summary, open.element, takenSection,
      section("Recently decided", decided.element)),
    async refresh() {
      const [requests, handoffs] = await Promise.all([loadRequests({ decided: true }), get("api/handoffs")]);
      const untaken = handoffs.filter(isUntaken);
      summary.textContent = summaryOf(untaken, requests.open);
      open.show([...untaken, ...requests.open]);
      taken.show(handoffs.filter((each) => !isUntaken(each)));
      takenSection.hidden = untaken.length === handoffs.length;
      decided.show(requests.decided);
    },
  };
}

const card = (item) => (item.kind ? requestCard(item) : handoffCard(item));

function summaryOf(handoffs, requests) {
  if (!handoffs.length && !requests.length) {
    return "Conversations that need a person, tool calls that need approval, and proposals appear here.";
  }
  const conversations = handoffs.length ? `${count(handoffs.length, "conversation")}, ` : "";
  const calls = requests.filter((each) => each.kind === "calls").length;
  const rights = can("POST /api/calls/{call}/approve") ? "" : " Your role can read them, but not decide them.";
  const others = `${count(calls, "tool call")} and ${count(requests.length - calls, "proposal")}`;
  return `${conversations}${others}, the oldest first.${rights}`;
}

function growingList(pageSize, what, build) {
  const element = h("div");
  let shown = pageSize;

  function show(items) {
    const page = items.slice(0, shown);
    const more = () => {
      shown += pageSize;
      show(items);
    };
    fill(element, [page, items], () => [
      build(page),
      items.length > 0 && listEnd(page.length, items.length, what, button("Show more", more, what)),
    ]);
  }

  return { element, show };
}
