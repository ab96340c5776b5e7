// The panel that says how a concept is getting on.

import { face, title } from "./cards.js";
import { $, make, percent } from "./common.js";
import { view } from "./viewer.js";

const ROUNDS_SHOWN = 40;

export function showCounts({ yes, no }) {
  $("yes").textContent = yes.toLocaleString();
  $("no").textContent = no.toLocaleString();
}

export function showStanding(standing) {
  const { concept, depth, precision, next_precision, top, words, pictures } = standing;
  showCounts(standing);
  $("precision").textContent = percent(precision);
  $("rounds").replaceChildren(...rounds(standing).map(bar));
  $("outlook").textContent =
    precision == null
      ? "The ranking begins with the first yes."
      : `Estimated precision in the top ${depth}, by round.${
          next_precision == null ? "" : ` Among as many unlabelled shots it is ${percent(next_precision)}.`
        }`;
  $("hints").hidden = !words && !pictures.length;
  $("hint-words").textContent = words && `The words “${words}”`;
  $("hint-pictures").replaceChildren(...pictures.map((picture) => face({ picture })));
  $("drop-pictures").hidden = !pictures.length;
  $("glimpse").hidden = !top.length;
  $("top").replaceChildren(
    ...top.map((shot) => make("button", { title: title(shot), onclick: () => view(concept, shot) }, face(shot))),
  );
}

/** Pairs of a number of labels and the estimate then. They outlast a reload, and follow an undo. */
function rounds({ concept, yes, no, precision }) {
  const key = `rounds:${concept}`;
  const earlier = JSON.parse(sessionStorage.getItem(key) ?? "[]").filter(([labels]) => labels < yes + no);
  const all = [...earlier, ...(precision == null ? [] : [[yes + no, precision]])].slice(-ROUNDS_SHOWN);
  sessionStorage.setItem(key, JSON.stringify(all));
  return all;
}

function bar([labels, precision]) {
  const element = make("div", { title: `${percent(precision)} after ${labels} labels` });
  element.style.height = percent(precision);
  return element;
}
