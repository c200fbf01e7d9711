// Answers of the server, for components. The last one stays on screen until the next has come.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { asRef, query } from "./address.js";
import { edition, parse, send, token } from "./api.js";
import { Store, until, useStore } from "./store.js";

const MOST_REMEMBERED = 100;
/** By request, so that Back shows a view at once. Each is asked for again all the same. */
const remembered = new Map();
/** How many requests the view is waiting for. */
export const waiting = new Store(0);
/** How many are on their way, with those in the background. */
export const inFlight = new Store(0);
/** Rises when someone else has changed the registry. All is then loaded again in the background. */
export const news = new Store(0);

token.subscribe(() => remembered.clear());

async function load(key, signal, read) {
  const text = await (await send(...JSON.parse(key), { signal })).text();
  // An equal answer stays the same object, so that no chart is drawn again for it.
  const answer =
    remembered.get(key)?.text === text ? remembered.get(key) : { text, data: read(text) };
  remembered.delete(key);
  remembered.set(key, answer);
  if (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
  return answer.data;
}

/**
 * `requests` are [method, path, body], or null for none. Each gets {data, error, isLoading}.
 * Until its own answer has come, `data` is remembered or that of the request that was in its place.
 * From then on it `isFresh`.
 * Another `turn` sends them again. The view does not count as busy with those `inBackground`.
 * With `isLive` false, news does not send them again.
 */
export function useAnswers(
  requests,
  { read = parse, inBackground = false, isLive = true, turn } = {},
) {
  const keys = requests.map((each) => each && JSON.stringify([each[0], each[1], each[2] ?? null]));
  const [outcomes, setOutcomes] = useState({});
  const shown = useRef([]);
  const asked = [keys.join(), useStore(edition), turn].join();
  const lastAsked = useRef(null);
  useLayoutEffect(() => {
    const control = new AbortController();
    const isRefresh = lastAsked.current === asked;
    lastAsked.current = asked;
    const count = (more) => {
      inFlight.set(inFlight.value + more);
      if (!inBackground && !isRefresh) waiting.set(waiting.value + more);
    };
    setOutcomes((all) => Object.fromEntries(keys.map((key) => [key, all[key]])));
    for (const key of keys.filter(Boolean)) {
      count(1);
      load(key, control.signal, read)
        .then(
          (data) => ({ data }),
          (error) => ({ error }),
        )
        .then((outcome) => {
          // What is on screen is worth more than the news that the server is away.
          const isAway = isRefresh && [0, 502, 503, 504].includes(outcome.error?.status);
          const update = (all) =>
            isAway && all[key] ? all : { ...all, [key]: { ...outcome, turn, isFresh: true } };
          if (!control.signal.aborted) setOutcomes(update);
          count(-1);
        });
    }
    return () => control.abort();
  }, [asked, useStore(news) * isLive]);
  shown.current = keys.map((key, at) => {
    if (!key) return {};
    const { data } = remembered.get(key) ?? shown.current[at] ?? {};
    const isNew = !outcomes[key] || outcomes[key].turn !== turn;
    return isNew ? { data, isLoading: Boolean(turn) || !remembered.has(key) } : outcomes[key];
  });
  return shown.current;
}

export const getting = (path, parameters = {}) => ["GET", path + query(parameters)];
export const calling = (method, body = {}) => ["POST", `call/${method}`, body];
export const useAnswer = (request, options) => useAnswers([request], options)[0];
/** All that is on record about the run that a part of an address names. */
export const showing = (text) => getting("page/run", { ref: asRef(text) });

/** Resolves once the view shows the result of a change that was just made, or after a while. */
export async function reloaded() {
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  await pause(20);
  await Promise.race([until(waiting, (count) => !count), pause(3000)]);
}
