import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["host/page/*.js"], languageOptions: { globals: globals.browser } },
  {
    files: ["host/templates/js/*.js", "guest-sdk/js/src/**", "tests/{scripted,released}/js/**/*.js"],
    languageOptions: { globals: { ...globals.worker, process: "readonly" } },
  },
  {
    files: ["bench/**/*.{js,mjs}", "guest-sdk/js/build.js", "guest-sdk/js/tests/*.js", "tests/tools/*.js"],
    languageOptions: { globals: globals.node },
  },
  { files: ["tests/tools/page/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  { rules: { "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] } },
];
