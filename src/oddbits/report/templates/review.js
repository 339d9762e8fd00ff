// The review page. The server renders all markup, and this script sets only text and attributes.

const root = document.getElementById("review");
const { prefix } = root.dataset;
const pageLength = Number(root.dataset.pageLength);
const groups = [...root.querySelectorAll("nav button")].map((button) => ({
  button,
  start: Number(button.dataset.start),
  stop: Number(button.dataset.stop),
}));
const POLL_INTERVAL_MS = 400;
const MESSAGE_TIMEOUT_MS = 2500;

let labels = ""; // One character for each flag: r (real), f (fine) or - (unmarked).
let selectedIndex = 0;
let page = null;
let messageTimer;
let queue = Promise.resolve();

const getElement = (id) => document.getElementById(id);
const getButton = (action) => root.querySelector(`[data-action=${action}]`);
const getGroupIndex = () => groups.findIndex((group) => selectedIndex < group.stop);
const getGroup = () => groups[getGroupIndex()];
const formatNumber = (number) => number.toLocaleString("en");
const formatFlagCount = (count) => `${formatNumber(count)} flag${count === 1 ? "" : "s"}`;
const countCode = (text, code) => text.split(code).length - 1;

async function sendRequest(method, path, parameters = {}) {
  const url = `${prefix}/${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { method }).catch(() => {
    throw new Error("The server does not answer. Restart oddbits review, and reload this page.");
  });
  if (response.ok) return response;
  if (response.status === 404) throw new Error("The server has restarted. Reload this page.");
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server answered ${response.status}.`);
}

function showMessage(text, isError = false) {
  const element = getElement("message");
  element.textContent = text;
  element.classList.toggle("error", isError);
  clearTimeout(messageTimer);
  if (!isError) messageTimer = setTimeout(() => (element.textContent = ""), MESSAGE_TIMEOUT_MS);
}

// Actions run in order, so that fast typing marks each flag once.
function enqueueAction(action) {
  queue = queue.then(action).catch((error) => showMessage(error.message, true));
}

async function updateLabels(method, path, parameters) {
  const content = await (await sendRequest(method, path, parameters)).json();
  const previousLabels = labels;
  labels = content.labels;
  for (const { button, start, stop } of groups) {
    const groupLabels = labels.slice(start, stop);
    if (groupLabels === previousLabels.slice(start, stop)) continue;
    const unmarkedCount = countCode(groupLabels, "-");
    button.classList.toggle("complete", !unmarkedCount);
    button.lastChild.textContent = unmarkedCount ? formatNumber(unmarkedCount) : "✓";
  }
  const [real, fine, unmarked] = [..."rf-"].map((code) => countCode(labels, code));
  const progress = getElement("progress");
  const counts = [real, fine, unmarked].map(formatNumber);
  progress.textContent = `${counts[0]} real · ${counts[1]} fine · ${counts[2]} left`;
  progress.style.setProperty("--fraction", `${(100 * (real + fine)) / (labels.length || 1)}%`);
  return content.count;
}

async function selectFlag(index, scrolls = true) {
  const group = groups.find(({ start, stop }) => start <= index && index < stop);
  if (!group) return;
  const start = index - ((index - group.start) % pageLength);
  if (start !== page?.start) {
    const stop = Math.min(start + pageLength, group.stop);
    const response = await sendRequest("GET", "cards", { start, stop });
    getElement("cards").innerHTML = await response.text();
    page?.group.button.removeAttribute("aria-current");
    page = { start, stop, group };
    group.button.setAttribute("aria-current", true);
    if (scrolls) group.button.scrollIntoView({ block: "nearest", inline: "nearest" });
    getElement("group-name").textContent = group.button.firstChild.textContent;
    const bounds = [start + 1, stop, group.stop].map((x) => formatNumber(x - group.start));
    getElement("page").textContent = `${bounds[0]}–${bounds[1]} of ${bounds[2]}`;
    getButton("previous-page").disabled = start === 0;
    getButton("next-page").disabled = stop === labels.length;
  }
  selectedIndex = index;
  for (const card of getElement("cards").children) {
    const cardIndex = Number(card.dataset.index);
    card.dataset.mark = labels[cardIndex];
    card.setAttribute("aria-current", cardIndex === index);
    for (const button of card.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button.dataset.label[0] === labels[cardIndex]);
    }
    if (scrolls && cardIndex === index) card.scrollIntoView({ block: "nearest" });
  }
}

async function markFlags(start, stop, label, advances) {
  const count = await updateLabels("POST", "marks", { start, stop, label });
  const suffix = labels.includes("-") ? "" : " Every flag is marked.";
  showMessage(`Marked ${formatFlagCount(count)} as ${label}.${suffix}`);
  const nextIndex = advances ? labels.indexOf("-", stop) : -1;
  await selectFlag(nextIndex < 0 ? start : nextIndex, advances);
}

async function undoMarks() {
  const previousLabels = labels;
  const count = await updateLabels("POST", "undo");
  const index = [...labels].findIndex((code, i) => code !== previousLabels[i]);
  const suffix = index < 0 ? " Nothing changed on this page." : "";
  showMessage(count ? `Undid the mark of ${formatFlagCount(count)}.${suffix}` : "Nothing to undo.");
  await selectFlag(index < 0 ? selectedIndex : index);
}

async function updateRefit(method) {
  getButton("refit").disabled = false;
  getElement("refit").innerHTML = await (await sendRequest(method, "refit")).text();
  if (root.querySelector("[data-state=running]")) {
    getButton("refit").disabled = true;
    setTimeout(() => enqueueAction(() => updateRefit("GET")), POLL_INTERVAL_MS);
  }
}

const markSelected = (label) => markFlags(selectedIndex, selectedIndex + 1, label, true);
const markGroup = (label) => markFlags(getGroup().start, getGroup().stop, label, true);
const moveGroup = (step) => selectFlag(groups[getGroupIndex() + step]?.start);

const KEY_ACTIONS = {
  r: (isShifted) => (isShifted ? markGroup : markSelected)("real"),
  f: (isShifted) => (isShifted ? markGroup : markSelected)("fine"),
  u: undoMarks,
  arrowdown: () => selectFlag(selectedIndex + 1),
  arrowup: () => selectFlag(selectedIndex - 1),
  arrowright: () => moveGroup(1),
  arrowleft: () => moveGroup(-1),
};
const CLICK_ACTIONS = {
  mark: ({ label }, index) => markFlags(index, index + 1, label, false),
  select: (_, index) => selectFlag(index, false),
  "mark-group": ({ label }) => markGroup(label),
  "open-group": ({ start }) => selectFlag(Number(start)),
  "previous-page": () => selectFlag(page.start - 1),
  "next-page": () => selectFlag(page.stop),
  undo: undoMarks,
  refit: () => updateRefit("POST"),
};

addEventListener("keydown", (event) => {
  const action = KEY_ACTIONS[event.key.toLowerCase()];
  if (!action || !groups.length || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A held key would mark flags that nobody has seen.
  if (!event.repeat || event.key.startsWith("Arrow")) enqueueAction(() => action(event.shiftKey));
});
root.addEventListener("click", ({ target }) => {
  const { dataset } = target.closest("[data-action]") ?? {};
  const index = Number(target.closest("[data-index]")?.dataset.index);
  if (dataset) enqueueAction(() => CLICK_ACTIONS[dataset.action](dataset, index));
});
enqueueAction(async () => {
  await updateLabels("GET", "labels");
  await selectFlag(Math.max(labels.indexOf("-"), 0), false);
  if (getButton("refit")) await updateRefit("GET");
});
