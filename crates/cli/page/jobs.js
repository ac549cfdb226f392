// The list of jobs.

import { useLayoutEffect, useRef } from "preact/hooks";
import { useFeed, withQuery } from "./api.js";
import { count, percent, shortName, span, whole } from "./format.js";
import { Badge, Choice, Empty, FeedState, Meter, Notice, html, useTitle, valueOf } from "./parts.js";
import { changed, choose, jobPath, parameter, viewAddress } from "./router.js";

const ROWS_ON_A_PAGE = 100;

const hasEnded = (/** @type {Row} */ job) => job.state === "Succeeded" || job.state === "Failed";

/** @type {[string, string, (job: Row) => boolean][]} */
const STATES = [
  ["", "All", () => true],
  ["trouble", "In trouble", (job) => !hasEnded(job) && job.troubles.some((word) => word !== "Queued")],
  ["running", "Running", (job) => job.state === "Running" || job.state === "Restarting"],
  ["waiting", "Waiting", (job) => ["New", "Created", "Suspended"].includes(job.state)],
  ["succeeded", "Succeeded", (job) => job.state === "Succeeded"],
  ["failed", "Failed", (job) => job.state === "Failed"],
];

/** By their keys in the address. A column of figures sorts the largest first, unless it is reversed.
 * @type {Record<string, { title: string, key: (job: Row) => string | number, isFigure?: boolean }>} */
const COLUMNS = {
  name: { title: "Job", key: (job) => job.name },
  state: { title: "State", key: (job) => job.state },
  owner: { title: "Owner", key: (job) => shortName(job.owner ?? "") },
  progress: { title: "Progress", key: (job) => -(job.doneShare ?? -1) },
  gpus: { title: "GPUs", key: (job) => -job.heldGpus - job.wantedGpus / 1e9, isFigure: true },
  restarts: { title: "Restarts", key: (job) => -job.restarts, isFigure: true },
  lost: { title: "Time lost", key: (job) => -(job.lostShare ?? -1), isFigure: true },
  age: { title: "Age", key: (job) => -Date.parse(job.created ?? ""), isFigure: true },
};

const sortColumn = () => (Object.hasOwn(COLUMNS, parameter("sort")) ? parameter("sort") : "age");

/** @param {Row[]} jobs */
function sorted(jobs) {
  const [{ key }, sign] = [COLUMNS[sortColumn()], parameter("reverse") ? -1 : 1];
  const order = (/** @type {string | number} */ a, /** @type {string | number} */ b) => Number(a > b) - Number(a < b);
  const keyed = jobs.map((job) => ({ job, first: key(job), then: `${job.name} ${job.namespace} ${job.kind}` }));
  return keyed.sort((a, b) => sign * order(a.first, b.first) || order(a.then, b.then)).map(({ job }) => job);
}

/** By all but the state, whose tabs count the rest. @param {Row[]} jobs */
function filtered(jobs) {
  const [words, kind, owner] = [parameter("q").toLowerCase().split(/\s+/), parameter("kind"), parameter("owner")];
  return jobs.filter((job) => {
    const text = [`${job.namespace}/${job.name}`, job.owner, job.kind, job.state, ...job.troubles]
      .join(" ")
      .toLowerCase();
    return (
      (!kind || job.kind === kind) && (!owner || job.owner === owner) && words.every((word) => text.includes(word))
    );
  });
}

