// Follows the change feed, so that what is shown gets loaded again when the registry changes.

import { query } from "./address.js";
import { get, lacksToken, send } from "./api.js";
import { inFlight, news } from "./loading.js";
import { Store, until } from "./store.js";

const WAIT_SECONDS = 25;
/** A registry that changes all the time is loaded no more often than this. */
const PAUSE_MS = 1500;
const RETRY_MS = 3000;

/** False while the server cannot be reached. */
export const isConnected = new Store(true);
const isVisible = new Store(!document.hidden);
let waitingRequest = null;

// A browser has few connections for one server, so a hidden tab must not hold one.
document.addEventListener("visibilitychange", () => {
  isVisible.set(!document.hidden);
  if (document.hidden) waitingRequest?.abort();
});

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function followChanges() {
  for (let seen = null; ; ) {
    await until(isVisible, Boolean);
    await until(lacksToken, (lacks) => !lacks);
    waitingRequest = new AbortController();
    const { signal } = waitingRequest;
    try {
      const last = (await get("page/session")).last_change;
      if ((seen != null && last !== seen) || !isConnected.value) {
        // Loading again would cancel what is on its way, and a slow answer would never come.
        await until(inFlight, (count) => !count);
        news.set(news.value + 1);
      }
      seen = last;
      isConnected.set(true);
      await pause(PAUSE_MS);
      await send("GET", `changes${query({ after: seen, limit: 1, wait: WAIT_SECONDS })}`, null, {
        signal,
      });
    } catch {
      if (signal.aborted || lacksToken.value) continue;
      isConnected.set(false);
      await pause(RETRY_MS);
    }
  }
}
