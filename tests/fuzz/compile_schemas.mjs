// Usage: node compile_schemas.mjs NODE_PROJECT
// For each line with a tool, prints why the official TypeScript client could not list it, or null.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const load = (path) => createRequire(`${process.argv[2]}/`)(`@modelcontextprotocol/sdk/${path}`);
const { ToolSchema } = load("types.js");
const { AjvJsonSchemaValidator } = load("validation/ajv");
console.warn = console.error = () => {};

for await (const line of createInterface({ input: process.stdin })) {
  let fault = null;
  try {
    new AjvJsonSchemaValidator().getValidator(ToolSchema.parse(JSON.parse(line)).outputSchema);
  } catch (error) {
    fault = String(error);
  }
  console.log(JSON.stringify(fault));
}
