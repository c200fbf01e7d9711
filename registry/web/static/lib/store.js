// A value that outlives the components that show it.

import { useLayoutEffect, useReducer } from "preact/hooks";

export class Store {
  #listeners = new Set();

  /** With a `key` in a `storage`, it outlives a reload too. */
  constructor(initial, key, storage = sessionStorage) {
    this.key = key && `registry ${new URL(document.baseURI).pathname} ${key}`;
    this.storage = storage;
    this.value = (key && JSON.parse(storage.getItem(this.key))) ?? initial;
  }

  set(value) {
    this.value = value;
    if (this.key) this.storage.setItem(this.key, JSON.stringify(value));
    for (const listener of this.#listeners) listener();
  }

  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/** The store's value. The component is drawn again when that is set. */
export function useStore(store) {
  const [, redraw] = useReducer((count) => count + 1, 0);
  const seen = store.value;
  useLayoutEffect(() => {
    if (store.value !== seen) redraw();
    return store.subscribe(redraw);
  }, [store]);
  return seen;
}

/** Resolves once the store's value passes a test. */
export const until = (store, test) =>
  new Promise((resolve) => {
    const check = () => test(store.value) && resolve(stop());
    const stop = store.subscribe(check);
    check();
  });
