/** Trying again cannot help; the loop gives up now. Any other exception counts toward `max-failures`. */
export class Fatal extends Error {
  name = "Fatal";
}

/** A call on the state failed. After `unavailable`, a commit may still have happened. */
export class StateError extends Error {
  name = "StateError";

  /**
   * @param {"too-large" | "conflict" | "unavailable" | "other"} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** A statement failed. After `unavailable` or `too-large`, it may still have taken effect. */
export class PostgresError extends Error {
  name = "PostgresError";

  /**
   * @param {string} message
   * @param {object} [more]
   * @param {"server" | "denied" | "unavailable" | "too-large" | "other"} [more.kind]
   * @param {string} [more.sqlstate]
   * @param {string} [more.detail]
   * @param {string} [more.hint]
   * @param {string} [more.constraint]
   */
  constructor(message, { kind = "server", sqlstate, detail, hint, constraint } = {}) {
    super(sqlstate ? `${message} (SQLSTATE ${sqlstate})` : message);
    this.kind = kind;
    /** The server's code, such as `23505` for a unique violation, if it was the server that refused. */
    this.sqlstate = sqlstate;
    this.detail = detail;
    this.hint = hint;
    this.constraint = constraint;
  }
}
