import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["host/page/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["host/templates/js/*.js"], languageOptions: { globals: globals.worker } },
  { files: ["bench/*.mjs", "tests/tools/*.js"], languageOptions: { globals: globals.node } },
  { rules: { "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] } },
];
