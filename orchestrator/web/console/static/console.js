// Keeps a page up to date. The new page is morphed into the old, so focus, scrolling and open parts stay.
const SHORTEST_WAIT = 3000;
const LONGEST_WAIT = 30000;
// It waits this many times as long as the page took, so that watching costs a busy node little.
const PATIENCE = 40;
// A pointer that has rested for longer has only been left there.
const AIMING = 10000;
// Too short for a person to have seen that a button is no longer the one they were about to press.
const UNSEEN = 1000;

// A notice stays for this long, and a little longer for each letter.
const READING = 4000;
const DROPPING = "What you have typed into another form on this page will not be sent. Go on?";

const [main, live, stale, waiting, notice] = ["main", "live", "stale", "waiting", "notice"].map((id) =>
  document.getElementById(id),
);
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
  // The session has ended, or what the page shows is gone. The page that comes instead says so.
  if ([401, 404].includes(reply.status)) {
    [...main.querySelectorAll("form")].filter(isTouched).forEach(remember);
    return location.reload();
  }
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
  const form = event.target;
  const questions = [event.submitter?.dataset.confirm, wouldDropTyping(form) && DROPPING].filter(Boolean);
  if (!questions.every((question) => confirm(question))) return event.preventDefault();
  isSent = true;
  if (main.contains(form) && !("interlude" in main.dataset)) remember(form);
});
// Enter presses no button of a form that has several, but a field with a button of its own can mean only that one.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".pair input")) event.target.nextElementSibling.click();
});

function wouldDropTyping(sent) {
  const others = sent.method === "post" ? actions().filter((form) => form !== sent) : [];
  return others.flatMap(typedInto).some((field) => field.name !== "comment" && field.value !== field.defaultValue);
}

// What a form acts on, which stays the same when its page is shown again.
function subjectOf(form) {
  const names = ["identifier", "name", "run", "step", "rejection", "due", "batch", "job", "flow", "event", "application"];
  const hidden = names.map((name) => form.querySelector(`[type=hidden][name=${name}]`)?.value);
  return JSON.stringify([form.getAttribute("action"), hidden, typedInto(form).map((field) => field.name)]);
}

function typedInto(form) {
  return [...form.querySelectorAll("input:not([type=hidden]), textarea")];
}

function remember(form) {
  const typed = typedInto(form).map((field) => (field.value === field.defaultValue ? null : field.value));
  const sent = { page: location.pathname + location.search, top: scrollY, subject: subjectOf(form), typed };
  sessionStorage.setItem("sent", JSON.stringify(sent));
}

// Scrolls back to where a form was sent from. If a refusal or the sign-in page came between, it fills the form in again.
function recall() {
  const sent = JSON.parse(sessionStorage.getItem("sent"));
  if (!sent) return;
  if ("interlude" in main.dataset) return sessionStorage.setItem("sent", JSON.stringify({ ...sent, isRefused: true }));
  sessionStorage.removeItem("sent");
  if (sent.page !== location.pathname + location.search) return;
  const form = sent.isRefused && [...main.querySelectorAll("form")].find((each) => subjectOf(each) === sent.subject);
  if (form) {
    typedInto(form).forEach((field, position) => (field.value = sent.typed[position] ?? field.value));
    form.closest("details")?.setAttribute("open", "");
  }
  scrollTo(0, sent.top);
}

recall();
// It says what was done at one moment, and must not stand over a page that has moved on.
if (notice) setTimeout(() => notice.remove(), READING + 40 * notice.textContent.length);
// Save stores the schedule that was last shown, which is then no longer the one that is typed.
document.getElementById("settings")?.addEventListener("input", () => {
  document.querySelector("#proposal button")?.setAttribute("disabled", "");
});
