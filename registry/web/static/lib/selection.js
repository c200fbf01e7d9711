// The runs that are chosen for comparing, as {ref, label}.

import { page } from "./address.js";
import { Store } from "./store.js";

export const selection = new Store([], "selection");

export const isSelected = (ref) => selection.value.some((each) => each.ref === ref);

export function select(ref, label, isWanted) {
  const others = selection.value.filter((each) => each.ref !== ref);
  selection.set(isWanted ? [...others, { ref, label }] : others);
}

export const comparePage = () => page("compare", { run: selection.value.map((each) => each.ref) });
