/** The part of Node's `process` that a plugin has. */
declare var process: {
  /** What `env` grants. */
  env: Record<string, string | undefined>;
  /** As in Node, the plugin's arguments start at the third. */
  argv: string[];
};
