// Metrics in tables, and a search's leaderboard.

import { figure, percent, settings } from "../lib/format.js";
import { Section, Table } from "../lib/layout.js";
import { html } from "../lib/view.js";

// The rows that say most about a model come first.
export const ROLES = {
  cross_validation: "Mean of folds",
  cross_validation_std: "Standard deviation",
  validation: "Validation",
  out_of_bag: "Out of bag",
  train: "Training",
};
const HEADLINES = ["ndcg", "auc", "accuracy", "rmse"];

export const namesIn = (...sets) =>
  [...new Set(sets.flatMap((set) => Object.keys(set ?? {})))].filter((name) => !/^(true|false|confusion)_/.test(name));

const rolesIn = (metrics) => Object.keys(ROLES).filter((role) => namesIn(metrics?.[role]).length);

// Returns the one metric that a list shows, with the rows that it was measured on.
export function headline({ metrics, request }) {
  const [role] = rolesIn(metrics);
  if (!role) return null;
  const names = namesIn(metrics[role]);
  const name = [request?.params.eval_metric, ...HEADLINES].find((one) => names.includes(one)) ?? names[0];
  return html`${name} ${figure(metrics[role][name])} <small>${ROLES[role].toLowerCase()}</small>`;
}

export function MetricsTable({ metrics }) {
  const roles = rolesIn(metrics);
  const rows = namesIn(...roles.map((role) => metrics[role])).map((name) => [name, ...roles.map((role) => figure(metrics[role][name]))]);
  return html`<${Table} titles=${["Metric", ...roles.map((role) => ROLES[role])]} rows=${rows} />`;
}

export function Leaderboard({ of: { metric, estimate, trials } }) {
  const row = (trial) =>
    [trial.number, trial.learner, trial.detail ?? figure(trial.score), trial.weight ? percent(trial.weight) : "–", trial.iterations, settings(trial.params)];
  return html`
    <${Section} title="Leaderboard">
      ${estimate != null && html`<p>On new rows, expect a ${metric} of about ${figure(estimate)}.</p>`}
      <${Table} isList titles=${["Trial", "Learner", metric, "Weight", "Iterations", "Settings"]} rows=${trials.map(row)} />
    <//>`;
}
