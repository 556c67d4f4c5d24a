// Headless Chromium and Firefox, each with a fresh profile and no networking of its own.
// Each starts as { visit, close }. `visit({ url, expression, width, screenshot })` gives the
// expression's value, the console's complaints, the page's requests, the time that it took to load,
// and if asked a PNG in base64.
/* eslint-env node */
'use strict';

const { spawn } = require('child_process');
const { once } = require('events');
const fs = require('fs');
const os = require('os');
const path = require('path');

const HEIGHT = 900;

const FIREFOX_PREFERENCES = {
  // No name resolves, whatever a later release adds to the services below.
  'network.dns.disabled': true,
  'network.trr.mode': 5,
  'network.proxy.type': 0,
  'network.captive-portal-service.enabled': false,
  'network.connectivity-service.enabled': false,
  'network.dns.disablePrefetch': true,
  'network.http.speculative-parallel-limit': 0,
  'network.prefetch-next': false,
  'app.normandy.enabled': false,
  'app.shield.optoutstudies.enabled': false,
  'app.update.disabledForTesting': true,
  'browser.newtabpage.enabled': false,
  'browser.newtab.preload': false,
  'browser.region.network.url': '',
  'browser.region.update.enabled': false,
  'browser.safebrowsing.blockedURIs.enabled': false,
  'browser.safebrowsing.downloads.enabled': false,
  'browser.safebrowsing.malware.enabled': false,
  'browser.safebrowsing.phishing.enabled': false,
  'browser.safebrowsing.update.enabled': false,
  'browser.search.update': false,
  'browser.startup.page': 0,
  'browser.topsites.contile.enabled': false,
  'datareporting.healthreport.uploadEnabled': false,
  'datareporting.policy.dataSubmissionEnabled': false,
  'datareporting.usage.uploadEnabled': false,
  'dom.push.connection.enabled': false,
  'extensions.blocklist.enabled': false,
  'extensions.getAddons.cache.enabled': false,
  'extensions.systemAddon.update.enabled': false,
  'extensions.update.enabled': false,
  'geo.provider.network.url': '',
  'identity.fxaccounts.enabled': false,
  'media.gmp-manager.updateEnabled': false,
  'messaging-system.rsexperimentloader.enabled': false,
  'security.remote_settings.crlite_filters.enabled': false,
  'security.remote_settings.intermediates.enabled': false,
  'services.settings.server': 'data:,#remote-settings-dummy/v1',
  'telemetry.fog.test.localhost_port': -1,
  'toolkit.telemetry.enabled': false,
  'toolkit.telemetry.server': '',
  'toolkit.telemetry.unified': false,
};

const newProfile = () => fs.mkdtempSync(path.join(os.tmpdir(), 'rust_perf-browser.'));

// It gets nothing of the user's: no home, no proxy and no message bus.
function launch(program, words, profile, stdio, variables = {}) {
  const { PATH, TZ } = process.env;
  const env = { PATH, TZ, HOME: profile, DBUS_SYSTEM_BUS_ADDRESS: 'disabled:', DBUS_SESSION_BUS_ADDRESS: 'disabled:', ...variables };
  const child = spawn(program, words, { stdio, env });
  process.on('exit', () => child.kill());
  child.on('close', () => fs.rmSync(profile, { recursive: true, force: true, maxRetries: 5 }));
  return child;
}

// Both protocols send commands with ids, and answer with replies and events.
function conversation(write, onEvent) {
  const waiting = new Map();
  let lastId = 0;
  return {
    send: (method, params = {}, more = {}) => new Promise((resolve, reject) => {
      waiting.set(++lastId, (reply) => (reply.error ? reject(new Error(`${method}: ${JSON.stringify(reply)}`)) : resolve(reply.result)));
      write(JSON.stringify({ id: lastId, method, params, ...more }));
    }),
    receive: (text) => {
      const message = JSON.parse(text);
      (waiting.get(message.id) ?? onEvent)(message);
    },
  };
}

