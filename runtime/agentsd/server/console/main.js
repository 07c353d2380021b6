// Shows the view that the address names, and keeps it up to date.
//
// A view is {element, agent?, refresh(), leave?()}. `refresh` loads what it shows, and is called again whenever the
// journal has news of `agent`, or of any agent if it names none. `leave` is called when another view takes its place.

import { addressParts } from "./address.js";
import { agentPage } from "./agent/agent.js";
import { PASS_KEY, signedIn } from "./api.js";
import { conversationPage } from "./conversation/conversation.js";
import { draftPage } from "./editing/draft_page.js";
import { filePage } from "./editing/file_page.js";
import { h, link } from "./parts/dom.js";
import { forgetWhoWasSignedIn, learnWhoIsSignedIn, me } from "./session.js";
import { clearHeader, refreshWaitingCount, showPlace, showViewProblem } from "./shell/header.js";
import { followJournal, oneAtATime } from "./shell/live.js";
import { startRecordingScroll, stopRecordingScroll } from "./shell/scroll_memory.js";
import { isSignInLink, signInByLink, signInForm } from "./shell/sign_in.js";
import { commitPage } from "./views/commit.js";
import { fleet } from "./views/fleet.js";
import { usersPage } from "./views/user.js";
import { waitingPage } from "./views/waiting.js";

const STALE_MILLISECONDS = 5000; // Some of what is shown changes without news, such as a budget at midnight.
const CHANGES_WHAT_WAITS = /^(propos|call_|handed_|taken_over|erased|deleted)/; // kinds of event

const main = document.getElementById("view");
let current = null;
let navigations = 0;

function viewAt([section, name, part, id]) {
  if (section === "waiting") return waitingPage();
  if (section === "users") return usersPage(name || undefined);
  if (!name) return fleet();
  if (id && part === "commits") return commitPage(name, id);
  if (id && part === "files") return filePage(name, id);
  if (part === "draft") return draftPage(name);
  if (id) return conversationPage(name, id);
  return agentPage(name, part);
}

async function navigate() {
  const navigation = ++navigations;
  const earlierScroll = stopRecordingScroll();
  current?.view.leave?.();
  current = null;
  document.querySelector("dialog")?.close();

  const linkProblem = isSignInLink() ? await signInAnew() : "";
  if (signedIn() && !me.role) await learnWhoIsSignedIn().catch(() => {}); // `onNews` tries again.
  if (navigation !== navigations) return;
  if (!signedIn()) return showSignIn(linkProblem);

  const parts = addressParts();
  showPlace(parts);
  current = keptUpToDate(viewAt(parts));
  refreshCount();
  main.setAttribute("aria-busy", "true");
  await current.refresh();
  if (navigation === navigations) present(current, parts, earlierScroll);
}

function signInAnew() {
  forgetWhoWasSignedIn();
  return signInByLink();
}

function showSignIn(problem) {
  forgetWhoWasSignedIn();
  clearHeader();
  main.removeAttribute("aria-busy");
  main.replaceChildren(signInForm(problem, navigate));
  main.querySelector("input").focus();
}

function present({ view, failure }, [, , part, id], earlierScroll) {
  const cameByTab = Boolean(document.activeElement?.closest(".tabs"));
  main.removeAttribute("aria-busy");
  main.replaceChildren(failure, view.element);
  const focused = main.querySelector(cameByTab ? "[aria-current]" : "[autofocus]") ?? main;
  focused.focus({ preventScroll: true });
  if (earlierScroll !== undefined) scrollTo(0, earlierScroll);
  else if (part === "conversations" && id) scrollTo(0, document.body.scrollHeight);
  else if (!cameByTab) scrollTo(0, 0);
  startRecordingScroll();
}

// Wraps a view. One that has nothing true to show gives way to its `failure`; any other stays, under a notice.
function keptUpToDate(view) {
  const shown = { view, failure: h("div", { role: "alert" }), refreshed: 0 };
  let hasLoaded = false;
  shown.refresh = oneAtATime(async () => {
    if (shown !== current) return;
    shown.refreshed = Date.now();
    let error = null;
    try {
      await view.refresh();
      hasLoaded = true;
    } catch (thrown) {
      error = thrown;
    }
    if (shown !== current) return;
    const hasFailed = error !== null && (!hasLoaded || error.status === 404);
    view.element.hidden = hasFailed;
    shown.failure.replaceChildren(...(hasFailed ? [failureBox(error)] : []));
    showViewProblem(error && !hasFailed ? error.message : null);
  });
  return shown;
}

const failureBox = (error) => h("div.trouble.bad", {}, h("p", {}, error.message), link("#/", "See all agents"));
const refreshCount = oneAtATime(() => refreshWaitingCount().catch(() => {})); // The view reports a lost daemon.

// `events` are the journal's new entries, or null if anything may have changed.
function onNews(events) {
  dispatchEvent(new CustomEvent("news", { detail: events }));
  if (!current) return;
  if (!me.role) return navigate();
  const { agent } = current.view;
  const concernsAgent = (event) => agent.startsWith(event.agent) || event.kind === "erased";
  const concernsView = !events || !agent || events.some(concernsAgent);
  if (concernsView || Date.now() - current.refreshed > STALE_MILLISECONDS) current.refresh();
  if (!events || events.some((event) => CHANGES_WHAT_WAITS.test(event.kind))) refreshCount();
}

function focusSearchOnSlash(event) {
  const search = main.querySelector("[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, textarea")) return;
  event.preventDefault();
  search.focus();
}

// Another tab has signed in or out, perhaps as someone else.
function followOtherTab(event) {
  if (event.key !== null && event.key !== PASS_KEY) return;
  forgetWhoWasSignedIn();
  navigate();
}

addEventListener("hashchange", navigate);
addEventListener("signed-out", navigate);
addEventListener("storage", followOtherTab);
addEventListener("acted", () => onNews(null));
addEventListener("keydown", focusSearchOnSlash);

// A link replaces the pass, so the old one must not be tried meanwhile. Otherwise a frozen daemon shows at once.
const cameByLink = isSignInLink();
const firstView = navigate();
if (cameByLink) await firstView;
followJournal(onNews);
