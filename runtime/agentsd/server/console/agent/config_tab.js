// The configuration that customers get, for each side of a rollout, with the file and line that each value comes from.

import { agentPath, get } from "../api.js";
import { badge, commitLink, empty, h, section, when } from "../parts/dom.js";
import { callout, simple } from "../parts/parts.js";

const SIDE_TITLES = { stable: "Stable side", candidate: "Candidate" };

export function configTab(name) {
  async function load({ commit, overlay_commits: origins, warnings, rollout, held, pinned }) {
    const commits = { stable: (rollout ?? held)?.stable ?? commit, ...(rollout && { candidate: rollout.candidate }) };
    const read = async ([side, at]) => ({ side, at, fields: await get(`${agentPath(name, "fields")}?side=${side}`) });
    const sides = commit ? await Promise.all(Object.entries(commits).map((each) => read(each).catch(nullIfEnded))) : [];
    return { origins, warnings, pinned, sides: sides.filter(Boolean), percent: rollout?.percent, held: held?.values };
  }

  return simple(load, ({ origins, warnings, pinned, sides, percent, held }) => {
    if (!sides.length) return empty("No revision serves, so there is no configuration.");
    const shares = { stable: sides.length > 1 ? `${100 - percent}% of conversations get` : "everyone gets" };
    shares.candidate = `${percent}% of conversations get`;
    const view = ({ side, at, fields }) => [
      h("p.muted", {},
        `What ${shares[side]}, at `, commitLink(name, at), ". Keys that are left at their defaults are not shown."),
      h("dl.config", {}, fields.map((each) => fieldRow(name, each, origins[each.field]))),
    ];
    return [
      held && callout("warn", "Held since an abort", `: ${held.join(", ")}. The files differ there from what follows.`),
      pinned && callout("warn", "Pinned by a rollback", " to ", commitLink(name, pinned),
        ". It reads files as they were then, so today's files may say something else."),
      warnings.map((each) => h("p.note", {}, `Warning in ${place(each)}: ${each.message}`)),
      sides.length > 1 || held ? sides.map((each) => section(SIDE_TITLES[each.side], view(each))) : view(sides[0]),
    ];
  });
}

// A rollout may end between two requests.
export function nullIfEnded(error) {
  if (error.status !== 404) throw error;
  return null;
}

const place = ({ file, line }) => (line ? `${file}, line ${line}` : file);

// Where a value comes from: its file, and for an entry of the agent's own the commit that made it.
export const provenance = (name, field, origin) =>
  h("div.provenance", {},
    `From ${place(field)}`,
    field.commit && [" at ", commitLink(name, field.commit)],
    origin && !field.commit && [" · ", commitLink(name, origin.commit), ", ", when(origin.time)]);

function fieldRow(name, field, origin) {
  return h(`div.${field.source}`, {},
    h("dt", {},
      field.field,
      field.source === "overlay" && badge("the agent's own", "agent"),
      provenance(name, field, origin)),
    h("dd", {}, h("pre", {}, field.text)));
}
