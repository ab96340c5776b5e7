// Which page is shown, and what each key and button does.

import { $, ask, complain, inTurn, make } from "./common.js";
import { advance, choose, desk, enter, forgetBatch, link, load, move, undo } from "./desk.js";
import { followRun, showNews } from "./run.js";
import { close, view, viewed } from "./viewer.js";

const UPLOAD_MB = 64;

function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  const concept = place.get("concept");
  const tabs = [...$("tabs").children];
  const tab = tabs.find((a) => a.dataset.tab === place.get("tab"))?.dataset.tab ?? "label";
  close();
  complain(null);
  document.title = concept ? `${concept} – klnp` : "klnp";
  $("home").hidden = !!concept;
  $("work").hidden = $("tabs").hidden = $("concept").hidden = !concept;
  if (!concept) return inTurn(showArchive).then(() => $("create").elements.concept.focus());
  if (concept !== desk.concept) $("concept").textContent = concept;
  for (const a of tabs) {
    a.href = link(concept, a.dataset.tab);
    a.ariaCurrent = a.dataset.tab === tab ? "page" : null;
  }
  for (const tools of document.querySelectorAll(".tools")) tools.hidden = tools.dataset.for !== tab;
  document.activeElement.blur();
  enter(concept, tab);
}

async function showArchive() {
  const archive = await ask("GET", "api/archive");
  $("archive").textContent = archive.name;
  $("holdings").textContent = `${archive.shots.toLocaleString()} shots. Name a concept, answer a few batches, and the rest are ranked for you.`;
  $("words").hidden = !archive.takes_words;
  $("choose-picture").hidden = !archive.takes_pictures;
  showNews(archive.news);
  const entry = ({ name, yes, no }) => {
    const counts = make("small", {}, `${yes.toLocaleString()} yes, ${no.toLocaleString()} no`);
    return make("li", {}, make("a", { href: link(name, "label") }, make("b", {}, name), counts));
  };
  $("concepts").replaceChildren(...archive.concepts.map(entry));
}

function onSubmit(id, act) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    act($(id).elements);
  };
}

/** Change what the concept starts from, and ask for a batch that goes by it. */
function hint(method, path, body) {
  const { concept } = desk;
  $("grid").classList.add("busy");
  inTurn(async () => {
    await ask(method, path, { concept }, body).finally(() => $("grid").classList.remove("busy"));
    forgetBatch();
    if (desk.tab === "label") route();
    else location.hash = link(concept, "label");
  });
}

function upload(file) {
  if (!file || $("work").hidden) return;
  if (file.size <= UPLOAD_MB * 2 ** 20) return hint("POST", "api/picture", file);
  complain(new Error(`${file.name} is over the limit of ${UPLOAD_MB} MB. Save it smaller.`));
}

function label(state) {
  const shot = viewed ?? desk.shots[desk.at];
  if (!shot || desk.busy) return;
  choose([shot], state);
  if (desk.tab === "start") forgetBatch();
  if (shot === desk.shots[desk.at]) move(desk.at + 1);
}

const columns = () => getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
const look = () => desk.shots.length && view(desk.concept, desk.shots[desk.at]);
const KEYS = {
  y: () => label("yes"),
  n: () => label("no"),
  s: () => label("skip"),
  u: undo,
  r: () => viewed || advance("no"),
  enter: () => viewed || advance("skip"),
  " ": () => (viewed ? close() : look()),
  arrowleft: () => move(desk.at - 1),
  arrowright: () => move(desk.at + 1),
  arrowup: () => move(desk.at - columns()),
  arrowdown: () => move(desk.at + columns()),
};

addEventListener("keydown", (event) => {
  const [pressed, command] = [event.key?.toLowerCase(), event.ctrlKey || event.metaKey];
  const key = command ? pressed === "z" && "u" : pressed;
  if ($("work").hidden || event.altKey || !Object.hasOwn(KEYS, key)) return;
  if (event.target.matches("input:not([type=radio])")) return;
  const native = key === "enter" || (key === " " && !viewed);
  if (native && event.target.matches("a, button, summary, input")) return;
  event.preventDefault();
  // A key that is held down must not label shots that nobody has seen.
  if (!event.repeat || key.startsWith("arrow")) KEYS[key]();
});

$("grid").onclick = ({ target }) => {
  const at = desk.shots.findIndex((shot) => shot.card.contains(target));
  if (at < 0) return;
  move(at);
  const [shot, chosen] = [desk.shots[at], target.closest("button")?.value ?? "yes"];
  if (chosen === "look") return look();
  choose([shot], chosen === shot.state ? "open" : chosen);
  if (desk.tab === "start") forgetBatch();
};
$("viewer-choices").onclick = ({ target }) => target.value && label(target.value);
$("undo").onclick = undo;
$("next").onclick = () => advance("skip");
$("rest").onclick = () => advance("no");
$("more").onclick = () => load(desk.shots.length);
$("choose-picture").onclick = () => $("upload").click();
$("drop-pictures").onclick = () => hint("DELETE", "api/picture");
$("fault").onclick = () => complain(null);
$("upload").onchange = ({ target }) => {
  upload(target.files[0]);
  target.value = "";
};
for (const radio of document.querySelectorAll("[type=radio]")) radio.onchange = () => load();
onSubmit("create", ({ concept }) => {
  location.hash = link(concept.value.trim(), "label");
  concept.value = "";
});
onSubmit("words", ({ words }) => hint("POST", "api/words", { words: words.value }));
onSubmit("find", ({ text }) => {
  text.blur();
  load();
});
addEventListener("hashchange", route);
addEventListener("beforeunload", (event) => document.querySelector(".saving") && event.preventDefault());

route();
if (!$("work").hidden) inTurn(showArchive);
inTurn(() => followRun());
