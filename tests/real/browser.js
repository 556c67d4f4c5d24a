// Usage: node browser.js FILE EXPRESSION [SCREENSHOT.png [dark]]
//        node browser.js --serve SOCKET
// Opens a file in a headless browser, and prints as JSON the expression's value, the console's
// complaints, and the requests that the page made. In the environment, PAGE_BROWSER=firefox takes
// that instead of Chromium, and WIDTH sets the window's.
// With --serve it keeps both browsers open until SIGTERM. A POST of an expression to
// /?file=FILE&width=WIDTH on the Unix socket gets an array with the answer of each.
/* eslint-env node */
'use strict';

const fs = require('fs');
const http = require('http');
const { pathToFileURL } = require('url');
const drivers = require('./browser_drivers');

const PATIENCE_MS = 120000;

async function within(promise) {
  const timer = setTimeout(() => {
    console.error('the browser does not answer');
    process.exit(1);
  }, PATIENCE_MS);
  return promise.finally(() => clearTimeout(timer));
}

async function visit(browser, file, expression, width, screenshot) {
  const url = pathToFileURL(file).href;
  const { png, ...answer } = await within(browser.visit({ url, expression, width: Number(width || 1200), screenshot }));
  if (screenshot) fs.writeFileSync(screenshot, png, 'base64');
  return { ...answer, requests: answer.requests.filter((request) => request !== url && !request.startsWith('data:')) };
}

async function runOnce(file, expression, screenshot, scheme) {
  const browser = await within(drivers[process.env.PAGE_BROWSER || 'chromium'](scheme === 'dark'));
  console.log(JSON.stringify(await visit(browser, file, expression, process.env.WIDTH, screenshot)));
  await within(browser.close());
}

async function serve(socket) {
  const browsers = await within(Promise.all(Object.values(drivers).map((start) => start(false))));
  const server = http.createServer(async (request, response) => {
    const query = new URL(request.url, 'http://localhost').searchParams;
    let expression = '';
    for await (const text of request.setEncoding('utf8')) expression += text;
    // A page that cannot be opened fails its own test, and leaves the browsers to the others.
    const visits = browsers.map((browser) => visit(browser, query.get('file'), expression, query.get('width'))
      .catch((error) => ({ problems: [String(error)], requests: [] })));
    response.end(JSON.stringify(await Promise.all(visits)));
  }).listen(socket);
  process.once('SIGTERM', () => within(Promise.all(browsers.map((browser) => browser.close()))).then(() => server.close()));
}

const words = process.argv.slice(2);
if (words[0] === '--serve') serve(words[1]);
else runOnce(...words);
