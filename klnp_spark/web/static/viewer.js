// One shot, large: playing, with the labelled shots that lie behind its score.

import { choices, face, press, stateOf, title } from "./cards.js";
import { $, ask, inTurn, make, percent, request } from "./common.js";

export let viewed = null;
let film = null;

$("viewer-choices").append(...choices());
// The dialog's own `close` event comes a frame late, by when the next key may have been pressed.
$("close").onclick = $("viewer").oncancel = close;
$("viewer").onclose = () => $("viewer").open || close();

export function close() {
  viewed = null;
  $("screen").replaceChildren();
  $("viewer").close();
}

export function view(concept, shot) {
  viewed = shot;
  shot.state ??= stateOf(shot.label);
  $("viewer-name").textContent = title(shot);
  $("viewer-chance").textContent = "";
  $("viewer-fault").hidden = true;
  $("reasons").replaceChildren();
  $("screen").replaceChildren(...(shot.source ? [face(shot)] : []));
  press($("viewer-choices"), shot.state);
  if (!$("viewer").open) $("viewer").showModal();
  if (shot.source) play(shot).catch((error) => viewed === shot && showFault(error));
  inTurn(() => viewed === shot && explain(concept, shot));
}

export function showFault(error) {
  $("viewer-fault").textContent = error.message;
  $("viewer-fault").hidden = false;
}

async function play(shot) {
  // Shots that the user only passes through are not converted.
  await new Promise((resume) => setTimeout(resume, 120));
  if (viewed !== shot) return;
  const blob = await (await request("GET", "media/shot", { id: shot.id })).blob();
  if (viewed !== shot) return;
  URL.revokeObjectURL(film);
  film = URL.createObjectURL(blob);
  const playing = { autoplay: true, loop: true, muted: true, controls: true, playsInline: true };
  $("screen").replaceChildren(
    shot.end_s ? make("video", { src: film, ...playing }) : make("img", { src: film, alt: shot.id }),
  );
}

async function explain(concept, shot) {
  const { reasons, chance } = await ask("GET", "api/reasons", { concept, id: shot.id });
  if (viewed !== shot) return;
  const guessed = chance != null && shot.label == null;
  $("viewer-chance").textContent = guessed ? `About ${percent(chance)} likely` : "";
  $("reasons-title").hidden = !reasons.length;
  $("reasons").replaceChildren(...reasons.map((reason) => tile(concept, reason)));
}

function tile(concept, reason) {
  const state = stateOf(reason.label);
  const pull = `${state} ${reason.pull > 0 ? "+" : "−"}${Math.abs(reason.pull).toFixed(2)}`;
  const onclick = () => reason.id && view(concept, reason);
  const element = make("button", { title: reason.id ?? "", onclick }, face(reason), make("small", {}, pull));
  element.dataset.state = state;
  return element;
}
