// Starting a full propagation, and following it.

import { $, ask, complain, inTurn } from "./common.js";

let timer;

export function showNews(news) {
  $("run-status").textContent = news ? "New labels since the last run" : "";
}

export async function followRun(method = "GET") {
  clearTimeout(timer);
  const { state, seconds, lines } = await ask(method, "api/run");
  const step = lines.findLast((line) => !line.startsWith("Note:")) ?? "starting ...";
  $("run").hidden = state === "idle";
  $("run").className = state;
  $("run-bar").hidden = !($("propagate").disabled = state === "running");
  $("run-lines").textContent = lines.join("\n");
  $("run-step").textContent = {
    running: `Propagating, ${seconds} s: ${step}`,
    done: `Propagated in ${seconds} s. klnp export writes the scores of every shot.`,
    failed: `The run stopped. ${lines.findLast((line) => line.startsWith("Error:")) ?? step}`,
  }[state];
  if (state === "running") timer = setTimeout(poll, 700);
  if (state === "done") showNews((await ask("GET", "api/archive")).news);
}

function poll() {
  followRun().catch((error) => {
    $("propagate").disabled = false;
    complain(error);
  });
}

$("propagate").onclick = () => inTurn(() => followRun("POST"));
