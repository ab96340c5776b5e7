// Talking to the server, and building elements. Users' text only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const address = (path, query) => `${path}?${new URLSearchParams(query)}`;

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export async function request(method, path, query = {}, body = undefined) {
  const isFile = body instanceof Blob;
  const response = await fetch(address(path, query), {
    method,
    body: isFile ? body : JSON.stringify(body),
    headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json" },
  }).catch(() => {
    throw new Error("The server does not answer. Start klnp serve again, and carry on from here.");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Error(said.error ?? `The server failed (${response.status}). Its terminal says why.`);
}

export const ask = async (...what) => (await request(...what)).json();

export function complain(error) {
  $("fault").textContent = error?.message ?? "";
  $("fault").hidden = !error;
}

let last = Promise.resolve();

/** One at a time and in order, so that a batch never overtakes the labels before it. */
export function inTurn(work) {
  last = last.then(work).catch(complain);
  return last;
}
