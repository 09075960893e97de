// The race. Its HTML is made in racing.py. The model is loaded only when the button is pressed.
function race(root, source) {
  const find = selector => root.querySelector(selector), button = find("button"), status = find("[role=status]");
  // A page's clock is coarse, up to a millisecond, so a turn is many calls.
  const ROUNDS = 8, TURN = 30;
  const pause = () => new Promise(resolve => setTimeout(resolve));
  const numbers = text => new Float64Array(Loopcraft.decode(text).buffer);
  const duration = ms => ms >= 1 ? `${+ms.toPrecision(3)} ms` : `${+(1000 * ms).toPrecision(3)} µs`;
  const element = (style, ...children) => {
    const made = Object.assign(document.createElement("div"), {style});
    made.append(...children);
    return made;
  };

  function draw(rungs, hues) {
    const timed = rungs.filter(rung => !rung.fault), longest = Math.max(...timed.map(rung => rung.best));
    find(".lc-rungs").replaceChildren(...rungs.map(rung => {
      if (rung.fault) return element("margin:6px 0", `✗ ${rung.name} was not timed: ${rung.fault}`);
      const ratio = timed[0].best / rung.best, factor = Math.max(ratio, 1 / ratio);
      const kind = rung === timed[0] ? "first" : factor < 1.05 ? "same" : ratio > 1 ? "faster" : "slower";
      const verdict = {first: timed.length > 1 ? "baseline" : "", same: "about the same"}[kind] ?? `${factor.toFixed(1)}× ${kind}`;
      const figures = element("white-space:nowrap", element("display:inline;font-weight:600", duration(rung.best)), " ",
        element("display:inline;opacity:0.72;font-size:12.5px", verdict));
      const bar = element(`width:${100 * rung.best / longest}%;min-width:2px;height:10px;border-radius:3px;background:${hues[kind]}`);
      return element("margin:6px 0", element("display:flex;justify-content:space-between;gap:12px", element("", rung.name), figures),
        element(`border-radius:3px;background:${hues.first}20`, bar));
    }));
  }

  function faultOf(found, wanted) {
    const scale = wanted.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const at = wanted.findIndex((value, i) => !(Math.abs(Number(found[i]) - value) <= 1e-4 * scale));
    return at < 0 ? "" : `element ${at} is ${+Number(found[at]).toPrecision(5)}, and should be ${+wanted[at].toPrecision(5)}.`;
  }

  let model;
  async function compete() {
    status.textContent = "Loading the programs and checking their numbers.";
    model ??= await Loopcraft.load(source);
    const {names, hues} = model.about, inputs = model.about.inputs.map(numbers), wanted = numbers(model.about.wanted);
    const rungs = [];
    for (const name of names) {
      await pause();
      const fault = faultOf(model.run(name, ...inputs), wanted);
      rungs.push({name, fault, call: model.bind(name, ...inputs), best: Infinity});
    }
    const right = rungs.filter(rung => !rung.fault);
    status.textContent = "Timing.";
    for (let round = 0; round < ROUNDS; round++) {
      for (const rung of right) {
        await pause();  // The browser draws, and swaps in the code that it has optimised meanwhile.
        let calls = 0, spent = 0;
        for (const start = performance.now(); spent < TURN; spent = performance.now() - start) {
          const more = 1 + (calls >> 2);
          for (let n = 0; n < more; n++) rung.call();
          calls += more;
        }
        rung.best = Math.min(rung.best, spent / calls);
      }
      draw(rungs, hues);
    }
    const fastest = [...right].sort((a, b) => a.best - b.best)[0];
    const checked = rungs.length > 1 ? `${right.length} of ${rungs.length} give the right numbers.`
      : `Its numbers are ${fastest ? "right" : "wrong"}.`;
    status.textContent = checked + (right.length > 1 ? ` The fastest here is “${fastest.name}”.` : "");
  }

  button.onclick = async () => {
    if (root.dataset.state === "running") return;
    root.dataset.state = "running";
    button.setAttribute("aria-disabled", true);  // A disabled button would lose the keyboard's focus.
    try {
      await compete();
      root.dataset.state = "done";
    } catch (error) {
      status.textContent = error.message;
      root.dataset.state = "failed";
    }
    button.removeAttribute("aria-disabled");
  };
  root.dataset.state = "ready";
  find(".lc-instead").style.display = "none";
  find(".lc-live").style.display = "";
}
