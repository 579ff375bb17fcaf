// What `make lint` checks in the pages' scripts. They share one global scope, so each script names
// what it takes from the others in a /* global */ comment, and what it gives in /* exported */.

// These were written without such comments. A new script is checked unless it is added here.
const unchecked = `
  call_tree charts dom flamegraph format frame layouts main points quantities scaling selection
  series source_pane theme tree_table unpack view_3d view_events view_flame view_function
  view_matrix view_metadata view_ranks view_summary view_time view_tree widgets plotly.min
`;

const errors = `
  array-callback-return eqeqeq no-cond-assign no-const-assign no-dupe-args no-dupe-keys
  no-duplicate-case no-eval no-fallthrough no-implied-eval no-new-func no-redeclare no-self-compare
  no-shadow no-undef no-unreachable no-unsafe-optional-chaining no-unused-vars no-var prefer-const
  use-isnan valid-typeof
`;

const words = (text) => text.trim().split(/\s+/);

export default [
  { ignores: words(unchecked).map((name) => `**/${name}.js`) },
  {
    files: ["tausample/**/*.js"],
    languageOptions: {
      ecmaVersion: 2023,
      sourceType: "script",
      globals: { document: "readonly", window: "readonly" },
    },
    rules: {
      ...Object.fromEntries(words(errors).map((rule) => [rule, "error"])),
      strict: ["error", "global"],
      // A profile's names must stay text. el() and fill() in dom.js see to that.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
];
