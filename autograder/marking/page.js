// The marking page. Each answer's state has a key of its own in localStorage, so two tabs lose nothing.
const { key, file, columns, rows } = JSON.parse(document.getElementById("data").textContent);
const LETTERS = "abcdefghijklmnopqrstuvwxyz";
const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const unkept = new Map(); // What the browser would not store.

function load(name) {
  try {
    return unkept.get(name) ?? JSON.parse(localStorage.getItem(key + name));
  } catch {
    return null;
  }
}

function keep(name, value) {
  try {
    localStorage.setItem(key + name, JSON.stringify(value));
    unkept.delete(name);
  } catch {
    unkept.set(name, value);
    byId("trouble").hidden = false;
  }
}

class Card {
  constructor(element, at) {
    Object.assign(this, { element, at, row: rows[at], points: Number(rows[at].out_of) });
    this.name = `${this.row.question}/${this.row.student}`;
    this.boxes = [...element.querySelectorAll(".rubric input")];
    [this.mark, this.comment, this.reuse, this.fault] = [".mark", "textarea", ".reuse", ".fault"].map((part) =>
      element.querySelector(`.controls ${part}`),
    );
    this.boxes.forEach((box, index) => box.addEventListener("change", () => this.toggle(index + 1)));
    this.mark.addEventListener("input", () => this.set({ mark: this.mark.value }));
    this.comment.addEventListener("input", () => this.set({ comment: this.comment.value }));
    this.comment.addEventListener("focus", () => (this.before = linesOf(this.state.comment)));
    this.comment.addEventListener("change", () => this.offerComments());
    element.addEventListener("focusin", () => this.enter());
    this.read();
  }

  // `ticks` is null until the rubric is used. Ticks of a rubric that has since changed are dropped.
  read() {
    this.state = { ticks: null, mark: "", comment: "", rubric: this.row.rubric, ...load(this.name) };
    if (this.state.rubric !== this.row.rubric) Object.assign(this.state, { ticks: null, rubric: this.row.rubric });
    this.draw();
  }

  get value() {
    const text = this.state.mark.trim().replace(",", ".");
    return /^(\d+\.?\d*|\.\d+)$/.test(text) && Number(text) <= this.points ? Number(text) : null;
  }

  get isFaulty() {
    return this.value === null && this.state.mark.trim() !== "";
  }

  set(change) {
    keep(this.name, Object.assign(this.state, change));
    keep("unsaved", true);
    this.draw();
    count();
  }

  draw() {
    this.boxes.forEach((box, index) => (box.checked = Boolean(this.state.ticks?.includes(index + 1))));
    for (const name of ["mark", "comment"]) if (this[name].value !== this.state[name]) this[name].value = this.state[name];
    this.mark.setAttribute("aria-invalid", this.isFaulty);
    this.fault.hidden = !this.isFaulty;
    this.element.classList.toggle("marked", this.value !== null);
    const lines = linesOf(this.state.comment);
    for (const box of this.reuse.querySelectorAll("input")) box.checked = lines.includes(box.value);
  }

  tick(ticks) {
    const share = ticks.reduce((sum, number) => sum + Number(this.boxes[number - 1].value), 0);
    const mark = share > 1 - 1e-6 ? this.points : Math.round(share * this.points * 100 + 1e-7) / 100;
    this.set({ ticks, mark: String(Math.min(mark, this.points)) });
  }

  // With its last tick gone an answer has no mark again, so that no 0 is given by accident.
  toggle(number) {
    const old = this.state.ticks ?? [];
    const ticks = old.includes(number) ? old.filter((other) => other !== number) : [...old, number].sort();
    if (ticks.length) this.tick(ticks);
    else this.set({ ticks: null, mark: "" });
    say(`Item ${number} is ${ticks.includes(number) ? "" : "not "}ticked. The mark is ${this.state.mark || "empty"}.`);
  }

  giveAll(isFull) {
    const ticks = this.boxes.map((_, index) => index + 1).filter(() => isFull);
    this.set({ ticks: this.boxes.length ? ticks : null, mark: String(isFull ? this.points : 0) });
    say(`The mark is ${this.state.mark}.`);
  }

  get offered() {
    return load(`comments/${this.row.question}`) ?? [];
  }

  // A comment keeps its letter. One that was typed over, and that no answer has any more, frees it.
  offerComments() {
    const alike = cards.filter((card) => card.row.question === this.row.question);
    const used = new Set(alike.flatMap((card) => linesOf(card.state.comment)));
    const offered = this.offered.map((line) => (this.before.includes(line) && !used.has(line) ? "" : line));
    for (const line of linesOf(this.state.comment)) {
      if (!offered.includes(line)) offered[offered.includes("") ? offered.indexOf("") : offered.length] = line;
    }
    keep(`comments/${this.row.question}`, offered);
    this.listComments();
  }

  listComments() {
    const labels = this.offered.flatMap((line, index) => {
      if (!line) return [];
      const label = make("label");
      const box = make("input", { type: "checkbox", value: line, onchange: () => this.toggleComment(line) });
      label.append(box, make("kbd", { textContent: LETTERS[index] ?? "" }), make("span", { textContent: line }));
      return [label];
    });
    this.reuse.replaceChildren(make("legend", { textContent: "Comments to reuse" }), ...labels);
    this.reuse.hidden = !labels.length;
    this.draw();
  }

