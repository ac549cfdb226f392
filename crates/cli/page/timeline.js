// A job's life on one line, and the first cause of each of its faults.

import { clock, count, duration, span, unixSeconds, whole } from "./format.js";
import { Card, html } from "./parts.js";
import { changed } from "./router.js";

/** In the order of the server's totals. @type {Activity[]} */
const ACTIVITIES = ["Queued", "Starting", "Training", "Stalled", "Recovering"];
const TICKS = [0, 0.25, 0.5, 0.75, 1];
/** Marks that are closer than this share of the line stand above each other. */
const CLOSE = 0.04;
/** The ranks may finish their step, and save, after a fault. */
const LAST_STEP_SECONDS = 60;

/**
 * The steps that each failure cost. Lost steps go to the first failure that came about when they ended, or later.
 * @param {JobView} job
 */
function costs(job) {
  /** @type {Map<FailureView, Repeat>} */
  const found = new Map();
  const repeats = job.steps?.repeats ?? [];
  repeats.forEach((repeat, position) => {
    const [end, next] = [unixSeconds(repeat.time), repeats[position + 1]];
    const gap = (/** @type {FailureView} */ it) => unixSeconds(it.time ?? "") - end;
    const isNearer = (/** @type {FailureView} */ it) =>
      !next || Math.abs(gap(it)) < Math.abs(unixSeconds(it.time ?? "") - unixSeconds(next.time));
    const near = job.failures.filter((it) => gap(it) > -LAST_STEP_SECONDS && isNearer(it) && !found.has(it));
    const [nearest] = near.sort((a, b) => Math.abs(gap(a)) - Math.abs(gap(b)));
    if (nearest) found.set(nearest, repeat);
  });
  return found;
}

/** @param {Repeat} repeat */
const describe = ({ resumedFrom, reached, seconds }) =>
  `${count(reached - resumedFrom, "step")} repeated, from ${whole(resumedFrom + 1)} to ${whole(reached)} (${duration(seconds)})`;

/** @param {{ failure: FailureView, number: number, cost?: Repeat, now: Time }} _ */
function Fault({ failure, number, cost, now }) {
  const { replica, rank, node, exitCode, time, attempt } = failure;
  const place = [rank !== undefined && `rank ${rank} in`, replica, node && `on ${node}`].filter(Boolean).join(" ");
  return html`<details class="fault" id="fault-${number}">
    <summary>
      <span class="mark">${number}</span>
      <strong
        >${failure.reason}${exitCode !== undefined && ` (exit ${exitCode})`}${failure.survived && ", survived"}</strong
      >
      <span>${place}</span>
      <span class="faint gist">${failure.message?.trim().split("\n").at(-1)}</span>
      <span class="faint"
        >${cost && `${count(cost.reached - cost.resumedFrom, "step")} repeated · `}${time && `${span(time, now)} ago`}</span
      >
    </summary>
    <pre>${failure.message}</pre>
    <p class="faint">
      In attempt ${attempt}${time && `, at ${clock(time, { withDay: true })}`}. ${cost && `${describe(cost)}. `}
      ${replica && html`<a href=${changed({ replica, rank, attempt })} onClick=${() => document.getElementById("log")?.focus()}>Show its log</a>`}
    </p>
  </details>`;
}

/** @param {number} number */
function reveal(number) {
  const fault = /** @type {HTMLDetailsElement} */ (document.getElementById(`fault-${number}`));
  fault.open = true;
  fault.querySelector("summary")?.focus();
}

/** @param {{ page: JobPage }} _ */
function Line({ page: { job, timeline, seconds } }) {
  const [start, end] = [unixSeconds(timeline[0].start), unixSeconds(timeline[timeline.length - 1].end)];
  const length = Math.max(end - start, 1);
  const at = (/** @type {number} */ time) => Math.min(Math.max((time - start) / length, 0), 1);
  const extent = (/** @type {number} */ from, /** @type {number} */ to) => ({
    left: `${at(from) * 100}%`,
    width: `${(at(to) - at(from)) * 100}%`,
  });
  /** @type {number[]} */
  const rows = [];
  const marks = job.failures.map((failure, position) => {
    const place = failure.time ? at(unixSeconds(failure.time)) : 0;
    const free = rows.findIndex((last) => place - last > CLOSE);
    const row = free < 0 ? rows.length : free;
    rows[row] = place;
    return html`<button
      class="mark"
      style=${{ left: `${place * 100}%`, "--row": row }}
      aria-label="Fault ${position + 1}: ${failure.reason}"
      title=${failure.reason}
      onClick=${() => reveal(position + 1)}
    >
      ${position + 1}
    </button>`;
  });
  const repeated = job.timeSpent?.repeatedSeconds ?? 0;
  /** @type {[string, string, number][]} */
  const totals = ACTIVITIES.map((activity, position) => [activity, activity.toLowerCase(), seconds?.[position] ?? 0]);
  totals.splice(3, 0, ["Repeated", `of it in ${count(job.steps?.repeated ?? 0, "repeated step")}`, repeated]);
  return html`<div class="marks" style=${{ "--rows": rows.length }}>${marks}</div>
    <div
      class="line"
      role="img"
      aria-label=${timeline.map((it) => `${it.activity ?? "Earlier"} for ${span(it.start, it.end)}`).join(", ")}
    >
      ${timeline.map(
        (it) =>
          html`<span
            class=${it.activity ?? "Earlier"}
            style=${extent(unixSeconds(it.start), unixSeconds(it.end))}
            title="${it.activity ?? "Earlier"} for ${span(it.start, it.end)}, from ${clock(it.start, { withDay: true })}"
          />`,
      )}
      ${job.steps?.repeats?.map((it) => html`<span class="Repeated" title=${describe(it)} style=${extent(unixSeconds(it.time) - it.seconds, unixSeconds(it.time))} />`)}
    </div>
    <div class="ticks faint">
      ${TICKS.map((share) => html`<span>${clock(start + share * length, { withDay: length > 43200, withSeconds: length < 3600 })}</span>`)}
    </div>
    <p class="legend">
      ${totals.filter(([, , total]) => total > 0).map(([look, name, total]) => html`<span><i class=${look} /><b>${duration(total)}</b> ${name}</span>`)}
      ${timeline[0].activity === null && html`<span><i class="Earlier" />only the totals are kept</span>`}
    </p>`;
}

/** @param {{ page: JobPage, now: Time }} _ */
export function Timeline({ page, now }) {
  const cost = costs(page.job);
  return html`<${Card} title="Timeline">
    ${page.timeline.length ? html`<${Line} page=${page} />` : html`<p class="faint">No time is on record for this job.</p>`}
    ${page.job.failures.map(
      (failure, position) =>
        html`<${Fault}
          key="${failure.time} ${failure.replica} ${failure.attempt}"
          failure=${failure}
          number=${position + 1}
          cost=${cost.get(failure)}
          now=${now}
        />`,
    )}
  <//>`;
}