// Over the DevTools protocol, on a pipe.
async function chromium(isDark) {
  const profile = newProfile();
  const child = launch('chromium', [
    '--headless', '--disable-gpu', '--disable-quic', '--no-first-run', '--disable-sync',
    '--disable-background-networking', '--disable-component-update', '--host-resolver-rules=MAP * ~NOTFOUND',
    '--remote-debugging-pipe', `--user-data-dir=${profile}`, ...(process.getuid() === 0 ? ['--no-sandbox'] : []),
  ], profile, ['ignore', 'ignore', 'ignore', 'pipe', 'pipe']);
  let [problems, requests, received, onLoad] = [[], [], '', null];
  const { send, receive } = conversation((text) => child.stdio[3].write(`${text}\0`), ({ method, params }) => {
    if (method === 'Page.loadEventFired') onLoad?.();
    if (['Runtime.exceptionThrown', 'Runtime.consoleAPICalled', 'Log.entryAdded'].includes(method)) problems.push(params);
    if (method === 'Network.requestWillBeSent') requests.push(params.request.url);
  });

  child.stdio[4].setEncoding('utf8').on('data', (text) => {
    const messages = (received + text).split('\0');
    received = messages.pop();
    messages.forEach(receive);
  });
  const { targetId } = await send('Target.createTarget', { url: 'about:blank' });
  const { sessionId } = await send('Target.attachToTarget', { targetId, flatten: true });
  const ask = (method, params) => send(method, params, { sessionId });
  for (const domain of ['Page', 'Runtime', 'Log', 'Network']) await ask(`${domain}.enable`);
  await ask('Emulation.setEmulatedMedia', { features: [{ name: 'prefers-color-scheme', value: isDark ? 'dark' : 'light' }] });

  const visit = async ({ url, expression, width, screenshot }) => {
    [problems, requests] = [[], []];
    await ask('Emulation.setDeviceMetricsOverride', { width, height: HEIGHT, deviceScaleFactor: 1, mobile: false });
    const started = Date.now();
    await Promise.all([new Promise((resolve) => { onLoad = resolve; }), ask('Page.navigate', { url })]);
    const milliseconds = Date.now() - started;
    const { result, exceptionDetails } = await ask('Runtime.evaluate', { expression, awaitPromise: true, returnByValue: true });
    if (exceptionDetails) problems.push(exceptionDetails);
    const picture = screenshot && await ask('Page.captureScreenshot', { captureBeyondViewport: true });
    return { value: result.value, problems, requests, milliseconds, png: picture?.data };
  };
  return { visit, close: () => Promise.all([once(child, 'close'), void send('Browser.close')]) };
}

// BiDi sends each value with its type.
function plainValue({ type, value = null }) {
  if (type === 'array') return value.map(plainValue);
  if (type === 'object') return Object.fromEntries(value.map(([key, field]) => [key, plainValue(field)]));
  return value;
}

// Over WebDriver BiDi, on a port of the loopback interface that Firefox picks.
async function firefox(isDark) {
  const WebSocket = require('/usr/share/nodejs/ws');
  const profile = newProfile();
  fs.writeFileSync(path.join(profile, 'user.js'), Object.entries({ ...FIREFOX_PREFERENCES, 'layout.css.prefers-color-scheme.content-override': isDark ? 0 : 1 })
    .map((pair) => `user_pref(${JSON.stringify(pair).slice(1, -1)});\n`).join(''));
  // The last variable makes it obey services.settings.server, and forbids any connection to another host.
  const child = launch('firefox-esr', ['--headless', '--no-remote', '--profile', profile, '--remote-debugging-port', '0', 'about:blank'], profile,
    ['ignore', 'ignore', 'pipe'], { MOZ_CRASHREPORTER_DISABLE: '1', MOZ_DISABLE_NONLOCAL_CONNECTIONS: '1' });
  const address = await new Promise((resolve, reject) => {
    let said = '';
    child.stderr.on('data', (text) => {
      said += text;
      const found = /listening on (ws:\S+)\n/.exec(said);
      if (found) resolve(found[1]);
    });
    child.on('exit', () => reject(new Error(`Firefox has ended: ${said}`)));
  });
  const socket = new WebSocket(`${address}/session`);
  let [problems, requests] = [[], []];
  const { send, receive } = conversation((text) => socket.send(text), ({ method, params }) => {
    if (method === 'log.entryAdded') problems.push(params);
    if (method === 'network.beforeRequestSent') requests.push(params.request.url);
  });

  socket.on('message', receive);
  await once(socket, 'open');
  await send('session.new', { capabilities: {} });
  const { context } = await send('browsingContext.create', { type: 'tab' });
  await send('session.subscribe', { events: ['log.entryAdded', 'network.beforeRequestSent'], contexts: [context] });

  const visit = async ({ url, expression, width, screenshot }) => {
    [problems, requests] = [[], []];
    await send('browsingContext.setViewport', { context, viewport: { width, height: HEIGHT } });
    const started = Date.now();
    await send('browsingContext.navigate', { context, url, wait: 'complete' });
    const milliseconds = Date.now() - started;
    const { result, exceptionDetails } = await send('script.evaluate', { expression, target: { context }, awaitPromise: true });
    if (exceptionDetails) problems.push(exceptionDetails);
    const picture = screenshot && await send('browsingContext.captureScreenshot', { context, origin: 'document' });
    return { value: result && plainValue(result), problems, requests, milliseconds, png: picture?.data };
  };
  return { visit, close: () => Promise.all([once(child, 'close'), void send('browser.close')]) };
}

module.exports = { chromium, firefox };
