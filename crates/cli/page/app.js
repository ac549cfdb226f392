// The frame of the page, and which view an address shows.

import { render } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { signIn, useFeed } from "./api.js";
import { Job } from "./job.js";
import { Jobs } from "./jobs.js";
import { Nodes } from "./nodes.js";
import { FeedState, html } from "./parts.js";
import { changed, go, parameter, useRouter, viewAddress } from "./router.js";
import { GpuTime } from "./usage.js";

const ALL = "*";
const TABS = [
  ["/jobs", "Jobs"],
  ["/usage", "GPU time"],
  ["/nodes", "Nodes"],
];

/** @param {{ namespace: string | null }} _ null for all */
function NamespaceField({ namespace }) {
  const submit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const typed = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)).get("namespace");
    go(changed({ in: `${typed}`.trim() || ALL, page: null }));
  };
  return html`<form class="place" onSubmit=${submit}>
    <label>
      <span class="faint">Namespace</span>
      <input
        name="namespace"
        key=${namespace}
        defaultValue=${namespace ?? ""}
        placeholder="all"
        size="12"
        spellcheck=${false}
      />
    </label>
    ${namespace && html`<a href=${changed({ in: ALL, page: null })}>All namespaces</a>`}
  </form>`;
}

function App() {
  useRouter();
  /** @type {Snapshot<Session>} */
  const session = useFeed("/session");
  const [, view, ...job] = location.pathname.split("/");
  const tab = `/${view || "jobs"}`;
  const chosen = parameter("in") || session.data?.namespace;
  const namespace = chosen && chosen !== ALL ? chosen : null;

  // After a change of view, the keyboard goes on from the top of the new one.
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const shown = useRef(location.pathname);
  useEffect(() => {
    if (shown.current !== location.pathname) main.current?.focus({ preventScroll: true });
    shown.current = location.pathname;
  });

  const content = () => {
    if (!session.data) return html`<${FeedState} feed=${session} />`;
    if (job.length) return html`<${Job} key=${location.pathname} path=${location.pathname} />`;
    if (tab === "/nodes") return html`<${Nodes} />`;
    return html`<${tab === "/usage" ? GpuTime : Jobs} namespace=${namespace} />`;
  };
  return html`<header class="top">
      <img src="/page/icon.svg" alt="" width="24" height="24" />
      <nav aria-label="Views">
        ${TABS.map(([path, name]) => html`<a href=${viewAddress(path)} aria-current=${path === tab ? "page" : null}>${name}</a>`)}
      </nav>
      ${session.data && !job.length && tab !== "/nodes" && html`<${NamespaceField} namespace=${namespace} />`}
      ${session.data?.context && html`<span class="context"><span class="faint">Context</span> ${session.data.context}</span>`}
    </header>
    <main ref=${main} tabindex="-1">${content()}</main>`;
}

addEventListener("hashchange", signIn);
await signIn();
render(html`<${App} />`, document.body);
