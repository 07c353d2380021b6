// All that waits for a person, proposals and tool calls alike, and what was decided lately.

import { button } from "../parts/actions.js";
import { decidedEntry, loadRequests, requestCard } from "../parts/decisions.js";
import { count, empty, fill, h, section } from "../parts/dom.js";
import { listEnd, listOf } from "../parts/parts.js";
import { can } from "../session.js";

const OPEN_PAGE = 50;
const DECIDED_PAGE = 10;

export function waitingPage() {
  const summary = h("p.muted");
  const open = growingList(OPEN_PAGE, "that wait", (page) =>
    page.length ? page.map(requestCard) : empty("Nothing waits for a person."));
  const decided = growingList(DECIDED_PAGE, "recent decisions", (page) =>
    listOf(page.map(decidedEntry), "Nothing has been decided yet."));
  return {
    element: h("div", {},
      h("h1", {}, "Waiting for a person"), summary, open.element, section("Recently decided", decided.element)),
    async refresh() {
      const requests = await loadRequests({ decided: true });
      summary.textContent = summaryOf(requests.open);
      open.show(requests.open);
      decided.show(requests.decided);
    },
  };
}

function summaryOf(requests) {
  if (!requests.length) return "Changes that agents propose, and tool calls that need approval, appear here.";
  const calls = requests.filter((each) => each.kind === "calls").length;
  const rights = can("POST /api/calls/{call}/approve") ? "" : " Your role can read them, but not decide them.";
  return `${count(calls, "tool call")} and ${count(requests.length - calls, "proposal")}, the oldest first.${rights}`;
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
