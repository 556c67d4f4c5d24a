// Usage: node lint-css.js FILE...   Checks the syntax of style sheets, and each property's value.
/* eslint-env node */
'use strict';

const fs = require('fs');
const cssTree = require('css-tree');

for (const file of process.argv.slice(2)) {
  const complain = (line, message) => {
    console.error(`${file}:${line}: ${message}`);
    process.exitCode = 1;
  };
  const sheet = cssTree.parse(fs.readFileSync(file, 'utf8'), { positions: true, onParseError: (error) => complain(error.line, error.message) });

  cssTree.walk(sheet, (node) => {
    const isCheckable = node.type === 'Declaration' && !node.property.startsWith('--') && !cssTree.generate(node).includes('var(');
    const error = isCheckable && cssTree.lexer.matchDeclaration(node).error;
    if (error) complain(node.loc.start.line, error.message);
  });
}
