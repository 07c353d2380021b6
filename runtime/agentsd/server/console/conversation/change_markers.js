// Names the changes of configuration that lie between two messages.

import { agentPath, get } from "../api.js";
import { commitLink, h } from "../parts/dom.js";

const LOG_LENGTHS = [50, 1000]; // The longer is read only if the shorter does not reach back far enough.

export class ChangesBetween {
  #agent;
  #known = new Map();

  constructor(agent) {
    this.#agent = agent;
  }

  // The commits after `from` up to `to`, oldest first. Until `learn` has found them, only the id of `to` is known.
  get(from, to) {
    return this.#known.get(`${from} ${to}`) ?? [{ commit: to }];
  }

  // Looks up the steps between neighbours in a list of commits.
  async learn(commits) {
    const logs = new Map();
    const readLog = (limit) => {
      if (!logs.has(limit)) logs.set(limit, get(`${agentPath(this.#agent, "log")}?limit=${limit}`));
      return logs.get(limit);
    };
    for (const [index, to] of commits.entries()) {
      const from = commits[index - 1];
      if (!from || from === to || this.#known.has(`${from} ${to}`)) continue;
      this.#known.set(`${from} ${to}`, await this.#find(from, to, readLog).catch(unlessGone));
    }
  }

  async #find(from, to, readLog) {
    let log;
    for (const limit of LOG_LENGTHS) {
      log = await readLog(limit);
      if (log.length < limit || log.some((entry) => entry.commit === from)) break;
    }
    const changes = log.slice(await this.#placeIn(log, to), await this.#placeIn(log, from));
    // In a rollout, a conversation can also go back to an older commit.
    return changes.length ? changes.reverse() : [await this.#commit(to)];
  }

  // A commit that changed none of the agent's files can serve without being in its log. It is placed by its time.
  async #placeIn(log, commit) {
    const listed = log.findIndex((entry) => entry.commit === commit);
    if (listed >= 0) return listed;
    const time = new Date((await this.#commit(commit)).time);
    return log.filter((entry) => new Date(entry.time) > time).length;
  }

  #commit(id) {
    return get(agentPath(this.#agent, "commits", id));
  }
}

// The agent or the commit may be gone, and the conversation can be read all the same.
function unlessGone(error) {
  if (error.status === 0) throw error;
  return null;
}

export function drawChanges(agent, changes) {
  const title = changes.length === 1 ? "Configuration changed" : `Configuration changed ${changes.length} times`;
  const lines = changes.map(({ commit, subject, author, by }) => {
    const what = subject && ` ${subject.replace(`${agent}: `, "")}, by ${author}`;
    return h(`li.${by ?? ""}`, {}, commitLink(agent, commit), what);
  });
  return h("div", {}, h("strong", {}, title), h("ul", {}, lines));
}
