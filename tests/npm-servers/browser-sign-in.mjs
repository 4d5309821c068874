// An official MCP client that is given only a URL. It prints the address for a browser to open, waits on
// loopback for that browser to come back, calls the tool `add` and prints the result.
// Usage: node browser-sign-in.mjs SDK_MAJOR_VERSION URL
import { once } from "node:events";
import { createServer } from "node:http";

const [version, url] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } =
  version === "1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
        ...(await import("@modelcontextprotocol/sdk/client/auth.js")),
      }
    : await import("@modelcontextprotocol/client");

const listener = createServer((_, response) => response.end("Signed in")).listen(0, "127.0.0.1");
await once(listener, "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const callback = once(listener, "request");

const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  redirectToAuthorization: (address) => console.error(address.href),
};
const newClient = () => new Client({ name: "test", version: "1" });
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const first = newTransport();
await newClient()
  .connect(first)
  .catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
const answer = new URL((await callback)[0].url, redirectUrl).searchParams;
await first.finishAuth(version === "1" ? answer.get("code") : answer);

saved.tokens.access_token = "expired"; // So that it has to refresh too.
const client = newClient();
await client.connect(newTransport());
console.log(JSON.stringify(await client.callTool({ name: "add", arguments: { a: 2, b: 3 } })));
await client.close();
process.exit();
