import js from "@eslint/js";
import globals from "globals";

const htmlSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({
  property,
  message: "URLs and errors come from outside: write them as text.",
}));

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["src/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...htmlSinks] },
  },
  { files: ["tests/**/*.mjs"], languageOptions: { globals: globals.node } },
];
