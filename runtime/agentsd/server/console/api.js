// The daemon's API. The pass travels in a header, never in a cookie, so no other site can make the browser use it.

export const PASS_KEY = "agentsd-pass";
const COMPANY_PASS_PREFIX = "ags_";
const READ_SECONDS = 20;
const WRITE_SECONDS = 120; // An approval may run checks or a tool.
const NO_ANSWER = "The daemon does not answer.";

// `status` is the HTTP status, or 0 if there was no answer.
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const signedIn = () => Boolean(localStorage.getItem(PASS_KEY));

export const keepPass = (pass) => localStorage.setItem(PASS_KEY, pass);

export function signOut() {
  request("api/sign_out", { method: "POST", keepalive: true }).catch(() => {}); // The browser forgets it anyway.
  dropPass(null);
}

// `reason` is why the daemon no longer takes the pass, or null if the person has signed out herself.
function dropPass(reason) {
  const wasCompany = localStorage.getItem(PASS_KEY)?.startsWith(COMPANY_PASS_PREFIX);
  localStorage.removeItem(PASS_KEY);
  dispatchEvent(new CustomEvent("signed-out", { detail: { reason, wasCompany } }));
}

export async function signIn(secret) {
  const headers = { Authorization: `Bearer ${utf8(secret)}` };
  const { body } = await exchange("api/session", { method: "POST", headers }, READ_SECONDS);
  keepPass(body.token);
}

export const utf8 = (text) => String.fromCharCode(...new TextEncoder().encode(text));
export const agentPath = (name, ...rest) => ["api/agents", ...[name, ...rest].map(encodeURIComponent)].join("/");

export const get = async (path, seconds = READ_SECONDS) => (await exchange(path, {}, seconds)).body;
export const post = (path, body) => write(path, { method: "POST", body: JSON.stringify(body) });
export const remove = (path) => write(path, { method: "DELETE" });

// A page of a list, and how many items the whole list has.
export async function getPage(path) {
  const { body, headers } = await exchange(path, {}, READ_SECONDS);
  return { items: body, total: Number(headers.get("X-Total-Count") ?? body.length) };
}

async function write(path, options) {
  try {
    return (await exchange(path, options, WRITE_SECONDS)).body;
  } catch (error) {
    if (error.status !== 0) throw error;
    throw new ApiError(`${NO_ANSWER} It may have done this all the same, so look before you try again.`, 0);
  }
}

async function exchange(path, options, seconds) {
  const response = await request(path, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
  const body = await response.json().catch(noAnswer);
  return { body, headers: response.headers };
}

// Returns the Response of a request that succeeds, however long that takes. Any other throws an ApiError.
export async function request(path, options = {}) {
  const pass = localStorage.getItem(PASS_KEY);
  const headers = { Authorization: `Bearer ${pass}`, ...options.headers };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(noAnswer);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The daemon answered ${response.status}.`;
  const passHasEnded = response.status === 401 && !options.headers?.Authorization;
  if (passHasEnded && pass && pass === localStorage.getItem(PASS_KEY)) dropPass(message);
  throw new ApiError(message, response.status);
}

// The data of server-sent events. Other lines, such as a keep-alive, are skipped.
export async function* dataLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  while (true) {
    const chunk = await reader.read().catch(() => ({ done: true }));
    if (chunk.done) return;
    const lines = (unfinishedLine + chunk.value).split("\n");
    unfinishedLine = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield line.slice("data:".length).trim();
    }
  }
}

function noAnswer() {
  throw new ApiError(NO_ANSWER, 0);
}

// The API's paths for a conversation and a user, whose ids can be any text.

// However they are encoded, a browser takes `.` and `..` out of a path, and a proxy may merge or refuse its slashes.
// So such ids travel in the query.
function pathWithId(collection, id, parameters) {
  const isInQuery = id === "." || id === ".." || /[/\\]/.test(id);
  const query = new URLSearchParams(isInQuery ? { id, ...parameters } : parameters).toString();
  const path = `${collection}/${isInQuery ? "" : encodeURIComponent(id)}`;
  return query ? `${path}?${query}` : path;
}

export const conversationPath = (agent, id, parameters = {}) =>
  pathWithId(agentPath(agent, "conversations"), id, parameters);

export const userPath = (id, parameters = {}) => pathWithId("api/users", id, parameters);
