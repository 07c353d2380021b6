// The nodes of a cluster.

import { badge, h, section, short, when } from "../parts/dom.js";
import { tableHead, tableRow } from "../parts/parts.js";

const COLUMNS = ["Node", "Commit", "Agents", "Started", "Last seen"];
const SILENT_SECONDS = 3;

export const nodesSection = (nodes) => section("Nodes", h("table.fleet", {}, tableHead(COLUMNS), nodes.map(nodeRow)));

function nodeRow(node) {
  const commits = Object.values(node.agents);
  const serve = `${commits.filter(Boolean).length} of ${commits.length} serve`;
  const cells = [h("code", {}, short(node.commit)), serve, when(node.started), lastSeen(node)];
  return h("tbody", {}, tableRow(COLUMNS, node.node, cells));
}

function lastSeen(node) {
  if (node.this) return "this node";
  if (node.last_seen_age <= SILENT_SECONDS) return "just now";
  return badge(`silent for ${Math.round(node.last_seen_age)} s`, "bad");
}
