// One agent's page: its heading, and the tab that is chosen.

import { agentPath, get } from "../api.js";
import { filesTab } from "../editing/files_tab.js";
import { fill, h, href } from "../parts/dom.js";
import { withFailures } from "../parts/troubles.js";
import { conversationsTab } from "../views/conversation_list.js";
import { memoriesTab } from "../views/memories.js";
import { agentHeading } from "./agent_heading.js";
import { configTab } from "./config_tab.js";
import { historyTab } from "./history_tab.js";
import { rolloutTab } from "./rollout_tab.js";
import { toolsTab } from "./tools_tab.js";

// A tab is {element, refresh(status), leave?()}.
const TABS = {
  history: { title: "History", open: historyTab },
  rollout: { title: "Rollout", open: rolloutTab },
  conversations: { title: "Conversations", open: conversationsTab },
  files: { title: "Pages and prompts", open: filesTab },
  memory: { title: "Memory", open: memoriesTab },
  config: { title: "Configuration", open: configTab },
  tools: { title: "Capabilities", open: toolsTab },
};

export function agentPage(name, wanted) {
  const chosen = Object.hasOwn(TABS, wanted) ? wanted : "history";
  const tab = TABS[chosen].open(name);
  const heading = h("div");
  const tabs = h("nav.tabs", { "aria-label": "Parts" });

  function tabLinks(hasRollout) {
    const keys = Object.keys(TABS).filter((key) => key !== "rollout" || hasRollout || key === chosen);
    const attributes = (key) => ({ href: href("agents", name, key), "aria-current": key === chosen && "page" });
    return keys.map((key) => h("a", attributes(key), TABS[key].title));
  }

  return {
    element: h("div", {}, heading, tabs, tab.element),
    agent: name,
    async refresh() {
      const [status] = await withFailures([await get(agentPath(name))]);
      fill(heading, status, agentHeading);
      fill(tabs, Boolean(status.rollout || status.held), tabLinks);
      await tab.refresh(status);
    },
    leave: () => tab.leave?.(),
  };
}
