// Numbers, times and errors as text.

/** @param {Intl.NumberFormatOptions} options @returns {(value: number) => string} */
function formatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (Number.isFinite(value) ? format(value) : "–");
}

const whole = formatter({ maximumFractionDigits: 0 });
export const short = formatter({ maximumSignificantDigits: 3, notation: "compact" });
export const percent = formatter({ maximumFractionDigits: 1, style: "percent", roundingMode: "trunc" });
/** For shares that are often far below 1%. */
export const share = formatter({ maximumSignificantDigits: 2, style: "percent" });
/** @param {number} n */
export const count = (n) => (n < 1e7 ? whole(n) : short(n));
/** @param {number} n */
export const plural = (n, one = "", many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
/** @param {number} at */
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {number} seconds */
export function duration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  if (seconds === 0) return "0 s";
  if (seconds < 0.0009995) return `${short(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${short(seconds * 1e3)} ms`;
  if (seconds < 60) return `${short(seconds)} s`;
  const [days, hours, minutes] = [86400, 3600, 60].map((unit) => Math.floor(seconds / unit));
  if (days) return `${whole(days)} d ${hours % 24} h`;
  return hours ? `${hours} h ${minutes % 60} min` : `${minutes} min ${Math.floor(seconds % 60)} s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error)).replace(/\.?$/, ".");
