// Talks to the HTTP API.

import { query } from "./address.js";
import { Store } from "./store.js";

export const token = new Store(null, "token");
/** Set while the server wants a token, or another one. */
export const lacksToken = new Store(false);
/** Rises with each change, so that whatever is shown gets loaded again. */
export const edition = new Store(0);

export class Refusal extends Error {
  constructor(status, { message, code, candidates = [] }) {
    super(message);
    Object.assign(this, { status, code, candidates });
  }
}

export async function send(method, path, body, { signal, secret = token.value } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (secret) headers.Authorization = `Bearer ${secret}`;
  const options = { method, headers, body: body ? JSON.stringify(body) : null, signal };
  const response = await fetch(`api/v1/${path}`, options).catch(() => {
    throw new Refusal(0, { message: "The server does not answer." });
  });
  if (response.ok) return response;
  if (response.status === 401 && secret === token.value) lacksToken.set(true);
  const { error } = await response.json().catch(() => ({}));
  const fromProxy = { message: `The server cannot be reached (HTTP ${response.status}).` };
  throw new Refusal(response.status, error ?? fromProxy);
}

/** An integer that a number would round becomes a BigInt. */
export function parse(text) {
  const exact = (_, value, context) =>
    Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value;
  return JSON.parse(text, /[[:,]-?\d{16}/.test(text) ? exact : undefined);
}

export async function get(path, parameters = {}) {
  return parse(await (await send("GET", path + query(parameters))).text());
}

/** A method of `Registry`. */
export async function call(method, body) {
  return parse(await (await send("POST", `call/${method}`, body)).text());
}

/**
 * Calls a method that writes. A conflict, too, may mean that what is shown is out of date.
 * An error that is not the registry's own `isUnsure`: the request may have arrived all the same.
 */
export async function change(method, body) {
  try {
    const answer = await call(method, body);
    edition.set(edition.value + 1);
    return answer;
  } catch (error) {
    error.isUnsure = !error.code;
    if (error.status === 409) edition.set(edition.value + 1);
    const readOnly = { message: "Your token can only read. Change it for one that can write." };
    throw error.status === 403 && token.value ? new Refusal(403, readOnly) : error;
  }
}

/** The items of every page. `load` gets a limit and a cursor. */
export async function allPages(load) {
  const items = [];
  for (let cursor; ; ) {
    const page = await load({ limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
    if (!cursor) return items;
  }
}

export const behaviorRef = (id, behavior) => (behavior ? `#${id}/${behavior}` : `#${id}`);
/** It means the same target whatever is renamed meanwhile. */
export const idRef = ({ run_id, checkpoint_id }) =>
  checkpoint_id == null ? `#${run_id}` : `#${run_id}@#${checkpoint_id}`;

/** A filter on runs, narrowed to a project. */
export function inProject(project, where) {
  if (!project) return where;
  const test = `project = '${project.replaceAll("'", "''")}'`;
  return where?.trim() ? `(${where}) and ${test}` : test;
}
