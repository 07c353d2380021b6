// Sends a draft to the daemon. A check may take minutes, so a request goes on while she looks at another view.

import { agentPath, request } from "../api.js";

const states = new Map(); // by draft and route

// `route` is below the agent's own. `state()` is {isRunning, problem}, and "draft-answered" tells when it has changed.
export function draftRequest(draft, route) {
  const key = `${draft.key} ${route}`;
  const state = () => states.get(key) ?? { isRunning: false, problem: null };

  function setState(isRunning, problem) {
    states.set(key, { isRunning, problem });
    dispatchEvent(new Event("draft-answered"));
  }

  // Posts `body`, and gives the answer to `keep`.
  async function send(body, keep) {
    if (state().isRunning) return;
    setState(true, null);
    try {
      const options = { method: "POST", body: JSON.stringify(body) };
      await keep(await (await request(`${agentPath(draft.agent)}/${route}`, options)).json());
      setState(false, null);
    } catch (error) {
      setState(false, error.message);
      dispatchEvent(new Event("acted")); // A file may have changed under the draft, which the view then shows.
    }
  }

  return { state, send, forgetProblem: () => state().problem && states.delete(key) };
}
