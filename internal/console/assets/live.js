// Keeps the page current: it fetches the same address again, and patches the parts marked data-live.
// Patching, unlike replacing, leaves the focus, the selection and the scroll positions alone.
"use strict";

const pauseMilliseconds = 2000;
let latestRequest = 0;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes], freshes = [...fresh.childNodes];
  freshes.forEach((child, i) => (i < olds.length ? patch(olds[i], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function update() {
  const request = ++latestRequest;
  let fresh;
  try {
    // The address may hold a user name and password, which fetch refuses.
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(20000) });
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The notice below says so.
  }
  if (request !== latestRequest) return;
  const isPage = Boolean(fresh?.getElementById("main"));
  document.getElementById("offline").hidden = isPage;
  if (!isPage) return;

  const focusedLink = document.activeElement?.closest("main a")?.getAttribute("href");
  document.title = fresh.title;
  // A refresh whose steps are unfolded stays so as newer ones push it down.
  const unfolded = [...document.querySelectorAll("details[open]")].map((details) => details.dataset.key);
  for (const details of fresh.querySelectorAll("details")) details.open = unfolded.includes(details.dataset.key);
  for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
  // A row moves when its state changes, and the focus goes with it.
  if (focusedLink && document.activeElement.getAttribute("href") !== focusedLink) {
    const links = [...document.querySelectorAll("main a:not([tabindex])")];
    links.find((link) => link.getAttribute("href") === focusedLink)?.focus({ preventScroll: true });
  }
}

async function keepUpdating() {
  if (!document.hidden && document.getElementById("live").checked) await update();
  setTimeout(keepUpdating, pauseMilliseconds);
}
setTimeout(keepUpdating, pauseMilliseconds);

document.addEventListener("input", ({ target }) => {
  if (target.id !== "search") return;
  history.replaceState(null, "", "?" + new URLSearchParams(new FormData(target.form)));
  update();
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
