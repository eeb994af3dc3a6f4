// Shows the page that the address's fragment names.

import { Shell } from "./lib/shell.js";
import { html, render } from "./lib/view.js";
import { ClusterPage } from "./pages/cluster.js";
import { ComparisonPage } from "./pages/comparison.js";
import { DatasetPage, DatasetsPage } from "./pages/datasets.js";
import { JobPage } from "./pages/job.js";
import { JobsPage } from "./pages/jobs.js";
import { ModelPage } from "./pages/model.js";
import { ModelsPage } from "./pages/models.js";

const LINKS = [["#/", "Cluster"], ["#/datasets", "Data sets"], ["#/jobs", "Jobs"], ["#/models", "Models"], ["docs", "API"]];
const PAGES = new Map([
  ["datasets", [DatasetsPage, DatasetPage]],
  ["jobs", [JobsPage, JobPage]],
  ["compare", [JobsPage, ComparisonPage]],
  ["models", [ModelsPage, ModelPage]],
]);

function show() {
  const [, kind = "", id] = location.hash.match(/^#\/(\w+)(?:\/(\w[\w.,-]*))?$/) ?? [];
  const Page = PAGES.get(kind)?.[id ? 1 : 0] ?? ClusterPage;
  render(html`<${Shell} links=${LINKS} current="#/${kind}"><${Page} key=${location.hash} id=${id} /><//>`, document.body);
}

addEventListener("hashchange", show);
show();
