// A shot as the page shows it. Its `label` is what the log holds, and `state` what the user chose.

import { address, make, percent } from "./common.js";

export const LABELS = { yes: true, no: false, skip: null, open: null };
export const stateOf = (label) => (label == null ? "open" : label ? "yes" : "no");

function clock(seconds) {
  const text = new Date(1000 * seconds).toISOString();
  return text.slice(seconds < 3600 ? 14 : 11, 19);
}

export const title = (shot) => (shot.end_s ? `${shot.source} at ${clock(shot.start_s)}` : shot.id);

/** A shot from a table of features has no picture, and goes by its id. */
export function face(shot) {
  const src = shot.picture ?? (shot.source && address("media/keyframe", { id: shot.id }));
  const alt = shot.id ?? "An uploaded picture";
  return src
    ? make("img", { className: "face", alt, loading: "lazy", draggable: false, src })
    : make("span", { className: "face" }, shot.id);
}

export const choices = () =>
  ["Yes", "No", "Skip"].map((text) => make("button", { value: text.toLowerCase(), tabIndex: -1 }, text));

export function press(parent, state) {
  for (const button of parent.querySelectorAll("button:not([value=look])")) {
    button.setAttribute("aria-pressed", button.value === state);
  }
}

export function card(shot, withChance) {
  const verb = shot.end_s ? "Play" : shot.source ? "View" : "Why";
  const look = make("button", { value: "look", tabIndex: -1 }, verb);
  const guess = withChance && shot.label == null && shot.chance != null;
  shot.card = make(
    "article",
    { className: "card", tabIndex: -1, ariaLabel: title(shot) },
    face(shot),
    shot.source && make("span", { className: "tag name" }, title(shot)),
    guess && make("span", { className: "tag chance" }, percent(shot.chance)),
    make("div", { className: "choices" }, ...choices(), look),
  );
  shot.card.dataset.id = shot.id;
  paint(shot, shot.state ?? stateOf(shot.label));
  return shot.card;
}

export function paint(shot, state) {
  shot.state = state;
  if (!shot.card) return;
  shot.card.dataset.state = state;
  shot.card.classList.toggle("saving", LABELS[state] !== shot.label);
  press(shot.card, state);
}
