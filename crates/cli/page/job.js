// One job. What its status tells comes first, and its ranks follow when its pods have been read.

import { useFeed } from "./api.js";
import { Charts } from "./charts.js";
import { count, duration, hours, percent, shortName, span, whole } from "./format.js";
import { Logs } from "./logs.js";
import { Badge, FeedState, Figure, Meter, Notice, html, useTitle } from "./parts.js";
import { Ranks, chosenIn } from "./ranks.js";
import { Stacks } from "./stacks.js";
import { Timeline } from "./timeline.js";
import { shareOfHeld } from "./usage.js";

/** @param {{ job: JobView, now: Time }} _ */
function Headline({ job, now }) {
  const time = job.ran ? `after ${span(...job.ran)}` : job.stateSince && `for ${span(job.stateSince, now)}`;
  const facts = [
    `${job.kind} in ${job.namespace}`,
    job.submittedBy && `submitted by ${shortName(job.submittedBy)}`,
    job.created && `${span(job.created, now)} old`,
    job.commit && `commit ${job.commit.slice(0, 10)}`,
  ];
  return html`<div class="headline">
      <h1>${job.name}</h1>
      <${Badge} tone=${job.tone}>${job.state} ${time}<//>
    </div>
    <p class="faint facts">${facts.filter(Boolean).join(" · ")}</p>`;
}

/** @param {{ holdup: Holdup | "unseen", now: Time }} _ */
function HoldupNotice({ holdup, now }) {
  if (holdup === "unseen") {
    return html`<${Notice} tone="busy" title="No operator has seen this job."
      >If that lasts, <code>kubectl train doctor</code> says why.<//
    >`;
  }
  const { blocked, inQueue, managedBy } = holdup;
  if (inQueue)
    return html`<${Notice} tone="idle" title="Queued.">It waits for Kueue to admit it from queue ${inQueue}.<//>`;
  if (!blocked)
    return html`<${Notice} tone="idle" title="Managed by ${managedBy}."
      >This cluster's operator makes no pods for it.<//
    >`;
  const title = `${blocked.reason}${blocked.since ? ` for ${span(blocked.since, now)}` : ""}`;
  return html`<${Notice} tone=${blocked.reason === "Queued" ? "idle" : "bad"} title=${title}>
    <pre>${blocked.message}</pre>
  <//>`;
}

/** @param {{ job: JobView, now: Time }} _ */
const Notices = ({ job, now }) =>
  html`${job.stateMessage && html`<${Notice} tone=${job.tone} title=${job.state}><pre>${job.stateMessage}</pre><//>`}
  ${job.holdup && html`<${HoldupNotice} holdup=${job.holdup} now=${now} />`}
  ${job.warnings.map((it) => html`<${Notice} tone="busy" title="${it.reason} for ${span(it.since, now)}"><pre>${it.message}</pre><//>`)}
  ${job.unappliedEdit && html`<${Notice} tone="busy" title="Edited:">${job.unappliedEdit}.<//>`}
  ${job.isSaving && html`<${Notice} tone="idle" title="Saving.">The ranks have been asked to save a checkpoint.<//>`}
  ${job.avoidedNodes.map((it) => html`<${Notice} tone="idle" title="Avoiding node ${it.name}">for another ${span(now, it.until)}: ${it.reason}<//>`)}`;

/** @param {{ page: JobPage, now: Time }} _ */
function Figures({ page: { job, usage, doneShare, lostShare, lostSeconds }, now }) {
  const { steps } = job;
  const bound = job.timeSpent?.lowerBound ? "+" : "";
  const restarts = count(job.restarts + job.containerRestarts, "restart");
  return html`<dl class="figures">
    ${
      (steps || job.progress) &&
      html`<${Figure}
        label=${steps ? "Step" : "Progress"}
        value=${steps ? whole(steps.done) + (steps.total ? ` of ${whole(steps.total)}` : "") : doneShare === null ? "–" : percent(doneShare)}
      >
        ${doneShare !== null && html`<${Meter} share=${doneShare} />`}
        ${steps ? steps.secondsPerStep && `${steps.secondsPerStep} s each` : job.progress}<//
      >`
    }
    ${
      steps &&
      html`<${Figure} label="Last save" value=${steps.lastSaved ? `step ${whole(steps.lastSaved.step)}` : "none seen"}>
        ${steps.lastSaved && `${span(steps.lastSaved.time, now)} ago`}<//
      >`
    }
    ${
      lostSeconds !== null &&
      html`<${Figure} label="Time lost" value=${duration(lostSeconds) + bound}>
        ${percent(lostShare ?? 0)}${bound && " or more"}${!!steps?.repeated && `, with ${count(steps.repeated, "step")} repeated`}<//
      >`
    }
    <${Figure} label="Replicas running" value="${whole(job.running)} of ${whole(job.wanted)}">
      attempt ${job.attempt}, ${restarts}${job.readySpares !== null && `, ${count(job.readySpares, "spare")} ready`}<//
    >
    ${
      (usage || job.wantedGpus > 0) &&
      html`<${Figure} label="GPUs held" value="${whole(usage?.gpus ?? 0)} of ${whole(job.wantedGpus)}">
        ${usage && `${hours(usage.heldSeconds)} GPU hours, ${shareOfHeld(usage, usage.keptSeconds)} kept`}<//
      >`
    }
  </dl>`;
}

/** @param {{ path: string }} _ */
export function Job({ path }) {
  /** @type {Snapshot<JobPage>} */
  const feed = useFeed(path);
  /** @type {Snapshot<RanksPage>} */
  const ranks = useFeed(`${path}/ranks`, 2000);
  const page = feed.data;
  useTitle(page?.job.name ?? "Job");
  if (!page) return html`<${FeedState} feed=${feed} />`;
  const { job } = page;
  const chosen = ranks.data && chosenIn(ranks.data, job);
  return html`<${Headline} job=${job} now=${feed.time} />
    <${FeedState} feed=${feed} />
    <${Notices} job=${job} now=${feed.time} />
    <${Figures} page=${page} now=${feed.time} />
    <${Timeline} page=${page} now=${feed.time} />
    <${Charts} page=${page} finer=${ranks.data?.curve ?? []} />
    <${Ranks} job=${job} feed=${ranks} chosen=${chosen} isTroubleTold=${Boolean(feed.trouble)} />
    ${chosen && job.hasSupervisor && job.running > 0 && html`<${Stacks} path=${path} replica=${chosen.replica} />`}
    ${chosen && html`<${Logs} path=${path} job=${job} ranks=${ranks.data} chosen=${chosen} />`}`;
}
