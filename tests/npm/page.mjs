// A shop's page without a browser, on the real client of one protocol: `ai-sdk` or `ag-ui`, which is its argument.
// Each line of input is a command as JSON. Each gets one line of output: what the page then shows.
import { createInterface } from "node:readline";

const OPEN_PAGE = { name: "open_page", description: "Opens a page.", parameters: { type: "object" } };
const place = { url: "", token: "", conversation: "chat-1" };
const headers = () => ({ Authorization: `Bearer ${place.token}`, "Content-Type": "application/json" });
const api = (path, options) => fetch(`${place.url}/v1/agents/bot/${path}`, { ...options, headers: headers() });
const stored = async (format) => (await api(`conversations/${place.conversation}?format=${format}`)).json();
const opened = [];
let lastEvent;
let running;

// Both clients end quietly when a stream is cut, so the last event is noted on its way to them.
async function watchedFetch(path, options) {
  const response = await api(path, options);
  const decoder = new TextDecoder();
  let text = "";
  const watch = new TransformStream({
    transform(bytes, next) {
      text += decoder.decode(bytes, { stream: true });
      lastEvent = [...text.matchAll(/^data: \{"type": "([\w-]+)"/gm)].at(-1)?.[1];
      next.enqueue(bytes);
    },
  });
  return new Response(response.body.pipeThrough(watch), response);
}

async function aiSdk() {
  const { Chat } = await import("@ai-sdk/react");
  const ai = await import("ai");
  let chat;
  const open = (messages) => {
    chat = new Chat({
      id: place.conversation,
      messages,
      transport: new ai.DefaultChatTransport({ api: "ai-sdk", fetch: watchedFetch, body: { tools: [OPEN_PAGE] } }),
      sendAutomaticallyWhen: (state) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(state),
      onToolCall({ toolCall }) {
        if (toolCall.toolName !== "open_page") return;
        opened.push(toolCall.input.path);
        chat.addToolOutput({ tool: "open_page", toolCallId: toolCall.toolCallId, output: "it is open" });
      },
    });
  };
  const settled = async () => {
    do await new Promise((done) => setTimeout(done, 30));
    while (chat.status === "submitted" || chat.status === "streaming");
  };
  const parts = () => chat.messages.flatMap((message) => message.parts.map((part) => ({ role: message.role, ...part })));
  const asked = () => parts().filter((part) => part.state === "approval-requested");
  open([]);
  return {
    say: (text) => chat.sendMessage({ text }).then(settled),
    regenerate: () => chat.regenerate().then(settled),
    edit: (text) => chat.sendMessage({ text, messageId: chat.messages.findLast((it) => it.role === "user").id }),
    confirm: (approved) => chat.addToolApprovalResponse({ id: asked().at(-1).approval.id, approved }).then(settled),
    abort: () => chat.stop(),
    async reload() {
      const { messages } = await stored("ai-sdk");
      open(await ai.validateUIMessages({ messages }));
    },
    shown: () => ({
      texts: parts().flatMap((part) => (part.type === "text" ? [[part.role, part.text]] : [])),
      tools: parts()
        .filter(ai.isToolUIPart)
        .map((part) => [ai.getToolName(part), part.input, part.output ?? "", part.state.startsWith("output-")]),
      asked: asked().map((part) => part.input),
      id: chat.lastMessage?.id,
      failed: chat.status === "error",
    }),
  };
}

async function agUi() {
  const { HttpAgent } = await import("@ag-ui/client");
  let agent;
  let failed;
  const open = (initialMessages, interrupts, initialState) => {
    const threadId = place.conversation;
    agent = new HttpAgent({ url: "ag-ui", fetch: watchedFetch, threadId, initialMessages, initialState });
    agent.pendingInterrupts = interrupts;
  };
  const calls = () => agent.messages.flatMap((message) => message.toolCalls ?? []);
  const result = (call) => agent.messages.find((message) => message.toolCallId === call.id);
  async function run(resume) {
    failed = false;
    const onRunErrorEvent = () => void (failed = true);
    await agent.runAgent({ tools: [OPEN_PAGE], resume }, { onRunErrorEvent }).catch(onRunErrorEvent);
    const own = calls().filter((call) => call.function.name === "open_page" && !result(call));
    for (const call of own) {
      opened.push(JSON.parse(call.function.arguments).path);
      agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: call.id, content: "it is open" });
    }
    if (own.length && !agent.pendingInterrupts.length) await run();
  }
  const resume = (fields) => agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...fields }));
  const backTo = (offset) =>
    agent.setMessages(agent.messages.slice(0, agent.messages.findLastIndex((it) => it.role === "user") + offset));
  function say(content) {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return run(agent.pendingInterrupts.length ? resume({ status: "cancelled" }) : undefined);
  }
  open([], []);
  return {
    say,
    regenerate: () => (backTo(1), run()),
    edit: (text) => (backTo(0), say(text)),
    confirm: (approved) => run(resume({ status: "resolved", payload: { approved } })),
    abort: () => agent.abortRun(),
    async reload() {
      const { messages, interrupts, state } = await stored("ag-ui");
      open(messages, interrupts, state);
    },
    shown: () => ({
      texts: agent.messages.flatMap((it) => (it.role !== "tool" && it.content ? [[it.role, it.content]] : [])),
      tools: calls().map((call) => {
        const { name, arguments: given } = call.function;
        return [name, JSON.parse(given || "{}"), result(call)?.content ?? "", Boolean(result(call))];
      }),
      asked: agent.pendingInterrupts.map((interrupt) => interrupt.metadata.arguments),
      id: agent.messages.at(-1)?.id,
      failed,
    }),
  };
}

const page = await { "ai-sdk": aiSdk, "ag-ui": agUi }[process.argv[2]]();
const commands = {
  ...page,
  move: (where) => Object.assign(place, where),
  begin: (text) => void (running = page.say(text)),
  finish: () => running,
  look() {},
  async stop() {
    await page.abort();
    await api("stop", { method: "POST", body: JSON.stringify({ conversation: place.conversation }) });
    await running;
  },
};
for await (const line of createInterface({ input: process.stdin })) {
  const [command, argument] = JSON.parse(line);
  await commands[command](argument);
  console.log(JSON.stringify({ ...page.shown(), opened, last_event: lastEvent }));
}
