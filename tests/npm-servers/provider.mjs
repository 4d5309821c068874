// An OpenID provider on loopback that accepts any login. tests/support/openid_provider.py lists its options.
// Usage: node provider.mjs PORT OPTIONS_AS_JSON
import { generateKeyPairSync } from "node:crypto";
import { json } from "node:stream/consumers";
import Provider, { errors } from "oidc-provider";

const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const port = Number(process.argv[2]);
const options = JSON.parse(process.argv[3]);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const tokenRequests = [];
const grantsOf = new Map();
const held = [];

const claimsOf = (name) => ({ email: `${name}@example.com`, groups: ["team"], ...options.accounts[name] });
const resourceServer = (audience) => ({
  audience,
  scope: options.scopes.join(" "),
  accessTokenFormat: options.token_format,
});

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  // Cookies ignore the port, so two providers need names of their own.
  cookies: {
    keys: ["only-for-tests"],
    names: Object.fromEntries(["session", "interaction", "resume"].map((name) => [name, `_${name}_${port}`])),
  },
  scopes: ["openid", "offline_access", ...options.scopes],
  claims: { openid: ["sub"], email: ["email"], profile: ["name", "groups"] },
  conformIdTokenClaims: options.claims_only_in_userinfo,
  clockTolerance: 0,
  findAccount: (_, name) =>
    options.accounts[name] === null
      ? undefined
      : { accountId: name, claims: () => ({ ...claimsOf(name), sub: name }) },
  extraTokenClaims: (_, token) => (token.accountId ? claimsOf(token.accountId) : {}),
  issueRefreshToken: (_, client, code) =>
    client.grantTypeAllowed("refresh_token") &&
    (options.refresh_tokens === "offline_access" ? code.scopes.has("offline_access") : options.refresh_tokens),
  rotateRefreshToken: () => options.rotate,
  expiresWithSession: () => false,
  ttl: { AccessToken: () => options.access_seconds, ClientCredentials: () => options.access_seconds },
  renderError: (ctx, out) => void (ctx.body = out),
  features: {
    registration: { enabled: options.registration },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: options.revocation },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => {
        if (!options.resource) throw new errors.InvalidTarget("this provider takes no resource");
        return resourceServer(audience);
      },
    },
  },
});

// The subject token is an opaque access token of this provider, or any JWT, whose signature is not checked.
provider.registerGrantType(
  TOKEN_EXCHANGE,
  async (ctx) => {
    const { client, params } = ctx.oidc;
    const [, payload] = (params.subject_token ?? "").split(".");
    const accountId = payload
      ? JSON.parse(Buffer.from(payload, "base64url")).sub
      : (await provider.AccessToken.find(params.subject_token))?.accountId;
    if (!accountId || options.accounts[accountId] === null) throw new errors.InvalidGrant("unknown subject");
    const token = new provider.AccessToken({ accountId, client, scope: params.scope });
    const audience = params.resource ?? params.audience;
    if (audience) token.resourceServer = new provider.ResourceServer(audience, resourceServer(audience));
    ctx.body = {
      access_token: await token.save(),
      issued_token_type: "urn:ietf:params:oauth:token-type:access_token",
      token_type: "Bearer",
      expires_in: token.expiration,
    };
  },
  ["subject_token", "subject_token_type", "requested_token_type", "resource", "audience", "scope"],
);

provider.on("grant.saved", (grant) => grantsOf.set(grant.jti, grant));

const controls = {
  configure: (changes) => {
    Object.assign(options, changes);
    if (!options.hold) for (const release of held.splice(0)) release();
  },
  client: (metadata) => provider.Client.adapter.upsert(metadata.client_id, metadata),
  revoke: async (name) => {
    for (const grant of grantsOf.values()) if (grant.accountId === name) await grant.destroy();
  },
  requests: () => tokenRequests,
  forget: () => void (tokenRequests.length = 0),
  held: () => held.length,
};

provider.use(async (ctx, next) => {
  if (ctx.path.startsWith("/test/")) {
    ctx.body = { result: await controls[ctx.path.slice("/test/".length)](await json(ctx.req)) };
    return;
  }
  const pause = (moment) => options.hold === moment && new Promise((release) => held.push(release));
  const isTokenRequest = ctx.path === "/token";
  if (isTokenRequest) await pause("request");
  if (isTokenRequest && options.outage) {
    ctx.status = options.outage;
    return;
  }
  await next();
  if (isTokenRequest) {
    tokenRequests.push({ form: { ...ctx.oidc?.body }, status: ctx.status, answer: ctx.body });
    await pause("answer");
  }
  // The built-in pages would make a browser fetch a font from the internet.
  if (typeof ctx.body === "string") ctx.body = ctx.body.replace(/@import url\(.*?\);/g, "");
});
provider.listen(port, "127.0.0.1");
