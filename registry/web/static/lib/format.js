// Values as people read them.

export function show(value) {
  if (value == null) return "";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "bigint") return value.toLocaleString("en-US");
  if (typeof value !== "number") return String(value);
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return Number(value.toPrecision(4)).toExponential();
  return size >= 1e3
    ? value.toLocaleString("en-US", { maximumFractionDigits: size < 1e5 ? 1 : 0 })
    : `${Number(value.toPrecision(4))}`;
}

/** A result is held against rules and ranks, so it is never rounded: … says that digits go on. */
export function result(value, error) {
  if (value == null) return "";
  const exact = Number(value.toPrecision(15));
  const isExtreme = exact && (Math.abs(exact) < 1e-4 || Math.abs(exact) >= 1e15);
  const digits = Math.max(6, Math.floor(Math.log10(Math.abs(exact) || 1)) + 2);
  const style = { notation: isExtreme ? "scientific" : "standard", roundingMode: "trunc" };
  const text = (most, least = 1) =>
    exact.toLocaleString("en-US", {
      ...style,
      maximumSignificantDigits: most,
      minimumSignificantDigits: least,
    });
  const shown = isExtreme || digits > 15 ? 6 : digits;
  const figure =
    text(shown) === text(15) ? text(shown) : text(shown, shown).replace(/(?=E|$)/, "…");
  return figure.replace("E", "e") + (error ? ` ± ${show(Number(error.toPrecision(2)))}` : "");
}

export const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

/** Short labels of an axis, with as many digits as it takes to tell them apart. */
export function tickLabels(values) {
  const shown = values.filter((value) => value != null);
  for (let digits = 3; ; digits++) {
    const labels = values.map((value) => {
      if (value == null) return null;
      const isExtreme = value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15);
      const notation = isExtreme ? "scientific" : Math.abs(value) >= 1e4 ? "compact" : "standard";
      const style = { notation, maximumSignificantDigits: digits + 1, useGrouping: false };
      return value.toLocaleString("en-US", style).replace("E", "e");
    });
    if (digits > 14 || new Set(labels.filter(Boolean)).size === shown.length) return labels;
  }
}

export const counted = (count, noun) => `${show(count)} ${noun}${count === 1 ? "" : "s"}`;
export const when = (time) => (time ? time.slice(0, 16).replace("T", " ") : "");
export const withError = (value, error) =>
  error ? `${show(value)} ± ${show(Number(error.toPrecision(2)))}` : show(value);
export const scoreText = (score, isBorrowed) =>
  show(score) + (score != null && isBorrowed ? " (from the curve)" : "");
export const interval = (low, high) => (low == null ? "" : `${show(low)} to ${show(high)}`);
export const better = (direction) => `${direction === "min" ? "lower" : "higher"} is better`;

/** What the score of a run or a behavior measures. */
export const scoredBy = (scored) =>
  scored.score_direction &&
  [scored.score_curve ?? scored.score_name, scored.task].filter(Boolean).join(" on ") +
    (scored.objective ? ` with ${scored.objective}` : "");

export function bytes(count) {
  if (!count) return "";
  const power = Math.min(Math.floor(Math.log10(count + 0.5) / 3), 4);
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds == null) return "";
  const [amount, unit] =
    seconds < 59.5
      ? [seconds, "s"]
      : seconds < 3570
        ? [seconds / 60, "min"]
        : [seconds / 3600, "h"];
  const isWhole = amount >= 10 || (unit === "s" && amount >= 1);
  return `${show(isWhole ? Math.round(amount) : Number(amount.toPrecision(2)))} ${unit}`;
}

/** A side of a difference. A setting can also be the word "none", or empty. */
export const side = (value) => (value == null ? "(not set)" : value || '""');
export const changed = ({ key, before, after }) => `${key}: ${side(before)} → ${side(after)}`;

/** A name's last part, or last two where the last says nothing, and the folder before that. */
export function splitName(name) {
  const parts = name.split("/");
  const at = Math.max(
    0,
    parts.length - (/^(training|version_\d+|\d+)$/.test(parts.at(-1)) ? 2 : 1),
  );
  return [parts.slice(0, at).join("/"), parts.slice(at).join("/")];
}

export const forShell = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
