// Where the ranks are in their code. They are read only on request, since that takes an exec into each pod.

import { useState } from "preact/hooks";
import { ask, withQuery } from "./api.js";
import { clock, count } from "./format.js";
import { Card, FeedState, Notice, html } from "./parts.js";

const NAMES_SHOWN = 6;

/** @param {{ group: StackGroup, isOpen: boolean }} _ */
function Group({ group: { names, frames, condition }, isOpen }) {
  const more = names.length > NAMES_SHOWN ? ` and ${count(names.length - NAMES_SHOWN, "other")}` : "";
  return html`<details class="stack" open=${isOpen}>
    <summary>
      <strong>${names.slice(0, NAMES_SHOWN).join(", ")}${more}</strong>
      <span class="faint">${condition ?? `in ${frames.at(-1)?.function}`}</span>
    </summary>
    <pre>${frames.map((it) => html`${it.function} <span class="faint">${it.file}:${it.line}</span>${"\n"}`)}</pre>
  </details>`;
}

/** @param {{ path: string, replica: string }} _ */
export function Stacks({ path, replica }) {
  const [read, setRead] = useState(
    /** @type {Snapshot<{ groups: StackGroup[], troubles: string[][] }> | null} */ (null),
  );
  const isBusy = Boolean(read && !read.data && !read.trouble);
  const take = async (/** @type {string | null} */ replica) => {
    if (isBusy) return;
    setRead({ data: null, time: "", trouble: null });
    setRead(await ask(withQuery(`${path}/stacks`, { replica })));
  };
  const tools = html`<span class="tools">
    <button aria-disabled=${isBusy} onClick=${() => take(replica)}>Read ${replica}</button>
    <button aria-disabled=${isBusy} onClick=${() => take(null)}>Read all ranks</button>
  </span>`;
  const [silent] = read?.data?.troubles ?? [];
  return html`<${Card} title="Stacks" tools=${tools}>
    ${read && html`<${FeedState} feed=${read} />`}
    <p class="faint">
      ${read?.data && `Read at ${clock(read.time)}. `}Equal stacks are grouped. The rarest comes first, since a hang is
      usually where few ranks are.
    </p>
    ${silent && html`<${Notice} tone="busy" title="${count(read?.data?.troubles.length ?? 0, "pod")} gave none."><pre>${silent.join(": ")}</pre><//>`}
    ${read?.data?.groups.map((group, position) => html`<${Group} group=${group} isOpen=${position === 0} />`)}
  <//>`;
}
