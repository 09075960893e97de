// The page of an export that brings none: it lists the functions, and runs one on numbers of the reader's.
(async () => {
  const status = document.querySelector("[role=status]");
  const add = (parent, name, text = "") =>
    parent.appendChild(Object.assign(document.createElement(name), {textContent: text}));
  const type = tensor => `${tensor.dtype}, ${tensor.shape.join(" × ") || "scalar"}`;
  const size = tensor => tensor.shape.reduce((a, b) => a * b, 1);
  const shown = value => Array.isArray(value) ? value.map(shown).join("\n")
    : Array.from(value.slice(0, 12), x => +Number(x).toPrecision(6)).join(", ") + (value.length > 12 ? ", …" : "");
  let model;
  try {
    model = await Loopcraft.load("model.js", {
      onProgress: (done, all) => status.textContent = `Loading the weights: ${Math.round(100 * done / all)}%`,
    });
  } catch (error) {
    status.textContent = error.message;
    return;
  }
  status.textContent = "The model is ready. Type some numbers for each input: they are repeated to fill it.";
  for (const [name, {inputs, required}] of Object.entries(model.functions)) {
    const form = add(document.getElementById("functions"), "form");
    add(form, "h2", name);
    const fields = inputs.slice(0, required).map(input => {
      const label = add(add(form, "p"), "label", `${input.name} (${type(input)}) `);
      return Object.assign(add(label, "input"), {value: "0", style: "font:inherit"});
    });
    add(form, "button", `Run ${name}`).style = "font:inherit;padding:6px 14px";
    const output = Object.assign(add(form, "output"), {style: "display:block;white-space:pre-wrap;margin-top:8px"});
    form.onsubmit = event => {
      event.preventDefault();
      try {
        const arrays = fields.map((field, n) => {
          const numbers = field.value.trim().split(/[\s,]+/).map(Number);
          if (numbers.some(Number.isNaN)) throw Error(`${inputs[n].name} takes numbers, with commas between them.`);
          return Array.from({length: size(inputs[n])}, (_, i) => numbers[i % numbers.length]);
        });
        const start = performance.now(), result = model.run(name, ...arrays);
        output.textContent = `${shown(result)}\nIt took ${(performance.now() - start).toFixed(1)} ms.`;
      } catch (error) {
        output.textContent = error.message;
      }
    };
  }
})();
