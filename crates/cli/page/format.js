// Figures as text, in the same forms as on the command line.

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const WHOLE = new Intl.NumberFormat("en");

/** In its two largest units, as in 1h30m. @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  const largest = UNITS.findIndex(([, size]) => whole >= size);
  if (largest < 0 || largest === UNITS.length - 1) return `${whole}s`;
  const [[unit, size], [nextUnit, nextSize]] = UNITS.slice(largest);
  return `${Math.floor(whole / size)}${unit}${Math.floor((whole % size) / nextSize)}${nextUnit}`;
}

/** @param {Time} time */
export const unixSeconds = (time) => Date.parse(time) / 1000;

/** @param {Time} from @param {Time} to */
export const span = (from, to) => duration(unixSeconds(to) - unixSeconds(from));

/** @param {Time | number} time as text, or in Unix seconds */
export function clock(time, { withDay = false, withSeconds = true } = {}) {
  const day = withDay ? /** @type {const} */ ({ month: "short", day: "numeric" }) : {};
  return new Date(typeof time === "number" ? time * 1000 : time).toLocaleString("en", {
    ...day,
    hour: "2-digit",
    minute: "2-digit",
    second: withSeconds ? "2-digit" : undefined,
    hourCycle: "h23",
  });
}

/** @param {number} number */
export const whole = (number) => WHOLE.format(number);

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

/** To three significant digits. @param {number} number */
export const brief = (number) => `${Number(number.toPrecision(3))}`;

/** @param {number} seconds */
export function hours(seconds) {
  const hours = seconds / 3600;
  return hours < 100 ? hours.toFixed(hours < 10 ? 2 : 1) : whole(Math.round(hours));
}

/** A service account goes by its own name. @param {string} user */
export const shortName = (user) => user.replace(/^system:serviceaccount:[^:]*:/, "");
