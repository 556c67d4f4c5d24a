// Serves `Echo` of client.py, and prints its port.
"use strict";
/* eslint-env node */

const net = require("net");
const os = require("os");

const PATTERN = Buffer.from([...Array(256).keys()]);
let counted = 0n;

function answer(number) {
  const product = BigInt.asUintN(64, number * 6364136223846793005n);
  return BigInt.asUintN(64, product << 17n | product >> 47n);
}

function serve(socket, kind, number) {
  const reply = value => {
    const bytes = Buffer.alloc(8);
    bytes.writeBigUInt64BE(value);
    socket.write(bytes);
  };
  switch (kind) {
  case "c":
    os.loadavg();
    counted++;
    return reply(answer(number));
  case "n":
    return reply(counted);
  case "t":
    return setTimeout(reply, Number(number), number);
  case "b":
    socket.write(Buffer.alloc(Number(number), PATTERN));
    return reply(number);
  case "q":
    return process.exit(0);
  default:
    return reply(answer(number));
  }
}

const server = net.createServer(socket => socket.on("readable", () => {
  for (let request; (request = socket.read(9));)
    serve(socket, String.fromCharCode(request[0]), request.readBigUInt64BE(1));
}));
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