/** @param {{ all: Row[], found: Row[] }} _ */
function Filters({ all, found }) {
  const search = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => {
    const focus = (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      search.current?.focus();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  const menu = (/** @type {"kind" | "owner"} */ field, /** @type {string} */ label) => {
    const values = [...new Set([parameter(field), ...all.map((job) => job[field] ?? "")])].filter(Boolean).sort();
    return html`<${Choice}
      label=${label}
      value=${parameter(field)}
      options=${[["", `Any ${field}`], ...values.map((value) => [value, shortName(value)])]}
      onChoice=${(/** @type {string} */ value) => choose({ [field]: value, page: null })}
    />`;
  };
  return html`<div class="filters">
    <nav class="tabs" aria-label="States">
      ${STATES.map(
        ([key, name, test]) =>
          html`<a href=${changed({ state: key, page: null })} aria-current=${key === parameter("state")}>
            ${name} <span class="faint">${whole(found.filter(test).length)}</span></a
          >`,
      )}
    </nav>
    <input
      ref=${search}
      type="search"
      aria-label="Filter"
      placeholder="Filter (press /)"
      value=${parameter("q")}
      onInput=${(/** @type {Event} */ event) => choose({ q: valueOf(event), page: null })}
    />
    ${menu("kind", "Kind")} ${menu("owner", "Owner")}
  </div>`;
}

function Heading() {
  const isReversed = Boolean(parameter("reverse"));
  return html`<tr>
    ${Object.entries(COLUMNS).map(([key, { title, isFigure }]) => {
      const isChosen = key === sortColumn();
      const isDescending = ["progress", "gpus", "restarts", "lost"].includes(key) !== isReversed;
      return html`<th
        class=${isFigure ? "number" : ""}
        aria-sort=${isChosen ? (isDescending ? "descending" : "ascending") : null}
      >
        <a href=${changed({ sort: key, reverse: isChosen && !isReversed ? 1 : null, page: null })}>${title}</a>
      </th>`;
    })}
  </tr>`;
}

/** @param {{ job: Row, now: Time, withNamespace: boolean }} _ */
const JobRow = ({ job, now, withNamespace }) =>
  html`<tr>
    <th scope="row">
      <a href=${viewAddress(jobPath(job))}>${job.name}</a>
      <small>${job.kind}${withNamespace && ` in ${job.namespace}`}</small>
    </th>
    <td class="badges">
      <${Badge} tone=${job.tone}>${job.state}<//>
      ${job.troubles.map((word) => html`<${Badge} tone=${job.tone === "bad" ? "bad" : "busy"}>${word}<//>`)}
    </td>
    <td data-label="Owner" title=${job.owner}>${job.owner && shortName(job.owner)}</td>
    <td class="progress">
      ${job.doneShare !== null && html`<${Meter} share=${job.doneShare} />`}${job.progress && html`<small>${job.progress}</small>`}
    </td>
    <td data-label="GPUs" class="number">
      ${job.heldGpus + job.wantedGpus > 0 && `${whole(job.heldGpus)}/${whole(job.wantedGpus)}`}
    </td>
    <td data-label="Restarts" class="number">${job.restarts > 0 && job.restarts}</td>
    <td data-label="Time lost" class="number">
      ${job.lostShare !== null && html`${percent(job.lostShare)}${job.lowerBound && "+"} <${Meter} kind="Stalled" share=${job.lostShare} />`}
    </td>
    <td data-label="Age" class="number">${job.created && span(job.created, now)}</td>
  </tr>`;

/** @param {{ jobs: Row[], now: Time, withNamespace: boolean }} _ */
function Table({ jobs, now, withNamespace }) {
  const pages = Math.ceil(jobs.length / ROWS_ON_A_PAGE);
  const page = Math.min(Math.max(parseInt(parameter("page")) || 1, 1), pages);
  const shown = sorted(jobs).slice((page - 1) * ROWS_ON_A_PAGE, page * ROWS_ON_A_PAGE);
  return html`<div class="card flush">
      <table class="stacking" aria-label="Jobs">
        <thead>
          <${Heading} />
        </thead>
        <tbody>
          ${shown.map((job) => html`<${JobRow} key=${jobPath(job)} job=${job} now=${now} withNamespace=${withNamespace} />`)}
        </tbody>
      </table>
    </div>
    <footer class="pages">
      <span class="faint"
        >${count(jobs.length, "job")}${pages > 1 && `, page ${page} of ${pages}`}.
        ${shown.some((job) => job.lowerBound) && " A plus marks a lower bound, for a job whose steps the operator cannot see."}</span
      >
      ${page > 1 && html`<a class="button" href=${changed({ page: page - 1 })}>Previous</a>`}
      ${page < pages && html`<a class="button" href=${changed({ page: page + 1 })}>Next</a>`}
    </footer>`;
}

/** @param {string | null} namespace @returns {Snapshot<JobList>} */
export const useJobs = (namespace) => useFeed(withQuery("/jobs", { namespace }));

/** @param {{ feed: Snapshot<JobList> }} _ */
export const ListState = ({ feed }) =>
  html`<${FeedState} feed=${feed} /> ${
      !!feed.data?.forbidden.length &&
      html`<${Notice} tone="idle" title="Some jobs may be missing.">
        You may not list these kinds: ${feed.data.forbidden.join(", ")}.<//
      >`
    }`;

/** @param {{ namespace: string | null }} _ */
export function Jobs({ namespace }) {
  useTitle("Jobs");
  const feed = useJobs(namespace);
  const body = (/** @type {Row[]} */ all) => {
    if (!all.length) {
      return html`<${Empty} title="No jobs in ${namespace ? `namespace ${namespace}` : "any namespace"}">
        Start one with <code>kubectl train submit</code>, and it appears here.<//
      >`;
    }
    const found = filtered(all);
    const jobs = found.filter((STATES.find(([key]) => key === parameter("state")) ?? STATES[0])[2]);
    return html`<${Filters} all=${all} found=${found} /> ${
        jobs.length
          ? html`<${Table} jobs=${jobs} now=${feed.time} withNamespace=${!namespace} />`
          : html`<${Empty} title="No job matches"
              ><a href=${viewAddress("/jobs")}>Show all ${count(all.length, "job")}</a><//
            >`
      }`;
  };
  return html`<h1>Jobs</h1>
    <${ListState} feed=${feed} />${feed.data && body(feed.data.jobs)}`;
}
