// The official TypeScript clients meet each outcome of a rule. Prints what each saw, as JSON.
// Its argument is JSON: the folder with node_modules, the gateway's URL, two keys, and the routes to take.
import { createRequire } from "node:module";

const { folder, url, key, approverKey, routes } = JSON.parse(process.argv[2]);
const load = (name) => createRequire(`${folder}/`)(`@modelcontextprotocol/${name}`);
const options = { requestInit: { headers: { Authorization: `Bearer ${key}` } } };

async function connect(version, path, action, asked) {
  const parts = ["index", "streamableHttp", "sse"].map((each) => `sdk/client/${each}.js`);
  const sdk = version === 1 ? Object.assign({}, ...parts.map(load)) : load("client");
  const capabilities = action ? { elicitation: { form: {} } } : {};
  const client = new sdk.Client({ name: "test", version: "1" }, { capabilities, versionNegotiation: { mode: "auto" } });
  if (action) {
    client.setRequestHandler(version === 1 ? load("sdk/types.js").ElicitRequestSchema : "elicitation/create", ({ params }) => {
      asked.push(params.message.slice(0, 21));
      return action === "accept" ? { action, content: { name: "Alice" } } : { action };
    });
  }
  const Transport = path.endsWith("sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  await client.connect(new Transport(new URL(url + path), options));
  return client;
}

// `action` is the user's answer to every question, and `decision` the approver's once progress names the request.
async function call([version, path, prefix], index, action, decision) {
  const asked = [];
  const client = await connect(version, path, action, asked);
  const onprogress = ({ message }) =>
    fetch(`${url}/v1/approvals/${message.split("?id=")[1]}`, {
      method: "POST",
      headers: { "x-api-key": approverKey },
      body: JSON.stringify({ decision }),
    });
  const params = { name: `${prefix}ask_user`, arguments: { index, needsApproval: Boolean(decision) } };
  try {
    const result = await client.callTool(params, ...(version === 1 ? [undefined] : []), { onprogress });
    const { text } = result.content[0];
    return [result.isError ? JSON.parse(text).error : text, ...asked];
  } catch (error) {
    return [error.message.match(/has not declared elicitation/)?.[0] ?? error.message];
  } finally {
    await client.close();
  }
}

const seen = await Promise.all(
  routes.map(async (route, index) => ({
    approved: await call(route, index, "accept", "approve"),
    denied: await call(route, index, "accept", "deny"),
    accepted: await call(route, index, "accept"),
    declined: await call(route, index, "decline"),
    unable: await call(route, index),
  })),
);
process.stdout.write(JSON.stringify(seen), () => process.exit(0));
