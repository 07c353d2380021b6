// Numbers as people read them.

export const percent = (share) => `${Number((share * 100).toFixed(share > 0.99 || share < 0.01 ? 1 : 0))}%`;
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
export const interval = ({ low, high }) => `${percent(low)} to ${percent(high)}`;

// A cost has no currency: it is in that of the model's price.
export function cost(amount) {
  const digits = amount >= 1 ? { minimumFractionDigits: 2, maximumFractionDigits: 2 } : { maximumSignificantDigits: 2 };
  return amount.toLocaleString([], digits);
}

// A time on an axis that spans so many milliseconds.
export function axisTime(time, span) {
  const day = span > 12 * 3600_000 && { weekday: "short" };
  const seconds = span < 300_000 && { second: "2-digit" };
  return new Date(time).toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", ...seconds });
}
