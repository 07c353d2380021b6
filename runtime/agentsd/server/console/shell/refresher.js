// Runs a slow piece of work on demand, but never twice at once.

const REST_MILLISECONDS = 100;

// Returns a function that starts the work. Calls that come while it runs are answered by one more run.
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
