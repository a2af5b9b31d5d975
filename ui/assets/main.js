// The route table, which maps URL patterns to view functions.

import { startRouter } from "./core/router.js";
import { renderDatasetView } from "./datasets/dataset.js";
import { renderJobView } from "./jobs/job.js";
import { renderDatasetsView, renderHomeView, renderJobsView, renderNetworksView } from "./lists.js";
import { renderNetworkView } from "./networks/network.js";

startRouter([
  [/^\/ui\/?$/, renderHomeView],
  [/^\/ui\/datasets\/?$/, renderDatasetsView],
  [/^\/ui\/datasets\/([^/]+)\/?$/, renderDatasetView],
  [/^\/ui\/networks\/?$/, renderNetworksView],
  [/^\/ui\/networks\/([^/]+)(?:\/(predict|columns|studies|versions))?\/?$/, renderNetworkView],
  [/^\/ui\/jobs\/?$/, renderJobsView],
  [/^\/ui\/jobs\/([^/]+)\/?$/, renderJobView],
]);
