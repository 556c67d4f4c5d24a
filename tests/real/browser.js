// Usage: node browser.js FILE EXPRESSION [SCREENSHOT.png [dark]]
// Opens a file in headless Chromium, and prints as JSON the expression's value, the console's
// complaints, and the requests that the page made. WIDTH in the environment sets the window's.
/* eslint-env node */
'use strict';

const { spawn } = require('child_process');
const fs = require('fs');
const os = require('os');
const path = require('path');

const [file, expression, screenshot, scheme] = process.argv.slice(2);
const url = `file://${path.resolve(file)}`;
const profile = fs.mkdtempSync(path.join(os.tmpdir(), 'rust_perf-browser.'));
const chromium = spawn('chromium', [
  '--headless', '--disable-gpu', '--disable-quic', '--no-first-run', '--disable-sync',
  '--disable-background-networking', '--disable-component-update', '--remote-debugging-pipe',
  `--user-data-dir=${profile}`, ...(process.getuid() === 0 ? ['--no-sandbox'] : []),
], { stdio: ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'] });

const waiting = new Map();
const problems = [];
const requests = [];
let received = '';
let lastId = 0;
let sessionId;

const send = (method, params = {}) => new Promise((resolve) => {
  waiting.set(++lastId, resolve);
  chromium.stdio[3].write(`${JSON.stringify({ id: lastId, method, params, sessionId })}\0`);
});

const handle = ({ id, method, params, result }) => {
  const resolve = waiting.get(id || method);
  if (resolve) resolve(result);
  if (['Runtime.exceptionThrown', 'Runtime.consoleAPICalled', 'Log.entryAdded'].includes(method)) problems.push(params);
  if (method === 'Network.requestWillBeSent' && params.request.url !== url) requests.push(params.request.url);
};

chromium.stdio[4].setEncoding('utf8').on('data', (text) => {
  const messages = (received + text).split('\0');
  received = messages.pop();
  messages.map((message) => JSON.parse(message)).forEach(handle);
});
chromium.on('close', () => fs.rmSync(profile, { recursive: true, force: true, maxRetries: 5 }));
setTimeout(() => {
  process.exitCode = 1;
  chromium.kill();
}, 120000).unref();

(async () => {
  const { targetId } = await send('Target.createTarget', { url: 'about:blank' });
  ({ sessionId } = await send('Target.attachToTarget', { targetId, flatten: true }));
  for (const domain of ['Page', 'Runtime', 'Log', 'Network']) await send(`${domain}.enable`);
  await send('Emulation.setDeviceMetricsOverride', { width: Number(process.env.WIDTH || 1200), height: 900, deviceScaleFactor: 1, mobile: false });
  await send('Emulation.setEmulatedMedia', { features: [{ name: 'prefers-color-scheme', value: scheme || 'light' }] });

  const started = Date.now();
  const loaded = new Promise((resolve) => waiting.set('Page.loadEventFired', resolve));
  await send('Page.navigate', { url });
  await loaded;

  const milliseconds = Date.now() - started;
  const { result, exceptionDetails } = await send('Runtime.evaluate', { expression, awaitPromise: true, returnByValue: true });
  if (exceptionDetails) problems.push(exceptionDetails);
  if (screenshot) {
    const { data } = await send('Page.captureScreenshot', { captureBeyondViewport: true });
    fs.writeFileSync(screenshot, data, 'base64');
  }
  console.log(JSON.stringify({ value: result.value, problems, requests, milliseconds }));
  sessionId = undefined;
  send('Browser.close');
})();
