// Usage: node perfetto.js ENGINE_DIRECTORY (TIMELINE QUERY)...
// Loads each timeline into Perfetto's trace processor, as its page does, and prints the rows of a query with one column of text.
/* eslint-env node */
"use strict";

const fs = require("fs");
const path = require("path");
const vm = require("vm");

// From Perfetto's trace_processor.proto.
const STREAM = { message: 1 };
const RPC = { request: 2, traceData: 101, queryArguments: 103, appendResult: 201, queryResult: 203 };
const REQUEST = { append: 1, finish: 2, query: 3, reset: 11 };
const QUERY = { text: 1 };
const RESULT = { error: 2, batch: 3 };
const BATCH = { texts: 5 };

const varint = (number) => (number < 128 ? [number] : [number % 128 + 128, ...varint(Math.floor(number / 128))]);
const numberField = (field, number) => Buffer.from([...varint(field * 8), ...varint(number)]);
const bytesField = (field, bytes) => Buffer.concat([Buffer.from([...varint(field * 8 + 2), ...varint(bytes.length)]), bytes]);

// The contents of each field of that number.
function fields(message, wanted) {
  const found = [];
  let at = 0;
  const take = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * take());
  while (at < message.length) {
    const tag = take();
    const size = take();
    if (tag === wanted * 8 + 2) found.push(message.subarray(at, at + size));
    if (tag % 8 === 2) at += size;
  }
  return found;
}

// The engine is a web worker's script, which loads its WebAssembly from beside itself.
async function startEngine(directory) {
  const worker = {
    console, TextDecoder, URL, crypto: require("crypto").webcrypto, performance, setTimeout, Uint8Array,
    WorkerGlobalScope: class {},
    location: { href: "http://localhost/" },
    XMLHttpRequest: class {
      open(method, name) { this.response = fs.readFileSync(path.join(directory, name)); }
      send() {}
    },
  };
  const replies = [];
  const port = { postMessage: (bytes) => replies.push(bytes) };
  worker.self = worker;
  vm.runInNewContext(fs.readFileSync(path.join(directory, "engine_bundle.js"), "utf8"), worker);
  worker.onmessage({ data: port });
  await new Promise(setImmediate);
  return (request, ...more) => {
    port.onmessage({ data: bytesField(STREAM.message, Buffer.concat([numberField(RPC.request, request), ...more])) });
    return fields(Buffer.concat(replies.splice(0)), STREAM.message);
  };
}

function resultsOf(replies, kind) {
  const results = replies.flatMap((reply) => fields(reply, kind));
  const errors = results.flatMap((result) => fields(result, RESULT.error)).join("");
  if (errors) throw new Error(errors);
  return results;
}

startEngine(process.argv[2]).then((ask) => {
  for (let at = 3; at < process.argv.length; at += 2) {
    const [timeline, query] = process.argv.slice(at);
    ask(REQUEST.reset);
    resultsOf(ask(REQUEST.append, bytesField(RPC.traceData, fs.readFileSync(timeline))), RPC.appendResult);
    ask(REQUEST.finish);
    const rows = resultsOf(ask(REQUEST.query, bytesField(RPC.queryArguments, bytesField(QUERY.text, Buffer.from(query)))), RPC.queryResult)
      .flatMap((result) => fields(result, RESULT.batch))
      .flatMap((batch) => fields(batch, BATCH.texts));
    process.stdout.write(rows.join("").replace(/\0/g, "\n"));
  }
});
