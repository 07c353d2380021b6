// Signing in, with a token or with the link that `agentsd console` prints.

import { signIn } from "../api.js";
import { h } from "../parts/dom.js";

const LINK_PREFIX = "#code=";
const REFUSALS = {
  401: "The daemon does not know that token. It may have been revoked.",
  403: "That token is not for the console, which takes the roles viewer, editor, approver and admin.",
};

export const isSignInLink = () => location.hash.startsWith(LINK_PREFIX);

// Signs in with the code in the address, and takes it out of there. Returns what went wrong, if anything.
export async function signInByLink() {
  const code = location.hash.slice(LINK_PREFIX.length);
  history.replaceState(null, "", location.pathname);
  try {
    await signIn(code);
    return "";
  } catch (error) {
    return error.status === 401 ? "That link has expired." : error.message;
  }
}

export function signInForm(problem, onSignedIn) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const alert = h("p.problem", { role: "alert" }, problem);

  async function submit(event) {
    event.preventDefault();
    try {
      await signIn(input.value.trim());
      onSignedIn();
    } catch (error) {
      alert.textContent = REFUSALS[error.status] ?? error.message;
    }
  }

  return h("form.sign-in", { onsubmit: submit },
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "Give your token, or open the link that ", h("code", {}, "agentsd console"), " prints."),
    h("label", {}, "Token", input),
    alert,
    h("button.primary", {}, "Sign in"));
}
