// Signing in: with a company's account, with a token, or with the link that `agentsd console` prints.

import { PASS_KEY, get, keepPass, post, signIn } from "../api.js";
import { h } from "../parts/dom.js";

const LINK_PREFIX = "#code=";
const ATTEMPT_KEY = "agentsd-sign-in-attempt"; // in this tab, while it is away at the provider
const PLACE_KEY = "agentsd-sign-in-place"; // in this tab: the view to come back to
// The provider's own session outlasts ours. Unless it asks again, the next person here is let in as the last one.
const ASK_AGAIN_KEY = "agentsd-sign-in-ask-again";
const REFUSALS = {
  401: "The daemon does not know that token. It may have been revoked.",
  403: "That token is not for the console, which takes the roles viewer, editor, approver and admin.",
};

let whySignedOut = "";

const sentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");
const consoleUrl = () => location.origin + location.pathname.replace(/\/+$/, "/");
const isBackFromProvider = () => new URLSearchParams(location.search).has("state");

// True if the address has a code to sign in with, from `agentsd console` or from the company's provider.
export const isSignInLink = () => location.hash.startsWith(LINK_PREFIX) || isBackFromProvider();

// Signs in with the code in the address, and puts the earlier view there. Returns what went wrong, if anything.
export function signInByLink() {
  const answer = isBackFromProvider() && new URLSearchParams(location.search);
  const code = location.hash.slice(LINK_PREFIX.length);
  history.replaceState(null, "", location.pathname + (take(PLACE_KEY) ?? ""));
  whySignedOut = "";
  return answer ? finishWithCompany(answer) : signInWithCode(code);
}

function take(key) {
  const value = sessionStorage.getItem(key);
  sessionStorage.removeItem(key);
  return value;
}

async function signInWithCode(code) {
  try {
    await signIn(code);
    return "";
  } catch (error) {
    return error.status === 401 ? "That link has expired." : error.message;
  }
}

async function beginWithCompany() {
  const wish = { console_url: consoleUrl(), ask_again: ASK_AGAIN_KEY in localStorage };
  goToProvider(await post("console/sign_in/begin", wish));
}

function goToProvider({ url, attempt }) {
  sessionStorage.setItem(ATTEMPT_KEY, attempt);
  sessionStorage.setItem(PLACE_KEY, location.hash);
  location.assign(url);
}

async function finishWithCompany(answer) {
  const [state, code, error] = ["state", "code", "error"].map((name) => answer.get(name) ?? "");
  const attempt = take(ATTEMPT_KEY) ?? "";
  try {
    const outcome = await post("console/sign_in/finish", { console_url: consoleUrl(), attempt, state, code, error });
    if (outcome.url) {
      goToProvider(outcome); // It wants her consent too.
      return new Promise(() => {}); // This page is left, so it shows nothing more.
    }
    keepPass(outcome.token);
    localStorage.removeItem(ASK_AGAIN_KEY);
    return "";
  } catch (refusal) {
    localStorage.setItem(ASK_AGAIN_KEY, "yes"); // She may have another account.
    return sentence(refusal.message);
  }
}

export function signInForm(problem, onSignedIn) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const alert = h("p.problem", { role: "alert" }, problem || whySignedOut);
  const tokenButton = h("button.primary", {}, "Sign in");
  const companyButton = h("button.primary", { type: "button", onclick: goToCompany },
    "Sign in with your company account");
  const hint = h("p.muted", {}, "Give your token, or open the link that ", h("code", {}, "agentsd console"), " prints.");

  function goToCompany() {
    beginWithCompany().catch((error) => (alert.textContent = sentence(error.message)));
  }

  function offerCompany() {
    alert.after(companyButton);
    tokenButton.classList.remove("primary");
    hint.firstChild.textContent = "Or give a token, or open the link that ";
    if (!input.value) companyButton.focus();
  }

  async function submit(event) {
    event.preventDefault();
    try {
      await signIn(input.value.trim());
      whySignedOut = "";
      sessionStorage.removeItem(PLACE_KEY);
      onSignedIn();
    } catch (error) {
      alert.textContent = REFUSALS[error.status] ?? error.message;
    }
  }

  get("console/sign_in").then(
    (ways) => ways.company && offerCompany(),
    (error) => (alert.textContent ||= error.message),
  );
  return h("form.sign-in", { onsubmit: submit },
    h("h1", {}, "Sign in"), alert, hint, h("label", {}, "Token", input), tokenButton);
}

// Of several tabs, only the first to be refused learns the reason.
addEventListener("storage", ({ key, newValue }) => {
  if (key === PASS_KEY) whySignedOut = newValue ? "" : "Your session has ended.";
});

addEventListener("signed-out", ({ detail: { reason, wasCompany } }) => {
  whySignedOut = reason ? `${sentence(reason)} What you were writing is kept for you.` : "";
  if (reason) sessionStorage.setItem(PLACE_KEY, location.hash);
  else if (wasCompany) localStorage.setItem(ASK_AGAIN_KEY, "yes");
});
