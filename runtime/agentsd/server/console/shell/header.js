// What is above every view: the sections, who is signed in, and whether what is shown is up to date.

import { get, signOut } from "../api.js";
import { badge, fill, h, href, link } from "../parts/dom.js";
import { isUntaken } from "../parts/handoffs.js";
import { can, me } from "../session.js";

const element = (id) => document.getElementById(id);
const SECTION_TITLES = { waiting: "Waiting", users: "Users" };
const shown = { section: null, waiting: 0, connectionProblem: null, viewProblem: null };

// Shows where the address points: a section, and in it an agent or a user.
export function showPlace([section, name]) {
  shown.section = Object.hasOwn(SECTION_TITLES, section) ? section : "agents";
  const title = SECTION_TITLES[shown.section] ?? "Agents";
  const trail = name ? [link(href(shown.section), title), " / ", link(href(shown.section, name), name)] : [];
  element("trail").replaceChildren(...trail);
  document.title = `${name || title} · agentsd`;
  drawSections();
  drawWho();
}

export function clearHeader() {
  Object.assign(shown, { section: null, waiting: 0, connectionProblem: null, viewProblem: null });
  for (const id of ["sections", "who", "link", "notice"]) fill(element(id), null, () => []);
  element("trail").replaceChildren();
  document.title = "agentsd";
}

export async function refreshWaitingCount() {
  const [proposals, calls, handoffs] = await Promise.all([get("api/proposals"), get("api/calls"), get("api/handoffs")]);
  shown.waiting = proposals.length + calls.length + handoffs.filter(isUntaken).length;
  if (shown.section) drawSections();
}

// `state` is "live", "connecting", or "lost" with the error that says why.
export function showConnection(state, error) {
  const [tone, text] = { live: ["good", "live"], connecting: ["warn", "connecting"], lost: ["bad", "offline"] }[state];
  fill(element("link"), state, () => [h(`i.${tone}`), text]);
  if (state === "connecting") return;
  shown.connectionProblem = error?.message ?? null;
  drawNotice();
}

// Says why the view could not be brought up to date, or with null that it was.
export function showViewProblem(message) {
  shown.viewProblem = message;
  drawNotice();
}

function drawNotice() {
  const problem = shown.connectionProblem ?? shown.viewProblem;
  fill(element("notice"), problem, () =>
    problem && [h("strong", {}, problem), " What is shown may be out of date. The console keeps trying."]);
}

function drawSections() {
  const tab = (section, to, ...content) =>
    h("a", { href: to, "data-key": to, "aria-current": section === shown.section && "page" }, content);
  fill(element("sections"), [shown.section, shown.waiting, me], () => [
    tab("agents", "#/", "Agents"),
    tab("waiting", href("waiting"), "Waiting", shown.waiting > 0 && badge(shown.waiting.toLocaleString(), "warn")),
    can("GET /api/users") && tab("users", href("users"), "Users"),
  ]);
}

function drawWho() {
  const scope = me.agents ? `For ${me.agents.join(", ")} only` : "For all agents";
  const role = me.agents ? `${me.role} of some agents` : me.roles.join(" and ");
  fill(element("who"), me, () => [
    me.role && h("span.muted", { title: scope }, me.name ? `${me.name} (${role})` : "operator"),
    h("button.quiet", { type: "button", onclick: signOut }, "Sign out"),
  ]);
}
