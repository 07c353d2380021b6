// Makes a case of a reply that was rated badly.

import { agentPath, get, post } from "../api.js";
import { button, confirm } from "../parts/actions.js";
import { h, toast } from "../parts/dom.js";
import { can } from "../session.js";

const TITLE = "Make a case of this";

export function caseButton(agent, conversation, turn) {
  if (agent.includes(".") || !can("POST /api/agents/{name}/evals/{eval_name}/cases")) return null;
  return h("div.new-case", {}, button(TITLE, () => ask(agent, conversation, turn), `case ${turn}`));
}

async function ask(agent, conversation, turn) {
  let evals;
  try {
    evals = await get(agentPath(agent, "evals"));
  } catch (error) {
    return toast(error.message);
  }
  if (!evals.length) return confirm({ title: TITLE, body: h("p", {}, `Add evals to the file of ${agent} first.`) });
  const choice = h("select", {}, evals.map((each) => h("option", {}, each.name)));

  async function act(wanted) {
    const { name, is_table: isTable } = evals[choice.selectedIndex];
    if (isTable && !wanted.trim()) throw new Error("A table needs the answer that is expected.");
    const expect = isTable ? { equals: wanted } : { judge: wanted.trim() && `The last reply agrees with: ${wanted}` };
    const added = await post(agentPath(agent, "evals", name, "cases"), { conversation, turn, ...expect });
    if (added.saved) return { message: `Added to ${added.file}` };
    const advice = h("p", {}, `The files come from a remote. Add this to ${added.file} there:`);
    const body = [advice, h("pre.arguments", {}, added.text)];
    setTimeout(() => confirm({ title: TITLE, body })); // once this dialog has closed
    return { message: "The case is not saved yet" };
  }

  const body = [h("p.muted", {}, "What was said then goes into git."), h("label", {}, "Eval ", choice)];
  confirm({ title: TITLE, body, verb: "Add", reason: "What it should have answered", act });
}
