// Keeps a page up to date. The new page is morphed into the old, so focus, scrolling and open parts stay.
const SHORTEST_WAIT = 3000;
const LONGEST_WAIT = 30000;
// It waits this many times as long as the page took, so that watching costs a busy node little.
const PATIENCE = 40;
// A pointer that has rested for longer has only been left there.
const AIMING = 10000;
// Too short for a person to have seen that a button is no longer the one they were about to press.
const UNSEEN = 1000;

const [main, live, stale, waiting] = ["main", "live", "stale", "waiting"].map((id) => document.getElementById(id));
const actions = () => [...main.querySelectorAll("form[method=post]")];
let pointedAt = -Infinity;
let isSent = false;

function isTouched(form) {
  const isChanged = (field) =>
    field.options
      ? field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0)
      : field.value !== field.defaultValue || field.checked !== field.defaultChecked;
  return form.matches(":focus-within") || [...form.querySelectorAll("input, textarea, select")].some(isChanged);
}

// A refresh could put another run's button there. It would also give a form that is on its way a new key.
function isInUse() {
  const isAiming = performance.now() - pointedAt < AIMING;
  const isUsed = (form) => isTouched(form) || (isAiming && form.matches(":hover"));
  waiting.hidden = !(isSent || actions().some(isUsed) || !getSelection().isCollapsed);
  return !waiting.hidden;
}

function placeAndMeaning(form) {
  const { x, y } = form.getBoundingClientRect();
  const values = [...new FormData(form)].filter(([name]) => !["key", "last_entry"].includes(name));
  return JSON.stringify([Math.round(x), Math.round(y), form.getAttribute("action"), values]);
}

function show(page) {
  const before = new Set(actions().map(placeAndMeaning));
  document.title = page.title;
  Idiomorph.morph(main, page.querySelector("main"), {
    callbacks: {
      beforeNodeMorphed: (node) => !(node.tagName === "FORM" && isTouched(node)),
      beforeAttributeUpdated: (name, element) => !(name === "open" && element.tagName === "DETAILS"),
    },
  });
  // A finger gives no warning that it is coming, so what has just moved cannot be pressed.
  const moved = actions().filter((form) => !before.has(placeAndMeaning(form)));
  moved.forEach((form) => form.classList.add("moved"));
  setTimeout(() => moved.forEach((form) => form.classList.remove("moved")), UNSEEN);
}

async function refresh() {
  waiting.hidden = true;
  if (document.hidden || !live.checked || isInUse()) return;
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(LONGEST_WAIT) });
  if (reply.status === 401) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  stale.hidden = true;
  if (!isInUse()) show(page);
}

async function keepFresh() {
  const began = performance.now();
  await refresh().catch(() => (stale.hidden = false));
  const took = performance.now() - began;
  setTimeout(keepFresh, Math.min(Math.max(SHORTEST_WAIT, took * PATIENCE), LONGEST_WAIT));
}

if (live) setTimeout(keepFresh, SHORTEST_WAIT);

document.addEventListener("pointermove", () => (pointedAt = performance.now()));
window.addEventListener("pageshow", () => (isSent = false));
document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  else isSent = true;
});
