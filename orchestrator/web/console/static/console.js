// Keeps a page up to date. The new page is morphed into the old, so focus, scrolling and open parts stay.
const SHORTEST_WAIT = 3000;
// It waits this many times as long as the page took, so that watching costs a busy node little.
const PATIENCE = 40;

const live = document.getElementById("live");
const stale = document.getElementById("stale");

function isInUse(main) {
  const typed = [...main.querySelectorAll("input:not([type=hidden]), textarea")].some(
    (field) => field.value !== field.defaultValue || field.checked !== field.defaultChecked,
  );
  // A row that moved under the pointer or the focus would put another run's button there.
  const aimed = main.querySelector("form:hover, form:focus-within");
  return typed || aimed || !getSelection().isCollapsed;
}

async function refresh() {
  const main = document.querySelector("main");
  if (document.hidden || !live.checked || isInUse(main)) return;
  const reply = await fetch(location.href);
  if (reply.status === 401) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  stale.hidden = true;
  if (isInUse(main)) return;
  document.title = page.title;
  Idiomorph.morph(main, page.querySelector("main"), {
    callbacks: { beforeAttributeUpdated: (name, element) => !(name === "open" && element.tagName === "DETAILS") },
  });
}

async function keepFresh() {
  const began = performance.now();
  await refresh().catch(() => (stale.hidden = false));
  const took = performance.now() - began;
  setTimeout(keepFresh, Math.min(Math.max(SHORTEST_WAIT, took * PATIENCE), 30000));
}

if (live) setTimeout(keepFresh, SHORTEST_WAIT);

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
