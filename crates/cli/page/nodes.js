// The nodes that jobs' failures point at, with the evidence.

import { useFeed, withQuery } from "./api.js";
import { count, duration, span } from "./format.js";
import { Badge, Card, Empty, FeedState, html, useTitle, valueOf } from "./parts.js";
import { choose, jobPath, parameter, viewAddress } from "./router.js";

/** @param {{ avoided: NodeView["avoided"], now: Time }} _ */
function Verdict({ avoided: { everywhereUntil, namespaces = {} }, now }) {
  if (everywhereUntil) return html`<${Badge} tone="bad">All jobs avoid it for ${span(now, everywhereUntil)}<//>`;
  const avoiding = Object.entries(namespaces);
  if (!avoiding.length) return html`<${Badge} tone="idle">Not avoided yet<//>`;
  return avoiding.map(
    ([name, until]) => html`<${Badge} tone="busy">Jobs in ${name} avoid it for ${span(now, until)}<//>`,
  );
}

/** @param {{ node: NodeView, now: Time }} _ */
const Node = ({ node, now }) =>
  html`<${Card}
    title=${node.name}
    tools=${html`<span class="badges"><${Verdict} avoided=${node.avoided} now=${now} /></span>`}
  >
    <p class="faint">
      Jobs have lost ${duration(node.lostSeconds)} to ${count(node.evidence.length, "failure")} on it. After a repair,
      run${" "}
      <code>kubectl train nodes ${node.name} --clear</code>.
    </p>
    <table class="stacking">
      <thead>
        <tr>
          ${["Job", "When", "Cause", "Told by", "Lost"].map((name) => html`<th>${name}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${node.evidence.toReversed().map(
          (it) =>
            html`<tr>
              <th scope="row">
                <a href=${viewAddress(jobPath({ ...it, name: it.job }))}>${it.namespace}/${it.job}</a>
              </th>
              <td>${span(it.time, now)} ago</td>
              <td data-label="Cause">${it.reason}${it.exitCode !== undefined && ` (exit ${it.exitCode})`}</td>
              <td data-label="Told by">${it.fromCluster ? "the cluster" : "the program"}</td>
              <td data-label="Lost">${duration(it.lostSeconds)}</td>
            </tr>`,
        )}
      </tbody>
    </table>
  <//>`;

export function Nodes() {
  useTitle("Nodes");
  /** @type {Snapshot<NodeView[]>} */
  const feed = useFeed(withQuery("/nodes", { namespace: parameter("operator") }));
  return html`<h1>Suspect nodes</h1>
    ${
      (parameter("operator") || feed.trouble?.kind === "operatorUnknown") &&
      html`<p>
        <label>
          The operator's namespace
          <input
            placeholder="kubeflow"
            defaultValue=${parameter("operator")}
            onChange=${(/** @type {Event} */ event) => choose({ operator: valueOf(event).trim() })}
        /></label>
      </p>`
    }
    <${FeedState} feed=${feed} />
    ${feed.data?.length === 0 && html`<${Empty} title="No node is suspect">No failure of the last day points at one.<//>`}
    ${feed.data?.map((node) => html`<${Node} key=${node.name} node=${node} now=${feed.time} />`)}`;
}
