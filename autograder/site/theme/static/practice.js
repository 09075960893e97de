// Checks the practice questions that autograder/site/practice.py draws, and remembers the reader's answers.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const practice = document.querySelector(".practice");
  if (!practice) return;
  const key = `loopcraft practice ${practice.dataset.lesson}`;
  const kinds = [...practice.querySelectorAll(".kind")].map((kind) => [...kind.querySelectorAll("form")]);
  const forms = kinds.flat();
  const [tally, forget] = [".tally", ".forget"].map((selector) => practice.querySelector(selector));
  const choices = (form) => [...form.querySelectorAll("input")];
  // A choice is remembered by its text, since a later edition may shuffle the same question anew.
  const textOf = (choice) => choice.nextElementSibling.textContent;

  // By a question's id: whether it is the one in sight, and the choices that were tried, in order.
  let record = {};
  let isKept = true;

  function load() {
    try {
      if (isKept) record = { ...JSON.parse(localStorage.getItem(key)) };
    } catch (error) {
      isKept = error instanceof SyntaxError;
    }
  }

  /** Loads first, since another tab may have the same lesson open. */
  function change(edit) {
    load();
    edit();
    try {
      localStorage.setItem(key, JSON.stringify(record));
    } catch {
      isKept = false;
    }
    count();
  }

  const note = (form, news) => (record[form.id] = { ...record[form.id], ...news });
  const tried = (form) =>
    [record[form.id]?.tried].flat().flatMap((text) => choices(form).filter((choice) => textOf(choice) === text));
  const isRight = (choice) => "right" in choice.dataset;

  function count() {
    const firsts = forms.flatMap((form) => tried(form).slice(0, 1));
    const score = `Right at the first try: ${firsts.filter(isRight).length} of ${firsts.length}.`;
    const warning = "This browser does not let the page keep your answers, so they last until you leave it.";
    tally.textContent = [firsts.length && score, !isKept && warning].filter(Boolean).join(" ");
    forget.hidden = !firsts.length;
  }

  function say(form, outcome, words, ...more) {
    const verdict = form.querySelector(".verdict");
    verdict.className = `verdict ${outcome}`;
    verdict.replaceChildren(Object.assign(document.createElement("b"), { textContent: words }), ...more);
  }

  function mark(form) {
    const all = tried(form);
    form.reset();
    form.querySelector(".verdict").replaceChildren();
    for (const choice of choices(form))
      choice.parentNode.className = !all.includes(choice) ? "" : isRight(choice) ? "right" : "wrong";
    const last = all.at(-1);
    if (!last) return;
    last.checked = true;
    if (isRight(last)) say(form, "right", "✓ Right.");
    else say(form, "wrong", "✗ Not this one.", last.parentNode.querySelector("template").content.cloneNode(true));
  }

  function restore() {
    for (const kind of kinds) {
      const shown = kind.find((form) => record[form.id]?.shown) ?? kind[0];
      for (const form of kind) form.hidden = form !== shown;
    }
    forms.forEach(mark);
    count();
  }

  for (const kind of kinds)
    kind.forEach((form, at) => {
      form.addEventListener("submit", (event) => {
        event.preventDefault();
        const choice = choices(form).find((one) => one.checked);
        if (!choice) return say(form, "", "Choose an answer first.");
        change(() => {
          // The first try is the one that counts, and the last is the one in sight.
          const [first = choice, ...rest] = tried(form);
          note(form, { tried: [first, ...rest.filter((one) => one !== choice), choice].map(textOf) });
        });
        mark(form);
      });
      form.querySelector(".another")?.addEventListener("click", () => {
        const others = [...kind.slice(at + 1), ...kind.slice(0, at)];
        const next = others.find((other) => !tried(other).some(isRight)) ?? others[0];
        change(() => kind.forEach((one) => note(one, { shown: one === next })));
        [form.hidden, next.hidden] = [true, false];
        next.focus();
      });
    });

  forget.addEventListener("click", () => {
    change(() => (record = {}));
    restore();
    forms[0].focus();
  });
  load();
  restore();
});
