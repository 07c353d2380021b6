// A real OIDC provider on loopback, with a form of one field. It prints its issuer, and then answers each line of JSON,
// {redirectUris?, accounts?, audience?}, which it takes as its settings from then on.

import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";

const FORM = '<!doctype html><title>Company</title><form><label>Account <input name="account" autofocus></label></form>';
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://localhost:${server.address().port}`; // another site than the console's 127.0.0.1
const settings = { accounts: {}, audience: null };

// The ID token as the provider would have signed it for another client.
function forAudience(idToken, aud) {
  const [header, payload] = idToken.split(".");
  const claims = { ...JSON.parse(Buffer.from(payload, "base64url")), aud };
  const text = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  return `${text}.${sign("sha256", Buffer.from(text), privateKey).toString("base64url")}`;
}

function serve(redirectUris) {
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", client_secret: process.argv[2], redirect_uris: redirectUris }],
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } }, // Its own form loads a font from the internet.
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...settings.accounts[sub] }) }),
  });
  provider.use(async (ctx, next) => {
    if (ctx.path.startsWith("/interaction/")) return interact(provider, ctx);
    await next();
    if (settings.audience && ctx.body?.id_token) ctx.body.id_token = forAudience(ctx.body.id_token, settings.audience);
  });
  server.removeAllListeners("request").on("request", provider.callback());
}

async function interact(provider, ctx) {
  const accountId = ctx.query.account;
  if (!accountId) return Object.assign(ctx, { type: "html", body: FORM });
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const admitted = { login: { accountId }, consent: { grantId: await grant.save() } };
  const result = accountId in settings.accounts ? admitted : { error: "access_denied" };
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
}

console.info = () => {}; // Its notices would mix with the answers.
console.log(issuer);
for await (const line of createInterface({ input: process.stdin })) {
  const given = JSON.parse(line);
  Object.assign(settings, given);
  if (given.redirectUris) serve(given.redirectUris);
  console.log("ready");
}
process.exit();
