// Talks to the HTTP API, and moves between the page's own addresses.

export class Refusal extends Error {
  constructor(status, cause) {
    super(cause.message);
    Object.assign(this, { status, candidates: cause.candidates ?? [] });
  }
}

export function query(parameters) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) {
      if (value != null && value !== "" && value !== false) search.append(name, value);
    }
  }
  return search.size ? `?${search}` : "";
}

async function send(method, path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response;
  try {
    response = await fetch(`/api/v1${path}`, { method, headers, body: body && JSON.stringify(body) });
  } catch {
    throw new Refusal(0, { message: "The server does not answer. Start `registry serve` again, then reload." });
  }
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(response.status, answer.error ?? { message: response.statusText });
  return answer;
}

export const get = (path, parameters = {}) => send("GET", path + query(parameters));
export const post = (path, body) => send("POST", path, body);
export const items = async (path, parameters) => (await get(path, parameters)).items;

// In the page's addresses a number is always an id.
export const asRef = (text) => (/^\d+$/.test(text) ? `#${text}` : text);
export const details = (text) => get(`/runs/${encodeURIComponent(asRef(text))}`);
export const lineRef = (runId, behavior) => (behavior ? `#${runId}/${behavior}` : `#${runId}`);

// The current address, with some parameters changed.
export function here(changes) {
  const search = new URLSearchParams(location.search);
  const kept = Object.fromEntries([...search.keys()].map((name) => [name, search.getAll(name)]));
  return location.pathname + query({ ...kept, ...changes });
}

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}
