// The grid of shots: labelling, undo, and moving on.

import { LABELS, card, paint, press, stateOf } from "./cards.js";
import { $, ask, complain, inTurn, make } from "./common.js";
import { showNews } from "./run.js";
import { showCounts, showStanding } from "./standing.js";
import { showFault, view, viewed } from "./viewer.js";

export const desk = { concept: null, tab: null, shots: [], at: 0, busy: false };
let batch = null; // it waits while the user looks at another tab
let done = []; // for undo: the shots that each action changed, and the batch that it was in

export const link = (concept, tab) => `#${new URLSearchParams({ concept, tab })}`;
const open = () => desk.shots.filter((shot) => shot.state === "open");
const sync = () => ($("undo").disabled = !done.length);

export function enter(concept, tab) {
  if (concept !== desk.concept) [batch, done] = [null, []];
  Object.assign(desk, { concept, tab });
  show([]);
  $("note").hidden = $("more").hidden = true;
  return tab === "label" && batch ? showBatch() : load();
}

/** After the words or pictures have changed, the waiting batch is out of date. */
export const forgetBatch = () => (batch = null);

export function load(start = 0, skipped = () => []) {
  const { concept, tab } = desk;
  setBusy(true);
  return inTurn(async () => {
    const slow = setTimeout(() => say("Reading the archive and its models…"), 700);
    try {
      const answer = await (tab === "label"
        ? ask("POST", "api/batch", { concept }, skipped())
        : ask("GET", "api/shots", { concept, start, ...filter(tab) }));
      if (concept === desk.concept && tab === desk.tab) receive(answer, start);
    } finally {
      clearTimeout(slow);
      setBusy(false);
    }
  });
}

function filter(tab) {
  if (tab === "start") return { kind: "found", text: $("find").elements.text.value };
  return { kind: document.querySelector(`[name=${tab}]:checked`).value };
}

function receive(answer, start) {
  $("concept").textContent = answer.concept;
  showStanding(answer);
  $("more").hidden = !answer.more;
  if (desk.tab === "label") {
    batch = answer;
    return showBatch();
  }
  show([...desk.shots.slice(0, start), ...answer.shots], start);
  const notes = { start: "Say yes to a shot that shows it, then go on to Label." };
  say(desk.shots.length ? notes[desk.tab] : "There are no such shots.");
}

function showBatch(at = 0) {
  show(batch.shots, at);
  if (!batch.shots.length) return say("Every shot here is labelled or skipped.");
  if (batch.precision != null) return say(batch.searching && batch.yes + batch.no < 20 && "These come from a sample, while the whole archive is searched for the next batch.");
  const examples = make("a", { href: link(desk.concept, "start") }, "start from an example");
  say("A spread of the archive. Say yes to any shot that shows it, or ", examples, ".");
}

function say(...parts) {
  $("note").hidden = !parts[0];
  $("note").replaceChildren(...parts.filter(Boolean));
}

function setBusy(busy) {
  desk.busy = busy;
  $("grid").classList.toggle("busy", busy);
  $("grid").ariaBusy = busy;
}

function show(shots, at = 0) {
  desk.shots = shots;
  $("grid").classList.toggle("batch", desk.tab === "label");
  $("grid").replaceChildren(...shots.map((shot) => card(shot, desk.tab === "ranking")));
  if (!at) $("desk").scrollTop = 0;
  move(at);
  showButtons();
}

function showButtons() {
  const [labelling, left] = [desk.tab === "label", open().length];
  $("next").hidden = !labelling;
  $("rest").hidden = !labelling || !left;
  $("next").firstChild.data = left ? "Skip the rest " : "Next batch ";
  $("next").classList.toggle("primary", !left);
  sync();
}

export function move(to) {
  desk.at = Math.max(0, Math.min(to, desk.shots.length - 1));
  desk.shots.forEach((shot, at) => shot.card.classList.toggle("here", at === desk.at));
  const shot = desk.shots[desk.at];
  if (viewed && shot) view(desk.concept, shot);
  shot?.card.scrollIntoView({ block: "nearest" });
  if (!document.activeElement.matches("input")) shot?.card.focus({ preventScroll: true });
}

export function choose(shots, state) {
  const before = shots.map((shot) => [shot, shot.state]);
  done.push({ before, batch: desk.tab === "label" ? batch : null });
  return store(shots.map((shot) => [shot, state]), false);
}

/** Resolves to whether the log has the labels. If it has not, the cards go back to what it has. */
function store(changes, undoing) {
  const { concept } = desk;
  const setAll = (shot, label, state) => {
    const shown = [shot, ...desk.shots, ...(batch?.shots ?? [])];
    for (const twin of shown.filter((other) => other.id === shot.id)) {
      twin.label = label;
      paint(twin, state);
    }
    if (viewed?.id === shot.id) press($("viewer-choices"), state);
    showButtons();
  };
  changes.forEach(([shot, state]) => setAll(shot, shot.label, state));
  return inTurn(async () => {
    const marks = changes.map(([{ id, label: held }, state]) => {
      // Taking a label back must not erase what another tab has said since.
      const careful = undoing || LABELS[state] === null;
      return { id, label: LABELS[state], expected: careful ? held : undefined };
    });
    const answer = await ask("POST", "api/marks", { concept }, marks).catch((error) => ({ error }));
    if (concept === desk.concept) {
      changes.forEach(([shot, state], at) => {
        const label = answer.error ? shot.label : answer.labels[at];
        const settled = shot.state !== state || label === LABELS[state];
        setAll(shot, label, settled ? shot.state : stateOf(label));
      });
    }
    if (answer.error) {
      const error = new Error(`Not saved. ${answer.error.message}`);
      if (viewed) showFault(error);
      throw error;
    }
    complain(null);
    if (concept === desk.concept) showCounts(answer);
    if (marks.some((mark) => mark.label !== null)) showNews(true);
    return true;
  });
}

export async function advance(stateOfTheRest) {
  if (desk.tab !== "label" || desk.busy) return;
  const { shots } = desk;
  setBusy(true);
  if (!(await choose(open(), stateOfTheRest))) return setBusy(false);
  if (shots !== desk.shots) return;
  load(0, () => shots.filter((shot) => shot.state === "skip").map((shot) => shot.id));
}

export function undo() {
  if (!done.length || desk.busy) return;
  const { before, batch: then } = done.pop();
  if (then && then !== batch) {
    batch = then;
    showStanding(batch);
    if (desk.tab === "label") showBatch();
  }
  store(before, true);
  const at = desk.shots.findIndex((shot) => shot.id === before[0]?.[0].id);
  if (at >= 0) move(at);
  sync();
}