  toggleComment(line) {
    const lines = this.state.comment.split("\n");
    const rest = lines.filter((other) => other.trim() !== line);
    const isNew = rest.length === lines.length;
    this.set({ comment: (isNew ? [...rest, line] : rest).join("\n").trim() });
    say(`${isNew ? "Added" : "Removed"}: ${line}`);
  }

  enter() {
    if (current === this) return;
    current = this;
    keep("current", this.name);
    this.listComments();
  }

  // Other answers' lists are folded only here, since a click must not move the page under the pointer.
  show() {
    for (const card of cards) if (card !== this) card.reuse.hidden = true;
    this.element.focus({ preventScroll: true });
    this.listComments();
    this.element.scrollIntoView();
  }

  get cells() {
    const { ticks, comment } = this.state;
    // As in export/tables.py: an apostrophe keeps a spreadsheet from running text as a formula.
    const text = comment.trim().replace(/(^|;)(?=[ \t"]*[=+\-@＝＋－＠])/gm, "$1'");
    const marked = this.value === null ? {} : { mark: this.value, ticks: ticks ? ticks.join("+") || "none" : "" };
    return columns.map((name) => ({ ...this.row, ...marked, comment: text })[name]);
  }
}

let current = null;
const cards = [...document.querySelectorAll("article")].map((element, at) => new Card(element, at));

function say(text) {
  byId("said").textContent = text;
}

function count() {
  const done = cards.filter((card) => card.value !== null).length;
  const saved = load("unsaved") ? ", not yet in a CSV" : done ? ", saved" : "";
  byId("progress").textContent = `${done} of ${cards.length} marked${saved}`;
}

function save() {
  const faulty = cards.find((card) => card.isFaulty);
  if (faulty) {
    faulty.show();
    faulty.mark.focus();
    return say(`Nothing was saved. ${faulty.fault.textContent}`);
  }
  const quoted = (cell) => `"${String(cell).replaceAll('"', '""')}"`;
  const lines = [columns, ...cards.map((card) => card.cells)].map((cells) => `${cells.map(quoted).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  make("a", { href, download: file }).click();
  keep("unsaved", false);
  count();
  say(`Saved ${file}. ${byId("progress").textContent}.`);
}

// Past the last answer come those that were skipped, and then the button that saves.
function nextUnmarked(from) {
  const card = [...cards.slice(from), ...cards.slice(0, from)].find((card) => card.value === null);
  if (card) card.show();
  else byId("save").focus();
}

function move(card, step) {
  const next = cards[card.at + step];
  if (card.isFaulty) say(card.fault.textContent);
  else if (next && step > 0 && next.row.question !== card.row.question) {
    next.show();
    next.element.closest("section").scrollIntoView(); // A new question has to be read first.
  } else if (next) next.show();
  else if (step > 0) nextUnmarked(0);
}

// Gives what a key does in an answer, if anything.
function actionOf(event, card) {
  const pressed = event.key;
  if (event.target === card.comment) {
    const isDone = pressed === "Escape" || (pressed === "Enter" && !event.shiftKey);
    return isDone && (() => card.element.focus({ preventScroll: true }));
  }
  if (pressed === "Enter") return () => move(card, event.shiftKey ? -1 : 1);
  if (event.target === card.mark && (pressed.length > 1 || /[\d.,]/.test(pressed))) {
    return pressed === "Escape" && (() => card.element.focus({ preventScroll: true }));
  }
  if (pressed === "=") return () => (card.mark.focus(), card.mark.select());
  if (pressed === "*") return () => card.giveAll(true);
  if (pressed === ".") return () => nextUnmarked(card.at + 1);
  if (pressed === "/") return () => card.comment.focus();
  if (/^\d$/.test(pressed)) {
    if (!card.boxes.length) return () => (card.set({ mark: pressed }), card.mark.focus());
    if (pressed === "0") return () => card.giveAll(false);
    return pressed <= card.boxes.length && (() => card.toggle(Number(pressed)));
  }
  const line = pressed.length === 1 && card.offered[LETTERS.indexOf(pressed.toLowerCase())];
  return line && (() => card.toggleComment(line));
}

document.addEventListener("keydown", (event) => {
  const card = cards.find((card) => card.element.contains(event.target));
  // Windows reports the AltGr key as Ctrl and Alt.
  const isCommand = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  let action = null;
  if (isCommand) action = event.key.toLowerCase() === "s" && !event.altKey && save;
  else if (card) action = !event.isComposing && actionOf(event, card);
  else if (event.key === "Enter" && event.target === document.body) {
    action = () => (current ?? cards.find((card) => card.name === load("current")) ?? cards[0]).show();
  }
  if (action) {
    event.preventDefault();
    action();
  }
});
addEventListener("storage", () => (cards.forEach((card) => card.read()), count()));
addEventListener("beforeunload", (event) => unkept.get("unsaved") && event.preventDefault());
byId("save").addEventListener("click", save);
count();
