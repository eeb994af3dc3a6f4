// Shows the view that the address's fragment names.

import { datasetPage, datasetsPage } from "./datasets.js";
import { h } from "./dom.js";
import { clusterPage, jobPage, jobsPage } from "./jobs.js";
import { modelPage, modelsPage } from "./models.js";

const PAGES = new Map([
  ["datasets", ["Data sets", datasetsPage, datasetPage]],
  ["jobs", ["Jobs", jobsPage, jobPage]],
  ["models", ["Models", modelsPage, modelPage]],
]);

async function show(event) {
  const hash = location.hash;
  const [, kind = "", id] = hash.match(/^#\/(\w+)(?:\/([\w][\w.-]*))?$/) ?? [];
  const [title, list, one] = PAGES.get(kind) ?? ["Cluster", clusterPage, clusterPage];
  const content = await (id ? one(id) : list()).catch((error) => h("p", { role: "alert" }, error.message));
  if (hash !== location.hash) return;
  const heading = h("h1", { tabindex: -1 }, id ?? title);
  document.title = `${heading.textContent} · shardfit`;
  document.querySelector("main").replaceChildren(h("div", {}, heading, content));
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${kind}` ? "page" : null;
  if (event) heading.focus();
}

addEventListener("hashchange", show);
show();
