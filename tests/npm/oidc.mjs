// A real OIDC provider on loopback, with a form of one field. It prints its issuer, and then answers each line of JSON,
// which it takes as its settings from then on, with the tokens that it has given so far.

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
const settings = {
  accounts: {},
  audience: null,
  refreshTokens: "always", // as most providers do; or "with consent", as the standard has it; or "never"
  groupsInIdToken: false, // and then not in userinfo
  down: [], // the paths that answer 503
};
const tokens = { access_token: [], refresh_token: [], id_token: [] };

// The ID token as the provider would have signed it for another client.
function forAudience(idToken, aud) {
  const [header, payload] = idToken.split(".");
  const claims = { ...JSON.parse(Buffer.from(payload, "base64url")), aud };
  const text = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  return `${text}.${sign("sha256", Buffer.from(text), privateKey).toString("base64url")}`;
}

function findAccount(_, sub) {
  const claims = (use) => {
    const { groups, ...rest } = settings.accounts[sub];
    return { sub, ...rest, ...(settings.groupsInIdToken === (use === "id_token") && groups.length ? { groups } : {}) };
  };
  return sub in settings.accounts ? { accountId: sub, claims } : undefined;
}

function issueRefreshToken(_, __, code) {
  if (settings.refreshTokens === "with consent") return code.scopes.has("offline_access");
  return settings.refreshTokens === "always";
}

function serve(redirectUris) {
  const grant_types = ["authorization_code", "refresh_token"];
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", client_secret: process.argv[2], redirect_uris: redirectUris, grant_types }],
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } }, // Its own form loads a font from the internet.
    conformIdTokenClaims: false, // `findAccount` says what goes where.
    rotateRefreshToken: true, // A second use of one ends the whole grant.
    findAccount,
    issueRefreshToken,
  });
  provider.use(async (ctx, next) => {
    if (ctx.path.startsWith("/interaction/")) return interact(provider, ctx);
    if (settings.down.includes(ctx.path)) return (ctx.status = 503);
    await next();
    for (const kind in tokens) if (ctx.body?.[kind]) tokens[kind].push(ctx.body[kind]);
    if (settings.audience && ctx.body?.id_token) ctx.body.id_token = forAudience(ctx.body.id_token, settings.audience);
  });
  server.removeAllListeners("request").on("request", provider.callback());
}

async function interact(provider, ctx) {
  const { params, session } = await provider.interactionDetails(ctx.req, ctx.res);
  const accountId = ctx.query.account ?? (params.prompt === "consent" && session?.accountId);
  if (!accountId) return Object.assign(ctx, { type: "html", body: FORM });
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
  console.log(JSON.stringify(tokens));
}
process.exit();
