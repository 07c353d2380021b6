// Follows the daemon's journal, which tells when something has changed and whether the daemon still answers.

import { get, signedIn } from "../api.js";
import { showConnection } from "./header.js";

const WAIT_SECONDS = 3; // for news, in one request
const GRACE_SECONDS = 3; // A daemon whose answer is later than this counts as lost: it may be frozen.
const BATCH = 1000;

const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

// Runs for as long as the page is open. It calls `onNews` with the journal's new entries,
// or with null when anything may have changed.
export async function followJournal(onNews) {
  let lastSeen = null;
  while (true) {
    // A browser has six connections to a host, so tabs that nobody looks at must not hold one each.
    if (!signedIn() || document.hidden) {
      lastSeen = null;
      if (signedIn()) showConnection("connecting");
      await pause(300);
      continue;
    }
    try {
      const events = await eventsAfter(lastSeen);
      if (signedIn()) showConnection("live");
      const knowsWhatChanged = lastSeen !== null && events.length > 0 && events.length < BATCH;
      onNews(knowsWhatChanged ? events : null);
      lastSeen = events.length === BATCH ? null : (events.at(-1)?.id ?? lastSeen ?? 0);
      await pause(300);
    } catch (error) {
      lastSeen = null;
      if (signedIn()) showConnection("lost", error);
      await pause(1000);
    }
  }
}

function eventsAfter(id) {
  const query = id === null ? "limit=1" : `after=${id}&limit=${BATCH}&wait=${WAIT_SECONDS}`;
  return get(`api/events?${query}`, WAIT_SECONDS + GRACE_SECONDS);
}

const REST_MILLISECONDS = 100;

// Returns a function that starts a slow piece of work, but never twice at once.
// Calls that come while it runs are answered by one more run.
export function oneAtATime(work) {
  let isRunning = false;
  let isWantedAgain = false;
  return async function run() {
    isWantedAgain = isRunning;
    if (isRunning) return;
    isRunning = true;
    try {
      await work();
    } finally {
      isRunning = false;
      if (isWantedAgain) setTimeout(run, REST_MILLISECONDS);
    }
  };
}
